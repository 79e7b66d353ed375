//! Strict C99 for firmware, which must mean the same under any compiler's flags.
//!
//! It is the usual printer with other spellings: integers wrap by way of unsigned ones, nothing is
//! defined that is not used, and a kernel is a plain function of the pointers that it needs.

mod live;
mod steps;
mod vectors;

use precast_artifact::{Feature, Target};
use precast_kernel::{Access, Binary, Compare, TargetOp, Type, Unary};
use precast_tensor::DType;

pub use steps::{Addresses, Failure, program};
pub use vectors::Vectors;

use super::writer::{Local, Operation, Writer, bytes};

/// The header that a program for `target` is written in.
pub fn prelude(target: &Target) -> String {
    let parts = [
        (true, include_str!("c99/prelude.h")),
        (target.has(Feature::Dsp), include_str!("c99/dsp.h")),
        (target.has(Feature::Helium), include_str!("c99/helium.h")),
    ];
    parts.iter().filter(|(is_needed, _)| *is_needed).map(|(_, text)| *text).collect::<Vec<_>>().join("\n")
}

/// Writes `operation`, unless its portable definition is already strict C.
pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    if ty.lanes > 1 || operation == Operation::Target(TargetOp::DotAcross) {
        return Some(vectors::instruction(w, operation, ty, operands));
    }
    let (name, unsigned) = (w.type_name(ty), if ty.dtype.bytes() == 8 { "u64" } else { "u32" });
    let wrapping = |a: &Local, operator: &str, b: &Local| {
        format!("({name})(({unsigned}){a} {operator} ({unsigned}){b})")
    };
    let call = |function: &str| {
        format!("{function}({})", operands.iter().map(|x| &*x.name).collect::<Vec<_>>().join(", "))
    };
    let expression = match (operation, operands) {
        (Operation::Unary(Unary::Sqrt), _) => call(&format!("sqrt_{name}")),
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
        (Operation::Target(op), _) if w.dialect.has(Feature::Dsp) => call(match op {
            TargetOp::DotI16 => "smlad",
            TargetOp::EvenBytes => "sxtb16",
            TargetOp::OddBytes => "sxtb16_odd",
            TargetOp::MulAddLow => "smlabb",
            TargetOp::MulAddHigh => "smlatt",
            TargetOp::MulQ31 => "mul_q31",
            TargetOp::SaturateI8 => "saturate_i8",
            _ => return None,
        }),
        _ => return None,
    };
    Some(w.define(ty, &expression))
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
