//! Conversions between element types.

use precast_graph::{Binary, Builder, Value, ensure};
use precast_tensor::DType;
use precast_tensor::proto::STRING;

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("BitCast", 26, |node, g| g.bitcast(node.input(0)?, node.required("to", Node::dtype)?)).exact(),
    one("Cast", 6, cast_to).exact().note(
        "A float outside an integer type's range is clamped, or becomes 0 for 2- and 4-bit types. NaN becomes 0. \
         Casts between strings and numbers are not supported.",
    ),
    one("CastLike", 15, |node, g| cast(node, g, g.dtype(node.input(1)?))).exact(),
];

fn cast_to(node: &Node, g: &mut Builder) -> Result<Value> {
    let gives_strings = node.int("to", 0)? == i64::from(STRING);
    ensure!(gives_strings == node.has_strings, "strings are not converted to numbers or from them");
    if gives_strings { node.input(0) } else { cast(node, g, node.required("to", Node::dtype)?) }
}

fn cast(node: &Node, g: &mut Builder, dtype: DType) -> Result<Value> {
    let (x, saturate) = (node.input(0)?, node.flag("saturate", true)?);
    match dtype {
        _ if g.dtype(x) == dtype => Ok(x),
        DType::F8E8M0 => {
            let nudge =
                node.choice("round_mode", &[("up", (1 << 23) - 1), ("down", 0), ("nearest", 1 << 22)])?;
            to_exponent(g, x, nudge, saturate)
        }
        // The result is undefined out of range, where ONNX's own evaluator gives 0.
        DType::I2 | DType::I4 | DType::U2 | DType::U4 if g.dtype(x).is_float() => {
            let (whole, held) = (g.cast(x, DType::I32)?, g.cast(x, dtype)?);
            let widened = g.cast(held, DType::I32)?;
            let fits = g.equal(whole, widened)?;
            g.select(fits, held, 0)
        }
        _ if saturate => saturating_cast(g, x, dtype),
        _ => g.cast(x, dtype),
    }
}

/// A cast in which an 8-bit float takes its greatest value for whatever is beyond its range.
pub(super) fn saturating_cast(g: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let greatest = match dtype {
        DType::F8E4M3Fn => 448.0,
        DType::F8E4M3Fnuz => 240.0,
        DType::F8E5M2 | DType::F8E5M2Fnuz => 57344.0,
        _ => return g.cast(x, dtype),
    };
    let wide = g.cast(x, if g.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
    let held = g.clamp(wide, -greatest, greatest)?;
    g.cast(held, dtype)
}

/// `x` as a bare exponent, rounded by adding `nudge` to the bits of its fraction.
fn to_exponent(g: &mut Builder, x: Value, nudge: i32, saturate: bool) -> Result<Value> {
    let x = g.cast(x, DType::F32)?;
    let magnitude = g.unary(precast_graph::Unary::Abs, x)?;
    let bits = g.bitcast(magnitude, DType::U32)?;
    let bits = g.plus(bits, nudge)?;
    let code = g.binary(Binary::Shr, bits, 23)?;
    // The least exponent stands for 2^-127, which is subnormal in an f32.
    let least = 0.5f64.powi(127);
    let (code, is_nan) = match saturate {
        true => (g.min(code, 254)?, g.is_nan(x)?),
        false => (g.min(code, 255)?, g.less(magnitude, least)?),
    };
    let is_least = g.at_most(magnitude, least)?;
    let code = g.select(is_least, 0, code)?;
    let code = g.select(is_nan, 255, code)?;
    let code = g.cast(code, DType::U8)?;
    g.bitcast(code, DType::F8E8M0)
}
