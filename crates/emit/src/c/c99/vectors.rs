//! The few vectors that C for Cortex-M has. With the DSP instructions, two aligned words can be
//! loaded. Helium has four words, sixteen bytes, and four bytes held in words.
//!
//! These loads reach only a short way from their pointer, and gcc spends an instruction on each
//! address beyond that. So accesses that follow one another share a pointer, and Helium's move it along.

use std::collections::{HashMap, HashSet};

use precast_kernel::{Access, Array, Binary, TargetOp, Type};
use precast_tensor::{DType, Size};

use crate::c::writer::{Local, Operation, Writer};

/// How far from its pointer an access can be: for Helium, and for a pair of words.
const REACH: i64 = 127;
const PAIR_REACH: i64 = 1020;

/// What a writer remembers of its vectors.
#[derive(Default)]
pub struct Vectors {
    /// Each array's pointer in this stretch of code, and how many bytes in it points.
    pointers: HashMap<Array, (Local, Size)>,
    /// The words that are known to hold just the value of their low byte, as this type.
    extended: HashSet<(String, DType)>,
}

impl Vectors {
    /// Forgets the pointers, at a place that can be reached in more than one way.
    pub fn join_paths(&mut self) {
        self.pointers.clear();
    }
}

pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Local {
    let x = operands[0];
    let (function, takes_scalar) = match operation {
        Operation::Convert
            if x.ty.dtype == DType::I32 || w.vectors.extended.contains(&(x.name.clone(), x.ty.dtype)) =>
        {
            return Local { ty, ..x.clone() };
        }
        Operation::Convert => return w.define(ty, &format!("widen_{}({x})", x.ty)),
        Operation::Binary(Binary::Shr) => {
            let count = operands[1].constant.map_or(operands[1].name.clone(), |count| count.to_string());
            return w.define(ty, &format!("{x} >> {count}"));
        }
        Operation::Target(TargetOp::DotAcross) if x.constant == Some(0) => {
            return w.define(ty, &format!("{x} + vmladav({}, {})", operands[1], operands[2]));
        }
        Operation::Binary(Binary::Add) => ("vadd", true),
        Operation::Binary(Binary::Sub) => ("vsub", true),
        Operation::Binary(Binary::Mul) => ("vmul", true),
        Operation::Binary(Binary::Min) => ("vmin", false),
        Operation::Binary(Binary::Max) => ("vmax", false),
        Operation::Binary(Binary::Xor) => ("veor", false),
        Operation::Target(TargetOp::MulQ31) => ("vqrdmulh", true),
        Operation::Target(TargetOp::RoundingShift) => ("vrshl", true),
        Operation::Target(TargetOp::SaturateI8) => ("saturate_i8x4", false),
        Operation::Target(TargetOp::DotAcross) => ("vmladava", false),
        Operation::Target(TargetOp::Join) => ("join", false),
        _ => unreachable!("a schedule for Helium uses no other operation on vectors"),
    };
    // A constant in a scalar register leaves the eight vector registers to the data.
    let call = match operands.get(1).and_then(|second| second.constant).filter(|_| takes_scalar) {
        Some(bits) => format!("{function}_n({x}, {})", crate::c::size::literal((bits as i32).into())),
        None => format!("{function}({})", operands.iter().map(|x| &*x.name).collect::<Vec<_>>().join(", ")),
    };
    let result = w.define(ty, &call);
    if operation == Operation::Target(TargetOp::SaturateI8) {
        w.vectors.extended.insert((result.name.clone(), DType::I8));
    }
    result
}

pub fn load(w: &mut Writer, ty: Type, access: &Access) -> Local {
    let (form, place) = reach(w, ty, access);
    let value = w.fresh(ty);
    if ty.lanes == 2 {
        w.line(&format!("i32 {value}[2]; LOAD_PAIR({value}, {place});"));
        return value;
    }
    w.line(&format!("{ty} {value}; LOAD{form}({ty}, {value}, {place});"));
    w.vectors.extended.insert((value.name.clone(), ty.dtype));
    value
}

pub fn store(w: &mut Writer, access: &Access, value: &Local) {
    let (form, place) = reach(w, value.ty, access);
    w.line(&format!("STORE{form}({}, {value}, {place});", value.ty));
}

/// The ending of the macro that makes an access, and its pointer and distance.
fn reach(w: &mut Writer, ty: Type, access: &Access) -> (&'static str, String) {
    assert!(access.count.is_none(), "a schedule for Helium takes a partial vector a lane at a time");
    let position = &access.offset * w.arrays[access.array.0 as usize].dtype.bytes();
    let reach = if ty.lanes == 2 { PAIR_REACH } else { REACH };
    if let Some((pointer, at)) = w.vectors.pointers.get_mut(&access.array)
        && let Some(distance) = (&position - &*at).fixed().filter(|distance| distance.abs() <= reach)
    {
        let moves = ty.lanes > 2 && distance.abs() > REACH / 2;
        if moves {
            *at = position;
        }
        return (if moves { "_ON" } else { "" }, format!("{pointer}, {distance}"));
    }
    let (pointer, array, offset) =
        (w.fresh(Type::scalar(DType::U8)), w.blocks.array(access.array), w.size(&access.offset));
    w.line(&format!("u8 *{pointer} = (u8 *)&{array}[{offset}];"));
    let place = format!("{pointer}, 0");
    w.vectors.pointers.insert(access.array, (pointer, position));
    ("", place)
}
