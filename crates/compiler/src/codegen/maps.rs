//! The graph's element-wise functions in kernel IR.

use precast_graph::{Binary, Combine, Compare, Map, Unary};
use precast_kernel::{self as kernel, Builder, TargetOp, Type, Value, maths};
use precast_tensor::DType;

/// Applies any `map` but a requantisation. `from` is the type of its first operand, and `to` that of its result.
pub fn apply(b: &mut Builder, map: Map, operands: &[Value], from: DType, to: DType) -> Value {
    match (map, operands) {
        (Map::Unary(op), &[x]) => unary(b, op, x),
        (Map::Binary(op), &[x, y]) => binary(b, op, x, y),
        (Map::Compare(Compare::Equal), &[x, y]) => b.equal(x, y),
        (Map::Compare(Compare::Less), &[x, y]) => b.less(x, y),
        (Map::Compare(Compare::LessOrEqual), &[x, y]) => b.less_or_equal(x, y),
        (Map::Select, &[condition, then, otherwise]) => b.select(condition, then, otherwise),
        (Map::MulAdd, &[x, y, z]) => b.mul_add(x, y, z),
        (Map::Cast, &[x]) => maths::cast(b, x, from, to),
        (Map::Bitcast, &[x]) => b.bitcast(x, maths::carrier(to)),
        (Map::Quantise, &[x, scale, zero]) => {
            let code = quantise(b, x, scale, zero, to);
            b.convert(code, maths::carrier(to))
        }
        (Map::Dequantise, &[x, scale, zero]) => {
            let exact = if from.bytes() < 4 { DType::I32 } else { DType::I64 };
            let difference = match b.constant_bits(zero) {
                Some(0) if from.bytes() == 4 => x,
                Some(0) => b.convert(x, exact),
                _ => {
                    let (x, zero) = (b.convert(x, exact), b.convert(zero, exact));
                    b.sub(x, zero)
                }
            };
            let difference = b.convert(difference, DType::F32);
            b.mul(difference, scale)
        }
        _ => unreachable!("the verifier counts a map's operands"),
    }
}

fn unary(b: &mut Builder, op: Unary, x: Value) -> Value {
    let function = match op {
        Unary::Neg => return b.unary(kernel::Unary::Neg, x),
        Unary::Not => return b.unary(kernel::Unary::Not, x),
        Unary::Floor => return b.unary(kernel::Unary::Floor, x),
        Unary::Round => return b.unary(kernel::Unary::Round, x),
        Unary::Sqrt => return b.unary(kernel::Unary::Sqrt, x),
        Unary::Abs => maths::abs,
        Unary::Ceil => maths::ceil,
        Unary::Exp => maths::exp,
        Unary::Expm1 => maths::expm1,
        Unary::Log => maths::log,
        Unary::Log1p => maths::log1p,
        Unary::Sigmoid => maths::sigmoid,
        Unary::Erf => maths::erf,
        Unary::Gelu => maths::gelu,
        Unary::Sin => maths::sin,
        Unary::Cos => maths::cos,
        Unary::Tan => maths::tan,
        Unary::Asin => maths::asin,
        Unary::Acos => maths::acos,
        Unary::Atan => maths::atan,
        Unary::Sinh => maths::sinh,
        Unary::Cosh => maths::cosh,
        Unary::Tanh => maths::tanh,
        Unary::Asinh => maths::asinh,
        Unary::Acosh => maths::acosh,
        Unary::Atanh => maths::atanh,
    };
    function(b, x)
}

fn binary(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    let lanes = b.ty(x).lanes.max(b.ty(y).lanes);
    let (x, y) = (b.splat(x, lanes), b.splat(y, lanes));
    match op {
        Binary::Min if b.ty(x).dtype == DType::Bool => b.and(x, y),
        Binary::Max if b.ty(x).dtype == DType::Bool => b.or(x, y),
        Binary::Add => b.add(x, y),
        Binary::Sub => b.sub(x, y),
        Binary::Mul => b.mul(x, y),
        Binary::And => b.and(x, y),
        Binary::Or => b.or(x, y),
        Binary::Xor => b.xor(x, y),
        Binary::Div => maths::divide(b, x, y),
        Binary::Rem => maths::remainder(b, x, y),
        Binary::Pow => maths::power(b, x, y),
        Binary::Min => maths::minimum(b, x, y),
        Binary::Max => maths::maximum(b, x, y),
        Binary::Shl => maths::shift_left(b, x, y),
        Binary::Shr => maths::shift_right(b, x, y),
    }
}

/// The code for `x`, as an integer of at least 32 bits.
pub fn quantise(b: &mut Builder, x: Value, scale: Value, zero: Value, to: DType) -> Value {
    let (least, most) = to.integer_range().expect("the verifier lets only integers be quantised to");
    let steps = if b.constant_bits(scale) == Some(1f32.to_bits().into()) { x } else { b.div(x, scale) };
    if to.bytes() >= 4 {
        let rounded = b.unary(kernel::Unary::Round, steps);
        let (rounded, zero) = (b.convert(rounded, DType::F64), b.convert(zero, DType::F64));
        let shifted = b.add(rounded, zero);
        let held = b.max(shifted, least as f64);
        return maths::cast(b, held, DType::F64, to);
    }
    // Holding the value first, to ends that are whole numbers, leaves one instruction to round it.
    let is_centred = b.constant_bits(zero) == Some(0);
    let zero = b.convert(zero, DType::I32);
    let offset = b.convert(zero, DType::F32);
    let (low, high) = (b.sub(least as f64, offset), b.sub(most as f64, offset));
    let held = b.max(steps, low);
    let held = b.min(held, high);
    let rounded = b.target_op(TargetOp::RoundToInt, &[held]);
    if is_centred { rounded } else { b.add(rounded, zero) }
}

/// Combines two values as a reduction or a scan does.
pub fn combine(b: &mut Builder, combine: Combine, x: Value, y: Value) -> Value {
    let op = match combine {
        Combine::Sum => Binary::Add,
        Combine::Product => Binary::Mul,
        Combine::Min => Binary::Min,
        Combine::Max => Binary::Max,
    };
    binary(b, op, x, y)
}

/// What combining no values gives.
pub fn identity(b: &mut Builder, combine: Combine, ty: Type) -> Value {
    let range = if ty.dtype == DType::Bool { Some((0, 1)) } else { ty.dtype.integer_range() };
    match (combine, range) {
        (Combine::Sum, _) => b.operand(0, ty),
        (Combine::Product, _) => b.operand(1, ty),
        (Combine::Min, Some((_, most))) => b.operand(most as i64, ty),
        (Combine::Max, Some((least, _))) => b.operand(least as i64, ty),
        (Combine::Min, None) => b.operand(f64::INFINITY, ty),
        (Combine::Max, None) => b.operand(f64::NEG_INFINITY, ty),
    }
}
