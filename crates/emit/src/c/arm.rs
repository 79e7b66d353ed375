//! The NEON instructions that stand for operations.

use precast_artifact::Feature;
use precast_kernel::{Binary, TargetOp, Type, Unary};
use precast_tensor::DType;

use super::writer::{Local, Operation, Writer, bytes};

/// Writes `operation` as an instruction, if the target has one for these types.
pub fn instruction(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Option<Local> {
    let from = operands[0].ty.dtype;
    if operation == Operation::Convert
        && ty.dtype == DType::F32
        && ty.lanes > 1
        && from.is_integer()
        && from.bits() == 64
    {
        // clang converts such vectors by way of `f64`, and so rounds twice.
        let mnemonic = if from.is_signed() { "scvtf" } else { "ucvtf" };
        let lane =
            format!(r#"({{ f32 y; asm("{mnemonic} %s0, %1" : "=w"(y) : "r"({}[l])); y; }})"#, operands[0]);
        return Some(w.each_lane(ty, &lane));
    }
    if bytes(ty) != 16 || ty.dtype == DType::Bool {
        return None;
    }
    let lanes = format!("{}{}", ty.lanes, ["b", "h", "s", "d"][ty.dtype.bytes().ilog2() as usize]);
    let of_one = |mnemonic| format!("{mnemonic} %0.{lanes}, %1.{lanes}");
    let template = match (operation, operands) {
        (Operation::Unary(Unary::Sqrt), _) => of_one("fsqrt"),
        (Operation::Unary(Unary::Floor), _) => of_one("frintm"),
        (Operation::Unary(Unary::Round), _) => of_one("frintn"),
        // NEON's `fmin` and `fmax` treat NaN otherwise than the IR does.
        (Operation::Binary(op @ (Binary::Min | Binary::Max)), _) if ty.dtype.is_integer() && ty.lanes > 2 => {
            let sign = if ty.dtype.is_signed() { "s" } else { "u" };
            let name = if op == Binary::Min { "min" } else { "max" };
            format!("{sign}{name} %0.{lanes}, %1.{lanes}, %2.{lanes}")
        }
        (Operation::MulAdd, [a, b, sum]) => {
            return Some(accumulate(w, &format!("fmla %0.{lanes}, %2.{lanes}, %3.{lanes}"), sum, a, b));
        }
        (Operation::Target(TargetOp::WidenHalf), _) => "fcvtl %0.4s, %1.4h".into(),
        (Operation::Target(TargetOp::RoundToInt), _) => of_one("fcvtns"),
        (Operation::Target(TargetOp::MulHigh), _) => "sqrdmulh %0.4s, %1.4s, %2.4s".into(),
        (Operation::Target(TargetOp::DotI16), [sum, a, b]) => {
            let low = plain(w, "smull %0.4s, %1.4h, %2.4h", ty, &[a, b]);
            let high = plain(w, "smull2 %0.4s, %1.8h, %2.8h", ty, &[a, b]);
            let pairs = plain(w, "addp %0.4s, %1.4s, %2.4s", ty, &[&low, &high]);
            return Some(w.define(ty, &format!("{sum} + {pairs}")));
        }
        (Operation::Target(TargetOp::DotU8I8), [sum, a, b]) if w.dialect.has(Feature::DotProd) => {
            return Some(dot_bytes(w, sum, a, b));
        }
        _ => return None,
    };
    Some(plain(w, &template, ty, operands))
}

fn plain(w: &mut Writer, template: &str, ty: Type, operands: &[&Local]) -> Local {
    w.asm(ty, template, "w", &operands.iter().map(|x| ("w", &*x.name)).collect::<Vec<_>>())
}

fn accumulate(w: &mut Writer, template: &str, sum: &Local, a: &Local, b: &Local) -> Local {
    w.asm(sum.ty, template, "w", &[("0", &sum.name), ("w", &a.name), ("w", &b.name)])
}

/// `sdot` takes two signed operands, so this uses `a * b = (a - 128) * b - (-128) * b`. The second
/// product does not depend on `a`, and the rows of a tile share it.
fn dot_bytes(w: &mut Writer, sum: &Local, a: &Local, b: &Local) -> Local {
    const SDOT: &str = "sdot %0.4s, %2.16b, %3.16b";
    let [least, zero] = [0x8080_8080, 0].map(|bits| w.constant(sum.ty, bits));
    let centred = w.define(sum.ty, &format!("{a} ^ {least}"));
    let excess = accumulate(w, SDOT, &zero, &least, b);
    let sum = accumulate(w, SDOT, sum, &centred, b);
    w.define(sum.ty, &format!("{sum} - {excess}"))
}
