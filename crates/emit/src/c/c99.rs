//! Strict C99 for firmware, which must mean the same under any compiler's flags.
//!
//! It is the usual printer with other spellings: integers wrap by way of unsigned ones, nothing is
//! defined that is not used, and a kernel is a plain function of the pointers that it needs.

mod vectors;

use precast_artifact::{Feature, Target};
use precast_kernel::{Access, Binary, Compare, TargetOp, Type, Unary};
use precast_tensor::DType;

use self::vectors::call;
use super::dialect::Dialect;
use super::writer::{Instruction, Local, Operation, Writer, bytes};

/// The header that a program for `target` is written in.
pub fn prelude(target: &Target) -> String {
    let parts = [
        (true, include_str!("c99/prelude.h")),
        (target.has(Feature::Dsp), include_str!("c99/dsp.h")),
        (target.has(Feature::Helium), include_str!("c99/helium.h")),
    ];
    parts.iter().filter(|(is_needed, _)| *is_needed).map(|(_, text)| *text).collect::<Vec<_>>().join("\n")
}

/// Writes `operation`, unless its usual spelling is already strict C.
pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    if ty.lanes > 1 {
        return Some(vectors::instruction(w, operation, ty, operands));
    }
    let (name, unsigned) = (w.type_name(ty), if ty.dtype.bytes() == 8 { "u64" } else { "u32" });
    let wrapping = |a: &Local, operator: &str, b: &Local| {
        format!("({name})(({unsigned}){a} {operator} ({unsigned}){b})")
    };
    let expression = match (operation, operands) {
        (Operation::Unary(Unary::Sqrt), [x]) => format!("sqrt_{name}({x})"),
        _ if operands[0].ty.dtype.is_float() => return None,
        (Operation::Unary(Unary::Neg), [x]) => format!("({name})(0 - ({unsigned}){x})"),
        (Operation::Binary(Binary::Add), [a, b]) => wrapping(a, "+", b),
        (Operation::Binary(Binary::Sub), [a, b]) => wrapping(a, "-", b),
        (Operation::Binary(Binary::Mul), [a, b]) => wrapping(a, "*", b),
        (Operation::Binary(Binary::Shl), [a, b]) => wrapping(a, "<<", b),
        // Compilers warn of comparing an integer with itself.
        (Operation::Compare(op), [a, b]) if a.name == b.name => {
            format!("((void){a}, {})", u8::from(op != Compare::Less))
        }
        _ => return None,
    };
    Some(w.define(ty, &expression))
}

/// What writes `op` with a result of type `ty`, if the target has it.
pub fn target_op(dialect: Dialect, op: TargetOp, ty: Type) -> Option<Instruction> {
    let instruction: Instruction = match op {
        _ if ty.lanes > 1 || op == TargetOp::DotAcross => {
            return vectors::target_op(op).filter(|_| dialect.has(Feature::Helium));
        }
        _ if !dialect.has(Feature::Dsp) => return None,
        TargetOp::DotI16 => |w, ty, x| call(w, "smlad", ty, x),
        TargetOp::EvenBytes => |w, ty, x| call(w, "sxtb16", ty, x),
        TargetOp::OddBytes => |w, ty, x| call(w, "sxtb16_odd", ty, x),
        TargetOp::MulAddLow => |w, ty, x| call(w, "smlabb", ty, x),
        TargetOp::MulAddHigh => |w, ty, x| call(w, "smlatt", ty, x),
        TargetOp::MulQ31 => |w, ty, x| call(w, "mul_q31", ty, x),
        TargetOp::SaturateI8 => |w, ty, x| call(w, "saturate_i8", ty, x),
        _ => return None,
    };
    Some(instruction)
}

/// Reads a value of type `ty`.
pub fn load(w: &mut Writer, ty: Type, access: &Access) -> Local {
    if ty.lanes > 1 {
        return vectors::load(w, ty, access);
    }
    let place = place(w, ty, access, "const ");
    let value = if ty.dtype == DType::Bool { format!("{place} != 0") } else { place };
    match &access.count {
        Some(count) => {
            let count = w.size(count);
            w.define(ty, &format!("({count}) != 0 ? {value} : 0"))
        }
        None => w.define(ty, &value),
    }
}

/// Writes `value`.
pub fn store(w: &mut Writer, access: &Access, value: &Local) {
    if value.ty.lanes > 1 {
        return vectors::store(w, access, value);
    }
    let guard =
        access.count.as_ref().map_or(String::new(), |count| format!("if (({}) != 0) ", w.size(count)));
    let place = place(w, value.ty, access, "");
    w.line(&format!("{guard}{place} = {value};"));
}

/// A C lvalue. Every buffer is aligned for any scalar, so its offset says whether a wider one is.
fn place(w: &mut Writer, ty: Type, access: &Access, qualifier: &str) -> String {
    let element = w.arrays[access.array.0 as usize].dtype;
    let (name, first) =
        (w.type_name(ty), format!("{}[{}]", w.blocks.array(access.array), w.size(&access.offset)));
    if name == w.type_name(Type::scalar(element)) {
        first
    } else if (&access.offset * element.bytes()).modulo(bytes(ty)).is(0) {
        format!("*({qualifier}{name}_in *)&{first}")
    } else {
        format!("(({qualifier}{name}_at *)&{first})->value")
    }
}
