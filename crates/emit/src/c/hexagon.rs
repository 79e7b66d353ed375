//! The Hexagon instructions that stand for operations, and its loads and stores.
//!
//! These are clang's builtins and not `asm`, which could share no packet with another instruction.

use precast_kernel::{Access, Binary, Compare, TargetOp, Type};
use precast_tensor::DType;

use super::writer::{Local, Operation, Writer, bytes};

/// The width of an HVX register.
pub const VECTOR_BYTES: usize = 128;

/// Writes `operation` as an instruction, if the target has one for these types.
pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    if let (Operation::Target(TargetOp::AddBytes), 1, [sum, a, b]) = (operation, ty.lanes, operands) {
        return Some(w.define(ty, &format!("__builtin_HEXAGON_A2_vraddub_acc({sum}, {a}, {b})")));
    }
    if ty.lanes == 1 && operands[0].ty.dtype.is_float() {
        return comparing(w, operation, ty, operands);
    }
    if bytes(ty) != VECTOR_BYTES || !ty.dtype.is_integer() {
        return None;
    }
    let words: Vec<_> = operands.iter().map(|x| format!("(i32x32){x}")).collect();
    let call = match (operation, &words[..]) {
        (Operation::Binary(op @ (Binary::Min | Binary::Max)), [a, b]) => {
            let lanes = [(DType::U8, "ub"), (DType::I8, "b"), (DType::I32, "w")];
            let (_, lanes) = lanes.into_iter().find(|&(dtype, _)| dtype == ty.dtype)?;
            format!("HVX(v{}{lanes})({a}, {b})", if op == Binary::Min { "min" } else { "max" })
        }
        (Operation::Target(TargetOp::DotU8I8), [sum, a, b]) => format!("HVX(vrmpybusv_acc)({sum}, {a}, {b})"),
        (Operation::Target(TargetOp::DotU8U8), [sum, a, b]) => match &operands[2].repeated {
            Some(scalar) => format!("HVX(vrmpyub_acc)({sum}, {a}, {scalar})"),
            None => format!("HVX(vrmpyubv_acc)({sum}, {a}, {b})"),
        },
        (Operation::Target(TargetOp::MulHigh), [a, b]) => {
            format!("HVX(vmpyowh_rnd_sacc)(HVX(vmpyewuh)({a}, {b}), {a}, {b})")
        }
        (Operation::Target(TargetOp::MulHalf), [a, b]) => format!("HVX(vmpyiewuh)({a}, {b})"),
        (Operation::Target(TargetOp::PackI16), [low, high]) => format!("HVX(vpackwh_sat)({high}, {low})"),
        (Operation::Target(TargetOp::PackU8), [low, high]) => format!("HVX(vpackhub_sat)({high}, {low})"),
        (Operation::Target(TargetOp::PackI8), [low, high]) => format!("HVX(vpackhb_sat)({high}, {low})"),
        _ => return None,
    };
    Some(w.define(ty, &format!("({}){call}", w.type_name(ty))))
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
    (bytes(ty) == VECTOR_BYTES).then(|| {
        let call = format!("load_part({}, {count} * {})", address(w, access), ty.dtype.bytes());
        w.define(ty, &format!("({}){call}", w.type_name(ty)))
    })
}

/// The line that writes the first `count` lanes, if they are of a whole HVX vector.
pub fn store_part(w: &mut Writer, access: &Access, value: &Local, count: &Local) -> Option<String> {
    (bytes(value.ty) == VECTOR_BYTES).then(|| {
        format!("store_part({}, {count} * {}, (i32x32){value});", address(w, access), value.ty.dtype.bytes())
    })
}
