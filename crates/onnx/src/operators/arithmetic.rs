//! Element-wise arithmetic, comparison and logic.

use precast_graph::{Binary, Builder, Unary, Value, to_f64};
use precast_tensor::DType;

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

macro_rules! unary {
    ($name:literal, $since:literal, $function:ident) => {
        one($name, $since, |node, g| g.unary(Unary::$function, node.input(0)?))
    };
}

macro_rules! binary {
    ($name:literal, $since:literal, $function:ident) => {
        one($name, $since, |node, g| g.binary(Binary::$function, node.input(0)?, node.input(1)?))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    unary!("Abs", 1, Abs),
    unary!("Acos", 7, Acos),
    unary!("Acosh", 9, Acosh),
    unary!("Asin", 7, Asin),
    unary!("Asinh", 9, Asinh),
    unary!("Atan", 7, Atan),
    unary!("Atanh", 9, Atanh),
    unary!("BitwiseNot", 18, Not),
    unary!("Ceil", 1, Ceil).stepwise(),
    unary!("Cos", 7, Cos),
    unary!("Cosh", 9, Cosh),
    unary!("Exp", 1, Exp),
    unary!("Expm1", 29, Expm1),
    unary!("Floor", 1, Floor).stepwise(),
    unary!("Log", 1, Log),
    unary!("Log1p", 29, Log1p),
    unary!("Neg", 1, Neg),
    unary!("Not", 1, Not),
    unary!("Round", 11, Round).stepwise(),
    unary!("Sigmoid", 1, Sigmoid),
    unary!("Sin", 7, Sin),
    unary!("Sinh", 9, Sinh),
    unary!("Sqrt", 1, Sqrt),
    unary!("Tan", 7, Tan),
    unary!("Tanh", 1, Tanh),
    binary!("Add", 7, Add),
    binary!("And", 7, And),
    binary!("BitwiseAnd", 18, And),
    binary!("BitwiseOr", 18, Or),
    binary!("BitwiseXor", 18, Xor),
    binary!("Mul", 7, Mul),
    binary!("Or", 7, Or),
    binary!("Sub", 7, Sub),
    binary!("Xor", 7, Xor),
    one("BitShift", 11, bit_shift),
    one("Div", 7, divide),
    one("Equal", 7, |node, g| g.equal(node.input(0)?, node.input(1)?)).stepwise(),
    one("Erf", 9, |node, g| in_floats(g, node.input(0)?, |g, x| g.unary(Unary::Erf, x))),
    one("Greater", 7, |node, g| g.less(node.input(1)?, node.input(0)?)).stepwise(),
    one("GreaterOrEqual", 12, |node, g| g.at_most(node.input(1)?, node.input(0)?)).stepwise(),
    one("IsInf", 10, is_inf).stepwise(),
    one("IsNaN", 9, |node, g| g.is_nan(node.input(0)?)),
    one("Less", 7, |node, g| g.less(node.input(0)?, node.input(1)?)).stepwise(),
    one("LessOrEqual", 12, |node, g| g.at_most(node.input(0)?, node.input(1)?)).stepwise(),
    one("Max", 1, |node, g| fold(node, g, Binary::Max)),
    one("Mean", 1, mean),
    one("Min", 1, |node, g| fold(node, g, Binary::Min)),
    one("Mod", 10, modulo).stepwise(),
    one("Pow", 7, |node, g| power(g, node.input(0)?, node.input(1)?)),
    one("Reciprocal", 1, |node, g| g.divide(1, node.input(0)?)),
    one("Sign", 9, sign).stepwise(),
    one("Sum", 1, |node, g| fold(node, g, Binary::Add)),
    one("Where", 9, |node, g| g.select(node.input(0)?, node.input(1)?, node.input(2)?)).exact(),
];

/// A function of floats, applied to integers by way of `f64`.
pub(super) fn in_floats(
    g: &mut Builder,
    x: Value,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = g.dtype(x);
    let x = g.cast(x, if dtype.is_float() { dtype } else { DType::F64 })?;
    let y = function(g, x)?;
    g.cast(y, dtype)
}

fn is_inf(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let mut found = g.full(DType::Bool, &g.shape(x), 0)?;
    for (attribute, infinity) in [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)]
    {
        if node.flag(attribute, true)? {
            let equal = g.equal(x, infinity)?;
            found = g.or(found, equal)?;
        }
    }
    Ok(found)
}

fn bit_shift(node: &Node, g: &mut Builder) -> Result<Value> {
    let direction = node.choice("direction", &[("LEFT", Binary::Shl), ("RIGHT", Binary::Shr)])?;
    g.binary(direction, node.input(0)?, node.input(1)?)
}

fn fold(node: &Node, g: &mut Builder, function: Binary) -> Result<Value> {
    let inputs = node.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &next| g.binary(function, total, next))
}

fn mean(node: &Node, g: &mut Builder) -> Result<Value> {
    let sum = fold(node, g, Binary::Add)?;
    g.divide(sum, node.items.len())
}

fn divide(node: &Node, g: &mut Builder) -> Result<Value> {
    let divisor = g.guard_integer_divisor(node.input(1)?)?;
    g.divide(node.input(0)?, divisor)
}

fn modulo(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, b) = (node.input(0)?, g.guard_integer_divisor(node.input(1)?)?);
    if node.flag("fmod", false)? { g.binary(Binary::Rem, a, b) } else { g.floor_modulo(a, b) }
}

/// `x` to a power of any type. Squares and cubes, which norms and GELU use, are products.
pub(super) fn power(g: &mut Builder, x: Value, exponent: Value) -> Result<Value> {
    let raise = |g: &mut Builder, x: Value| {
        let exponent = g.cast(exponent, g.dtype(x))?;
        g.pow(x, exponent)
    };
    match g.splat(exponent).map(|scalar| to_f64(&scalar)[0]) {
        Some(count @ (1.0 | 2.0 | 3.0)) => {
            let shape = g.common_shape(&[g.shape(x), g.shape(exponent)])?;
            let product = (1..count as usize).try_fold(x, |product, _| g.times(product, x))?;
            g.broadcast(product, &shape)
        }
        _ if g.dtype(exponent).is_float() => in_floats(g, x, raise),
        _ => raise(g, x),
    }
}

fn sign(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (below, above) = (g.less(x, 0)?, g.less(0, x)?);
    // What is neither is zero or NaN, and stays.
    let y = g.select(above, 1, x)?;
    g.select(below, -1, y)
}
