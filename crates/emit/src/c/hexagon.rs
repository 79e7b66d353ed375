//! The Hexagon instructions that stand for operations, and its loads and stores.
//!
//! These are clang's builtins and not `asm`, which could share no packet with another instruction.

use precast_kernel::{Access, Binary, Compare, TargetOp, Type};
use precast_tensor::DType;

use super::dialect::HVX_BYTES;
use super::writer::{Instruction, Local, Operation, Writer, bytes, list};

/// Writes `operation` as an instruction, if the target has one for these types.
pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    match operation {
        _ if ty.lanes == 1 && operands[0].ty.dtype.is_float() => comparing(w, operation, ty, operands),
        Operation::Binary(op @ (Binary::Min | Binary::Max)) if bytes(ty) == HVX_BYTES => {
            let lanes = [(DType::U8, "ub"), (DType::I8, "b"), (DType::I32, "w")];
            let (_, lanes) = lanes.into_iter().find(|&(dtype, _)| dtype == ty.dtype)?;
            Some(hvx(w, &format!("v{}{lanes}", if op == Binary::Min { "min" } else { "max" }), ty, operands))
        }
        _ => None,
    }
}

/// What writes `op` with a result of type `ty`, if the target has it.
pub fn target_op(op: TargetOp, ty: Type) -> Option<Instruction> {
    let instruction: Instruction = match op {
        TargetOp::AddBytes if ty.lanes == 1 => {
            |w, ty, x| w.define(ty, &format!("__builtin_HEXAGON_A2_vraddub_acc({})", list(x)))
        }
        _ if bytes(ty) != HVX_BYTES => return None,
        TargetOp::DotU8I8 => |w, ty, x| hvx(w, "vrmpybusv_acc", ty, x),
        TargetOp::DotU8U8 => |w, ty, x| match &x[2].repeated {
            Some(scalar) => w.define(ty, &format!("({ty})HVX(vrmpyub_acc)({}, {scalar})", words(&x[..2]))),
            None => hvx(w, "vrmpyubv_acc", ty, x),
        },
        TargetOp::MulHigh => |w, ty, x| {
            w.define(ty, &format!("({ty})HVX(vmpyowh_rnd_sacc)(HVX(vmpyewuh)({0}), {0})", words(x)))
        },
        TargetOp::MulHalf => |w, ty, x| hvx(w, "vmpyiewuh", ty, x),
        TargetOp::PackI16 => |w, ty, x| hvx(w, "vpackwh_sat", ty, &[x[1], x[0]]),
        TargetOp::PackU8 => |w, ty, x| hvx(w, "vpackhub_sat", ty, &[x[1], x[0]]),
        TargetOp::PackI8 => |w, ty, x| hvx(w, "vpackhb_sat", ty, &[x[1], x[0]]),
        _ => return None,
    };
    Some(instruction)
}

fn hvx(w: &mut Writer, name: &str, ty: Type, operands: &[&Local]) -> Local {
    w.define(ty, &format!("({ty})HVX({name})({})", words(operands)))
}

/// The builtins take every vector as words.
fn words(vectors: &[&Local]) -> String {
    list(vectors.iter().map(|x| format!("(i32x32){x}")))
}

/// Compares floats out of clang's sight. It turns a choice by an ordinary comparison into `sfmin` or
/// `sfmax`, which lose a NaN.
fn comparing(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    let &[a, b] = operands else { return None };
    let width = if a.ty.dtype == DType::F32 { "sf" } else { "df" };
    let test = |name, high, low| format!("__builtin_HEXAGON_F2_{width}cmp{name}({high}, {low})");
    let choice = |test| {
        format!("BITS(f32, i32, __builtin_HEXAGON_C2_mux({test}, BITS(i32, f32, {a}), BITS(i32, f32, {b})))")
    };
    let expression = match operation {
        Operation::Compare(Compare::Less) => test("gt", b, a) + " & 1",
        Operation::Compare(Compare::LessOrEqual) => test("ge", b, a) + " & 1",
        Operation::Binary(Binary::Min) if ty.dtype == DType::F32 => choice(test("gt", b, a)),
        Operation::Binary(Binary::Max) if ty.dtype == DType::F32 => choice(test("gt", a, b)),
        _ => return None,
    };
    Some(w.define(ty, &expression))
}

/// Whether an access is known to be aligned to the size of `ty`. Any other takes several
/// instructions for a scalar, and both load slots for a vector. A debugging build checks the claim,
/// since a misaligned vector access quietly rounds its address down.
pub fn is_aligned(w: &mut Writer, ty: Type, access: &Access) -> bool {
    let array = &w.arrays[access.array.0 as usize];
    let is_multiple = |number: i64| number.wrapping_mul(array.dtype.bytes() as i64) % bytes(ty) as i64 == 0;
    let is_aligned = array.alignment >= bytes(ty)
        && access.offset.terms().iter().all(|term| is_multiple(term.coefficient));
    if is_aligned && bytes(ty) > 1 && w.dialect.options.debug {
        let (address, bytes) = (address(w, access), bytes(ty));
        w.blocks.needs.dispatch = true;
        w.line(&format!("if ((uintptr_t){address} % {bytes}) return d->runtime->misaligned({bytes});"));
    }
    is_aligned
}

fn address(w: &mut Writer, access: &Access) -> String {
    format!("&{}[{}]", w.blocks.array(access.array), w.size(&access.offset))
}

/// Reads the first `count` lanes, if they are of a whole HVX vector.
pub fn load_part(w: &mut Writer, ty: Type, access: &Access, count: &Local) -> Option<Local> {
    (bytes(ty) == HVX_BYTES).then(|| {
        let call = format!("load_part({}, {count} * {})", address(w, access), ty.dtype.bytes());
        w.define(ty, &format!("({}){call}", w.type_name(ty)))
    })
}

/// The line that writes the first `count` lanes, if they are of a whole HVX vector.
pub fn store_part(w: &mut Writer, access: &Access, value: &Local, count: &Local) -> Option<String> {
    (bytes(value.ty) == HVX_BYTES).then(|| {
        format!("store_part({}, {count} * {}, (i32x32){value});", address(w, access), value.ty.dtype.bytes())
    })
}
