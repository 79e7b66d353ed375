//! The few vectors that C for Cortex-M has. With the DSP instructions, two aligned words can be
//! loaded. Helium has four words, sixteen bytes, and four bytes held in words.
//!
//! These loads reach only a short way from their pointer, and gcc spends an instruction on each
//! address beyond that. So accesses that follow one another share a pointer, and Helium's move it along.

use precast_kernel::{Access, Binary, TargetOp, Type};
use precast_tensor::DType;

use crate::c::size::literal;
use crate::c::writer::{Instruction, Local, Operation, Writer, list};

/// How far from its pointer an access can be: for Helium, and for a pair of words.
const REACH: i64 = 127;
const PAIR_REACH: i64 = 1020;

pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Local {
    let x = operands[0];
    match operation {
        Operation::Convert
            if x.ty.dtype == DType::I32 || w.vectors.extended.contains(&(x.name.clone(), x.ty.dtype)) =>
        {
            Local { ty, ..x.clone() }
        }
        Operation::Convert => w.define(ty, &format!("widen_{}({x})", x.ty)),
        Operation::Binary(Binary::Shr) => {
            let count = operands[1].constant.map_or(operands[1].name.clone(), |count| count.to_string());
            w.define(ty, &format!("{x} >> {count}"))
        }
        Operation::Binary(Binary::Add) => call_with_scalar(w, "vadd", ty, operands),
        Operation::Binary(Binary::Sub) => call_with_scalar(w, "vsub", ty, operands),
        Operation::Binary(Binary::Mul) => call_with_scalar(w, "vmul", ty, operands),
        Operation::Binary(Binary::Min) => call(w, "vmin", ty, operands),
        Operation::Binary(Binary::Max) => call(w, "vmax", ty, operands),
        Operation::Binary(Binary::Xor) => call(w, "veor", ty, operands),
        _ => unreachable!("a schedule for Helium uses no other operation on vectors"),
    }
}

/// What writes `op`, if Helium has it.
pub fn target_op(op: TargetOp) -> Option<Instruction> {
    let instruction: Instruction = match op {
        TargetOp::MulQ31 => |w, ty, x| call_with_scalar(w, "vqrdmulh", ty, x),
        TargetOp::RoundingShift => |w, ty, x| call_with_scalar(w, "vrshl", ty, x),
        TargetOp::SaturateI8 => |w, ty, x| {
            let held = call(w, "saturate_i8x4", ty, x);
            w.vectors.extended.insert((held.name.clone(), DType::I8));
            held
        },
        TargetOp::DotAcross => |w, ty, x| match x[0].constant {
            Some(0) => w.define(ty, &format!("{} + vmladav({})", x[0], list(&x[1..]))),
            _ => call(w, "vmladava", ty, x),
        },
        TargetOp::Join => |w, ty, x| call(w, "join", ty, x),
        _ => return None,
    };
    Some(instruction)
}

/// Calls a function of the prelude.
pub fn call(w: &mut Writer, function: &str, ty: Type, operands: &[&Local]) -> Local {
    w.define(ty, &format!("{function}({})", list(operands)))
}

/// A constant in a scalar register leaves the eight vector registers to the data.
fn call_with_scalar(w: &mut Writer, function: &str, ty: Type, operands: &[&Local]) -> Local {
    match operands[1].constant {
        Some(bits) => {
            w.define(ty, &format!("{function}_n({}, {})", operands[0], literal((bits as i32).into())))
        }
        None => call(w, function, ty, operands),
    }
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
