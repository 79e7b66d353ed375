//! Element-wise arithmetic and comparisons.

use std::f64::consts::{FRAC_PI_2, PI};

use precast_graph::{Binary, Builder, Compare, Map, Unary, Value, ensure};
use precast_tensor::DType;

use super::Rule;
use super::tables::look_up;
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::{FixedPoint, Multiplier, inverse_root, reciprocal};
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("ABS", Rule::One(abs)),
    ("ADD", Rule::One(|node, g| add(node, Binary::Add, g))),
    ("ADD_N", Rule::One(add_n)),
    ("ATAN2", Rule::One(|node, g| atan2(node.value(0)?, node.value(1)?, g))),
    ("BITWISE_XOR", Rule::One(|node, g| g.binary(Binary::Xor, node.value(0)?, node.value(1)?))),
    ("CEIL", Rule::One(|node, g| of_floats(node, Unary::Ceil, g))),
    ("COS", Rule::One(|node, g| of_floats(node, Unary::Cos, g))),
    ("DIV", Rule::One(div)),
    ("EQUAL", Rule::One(|node, g| compare(node, Compare::Equal, [0, 1], g))),
    ("EXP", Rule::One(exp)),
    ("FLOOR", Rule::One(|node, g| of_floats(node, Unary::Floor, g))),
    ("FLOOR_DIV", Rule::One(floor_div)),
    ("FLOOR_MOD", Rule::One(floor_mod)),
    ("GREATER", Rule::One(|node, g| compare(node, Compare::Less, [1, 0], g))),
    ("GREATER_EQUAL", Rule::One(|node, g| compare(node, Compare::LessOrEqual, [1, 0], g))),
    ("LESS", Rule::One(|node, g| compare(node, Compare::Less, [0, 1], g))),
    ("LESS_EQUAL", Rule::One(|node, g| compare(node, Compare::LessOrEqual, [0, 1], g))),
    ("LOG", Rule::One(log)),
    ("LOGICAL_AND", Rule::One(|node, g| g.and(node.value(0)?, node.value(1)?))),
    ("LOGICAL_NOT", Rule::One(|node, g| g.not(node.value(0)?))),
    ("LOGICAL_OR", Rule::One(|node, g| g.or(node.value(0)?, node.value(1)?))),
    ("MAXIMUM", Rule::One(|node, g| g.max(node.value(0)?, node.value(1)?))),
    ("MINIMUM", Rule::One(|node, g| g.min(node.value(0)?, node.value(1)?))),
    ("MUL", Rule::One(mul)),
    ("NEG", Rule::One(|node, g| g.unary(Unary::Neg, node.value(0)?))),
    ("NOT_EQUAL", Rule::One(|node, g| compare(node, Compare::Equal, [0, 1], g).and_then(|same| g.not(same)))),
    ("POW", Rule::One(pow)),
    ("RIGHT_SHIFT", Rule::One(right_shift)),
    ("ROUND", Rule::One(|node, g| of_floats(node, Unary::Round, g))),
    ("RSQRT", Rule::One(rsqrt)),
    ("SELECT", Rule::One(select)),
    ("SELECT_V2", Rule::One(|node, g| g.select(node.value(0)?, node.value(1)?, node.value(2)?))),
    ("SIGN", Rule::One(sign)),
    ("SIN", Rule::One(|node, g| of_floats(node, Unary::Sin, g))),
    ("SQRT", Rule::One(sqrt)),
    ("SQUARE", Rule::One(|node, g| g.times(node.input(0)?.plain()?, node.value(0)?))),
    ("SQUARED_DIFFERENCE", Rule::One(squared_difference)),
    ("SUB", Rule::One(|node, g| add(node, Binary::Sub, g))),
];

fn of_floats(node: &Node, function: Unary, g: &mut Builder) -> Result<Value> {
    g.unary(function, node.input(0)?.floats()?)
}

fn exp(node: &Node, g: &mut Builder) -> Result<Value> {
    if node.input(0)?.is_quantised() { look_up(node, libm::expf, g) } else { of_floats(node, Unary::Exp, g) }
}

/// What has no logarithm gets the least code.
fn log(node: &Node, g: &mut Builder) -> Result<Value> {
    if !node.input(0)?.is_quantised() {
        return of_floats(node, Unary::Log, g);
    }
    let to = node.coding()?;
    look_up(node, |x| if x > 0.0 { libm::logf(x) } else { (to.range().0 - to.zero) as f32 * to.scale }, g)
}

/// Codes, of which reading one that stands for a negative number fails the run.
fn radicand(input: &Input, g: &mut Builder) -> Result<Value> {
    let is_natural = g.at_most(input.coding()?.zero, input.value)?;
    g.guard(input.value, is_natural, "it takes the root of a negative number")
}

/// LiteRT rounds a quantised root down.
fn sqrt(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if !input.is_quantised() {
        return of_floats(node, Unary::Sqrt, g);
    }
    let (from, to) = (input.coding()?, node.coding()?);
    from.tabulate(radicand(input, g)?, g, |x, g| {
        let real = g.cast(x, DType::F32).and_then(|x| g.times(x, from.scale))?;
        let steps = g.unary(Unary::Sqrt, real).and_then(|root| g.divide(root, to.scale))?;
        let steps = g.min(steps, 1 << 24).and_then(|steps| g.cast(steps, DType::I32))?;
        to.encode(steps, Activation::default(), g)
    })
}

/// The angle of the point `(x, y)`, as C's function gives it for zeros and infinities too.
pub fn atan2(y: Value, x: Value, g: &mut Builder) -> Result<Value> {
    let (rise, run) = (g.unary(Unary::Abs, y)?, g.unary(Unary::Abs, x)?);
    let (less, more, are_equal) = (g.min(rise, run)?, g.max(rise, run)?, g.equal(rise, run)?);
    let (slope, diagonal) =
        (g.divide(less, more)?, g.cast(less, DType::Bool).and_then(|is_off| g.cast(is_off, g.dtype(x)))?);
    let angle = g.select(are_equal, diagonal, slope).and_then(|slope| g.unary(Unary::Atan, slope))?;
    let (is_steep, steep) = (g.less(run, rise)?, g.minus(FRAC_PI_2, angle)?);
    let angle = g.select(is_steep, steep, angle)?;
    let (is_left, left) = (has_sign_bit(x, g)?, g.minus(PI, angle)?);
    let angle = g.select(is_left, left, angle)?;
    let (is_below, below) = (has_sign_bit(y, g)?, g.unary(Unary::Neg, angle)?);
    g.select(is_below, below, angle)
}

fn has_sign_bit(x: Value, g: &mut Builder) -> Result<Value> {
    let bits = g.bitcast(x, if g.dtype(x) == DType::F64 { DType::I64 } else { DType::I32 })?;
    g.less(bits, 0)
}

fn right_shift(node: &Node, g: &mut Builder) -> Result<Value> {
    let bits = g.clamp(node.value(1)?, 0, node.input(0)?.dtype.bits() - 1)?;
    g.binary(Binary::Shr, node.value(0)?, bits)
}

/// How many bits a byte is shifted up by, so that it can be rescaled and summed without loss.
const HEADROOM: i32 = 20;

/// `input` in steps of `unit / 2^bits`.
fn in_units(input: &Input, unit: f64, bits: i32, g: &mut Builder) -> Result<Value> {
    let centred = input.centred(g)?;
    let raised = g.times(centred, 1 << bits)?;
    Multiplier::new(input.coding()?.wide_scale() / unit)?.apply(raised, g)
}

/// Every input on one scale, and that scale.
fn on_common_scale(node: &Node, bits: i32, g: &mut Builder) -> Result<(Vec<Value>, f64)> {
    let inputs = || node.inputs.iter().flatten();
    let unit =
        2.0 * inputs().try_fold(0.0, |most, input| input.coding().map(|own| own.wide_scale().max(most)))?;
    let values = inputs().map(|input| in_units(input, unit, bits, g)).collect::<Result<_>>()?;
    Ok((values, unit / f64::from(1 << bits)))
}

fn add(node: &Node, function: Binary, g: &mut Builder) -> Result<Value> {
    let (a, b, activation) = (node.input(0)?, node.input(1)?, node.activation(0)?);
    if !a.is_quantised() {
        return activation.apply(g.binary(function, a.value, b.value)?, g);
    }
    let bits = if a.dtype == DType::I16 { 15 } else { HEADROOM };
    let ((terms, scale), to) = (on_common_scale(node, bits, g)?, node.coding()?);
    to.rescale(g.binary(function, terms[0], terms[1])?, scale / to.wide_scale(), activation, g)
}

fn add_n(node: &Node, g: &mut Builder) -> Result<Value> {
    let first = node.input(0)?;
    let total = |terms: Vec<Value>, g: &mut Builder| {
        terms[1..].iter().try_fold(terms[0], |sum, &term| g.plus(sum, term))
    };
    if !first.is_quantised() {
        return total(node.values(), g);
    }
    let from = first.coding()?;
    let term = |input: &Input| {
        ensure!(input.coding()? == from, "its inputs are not quantised alike");
        input.centred(g)
    };
    let terms = node.inputs.iter().flatten().map(term).collect::<Result<_>>()?;
    encode_running_sum(total(terms, g)?, from, node.coding()?, g)
}

/// The codes for a sum of any number of centred bytes. TFLite Micro starts such a sum from the code 0
/// and not from the number 0, which shifts the result unless the zero point is 0 too.
pub fn encode_running_sum(sum: Value, from: Coding, to: Coding, g: &mut Builder) -> Result<Value> {
    ensure!(from.dtype == DType::I8, "it is not supported on {} tensors", from.dtype);
    let (sum, steps) = (g.minus(sum, from.zero)?, 1 << (HEADROOM - 1));
    to.rescale(
        g.times(sum, steps)?,
        from.wide_scale() / f64::from(steps) / to.wide_scale(),
        Activation::default(),
        g,
    )
}

fn squared_difference(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let square = |a: Value, b: Value, g: &mut Builder| g.minus(a, b).and_then(|gap| g.times(gap, gap));
    if !a.is_quantised() {
        return square(a.value, b.value, g);
    }
    let (terms, scale) = on_common_scale(node, if a.dtype == DType::I16 { 0 } else { 7 }, g)?;
    let to = node.coding()?;
    to.rescale(square(terms[0], terms[1], g)?, scale * scale / to.wide_scale(), Activation::default(), g)
}

fn mul(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, b, activation) = (node.input(0)?, node.input(1)?, node.activation(0)?);
    if !a.is_quantised() {
        return activation.apply(g.times(a.value, b.value)?, g);
    }
    multiply_codes([(a.value, a.coding()?), (b.value, b.coding()?)], node.coding()?, activation, g)
}

/// The codes for the product of two quantised values.
pub fn multiply_codes(
    [(a, a_coding), (b, b_coding)]: [(Value, Coding); 2],
    to: Coding,
    activation: Activation,
    g: &mut Builder,
) -> Result<Value> {
    let (a, b) = (a_coding.centre(a, g)?, b_coding.centre(b, g)?);
    to.rescale(g.times(a, b)?, a_coding.wide_scale() * b_coding.wide_scale() / to.wide_scale(), activation, g)
}

fn div(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, b, activation) = (node.input(0)?, node.input(1)?, node.activation(0)?);
    if !a.is_quantised() {
        let divisor = g.guard_integer_divisor(b.value)?;
        return activation.apply(g.divide(a.value, divisor)?, g);
    }
    let to = node.coding()?;
    let ratio = Multiplier::new(a.coding()?.wide_scale() / (b.coding()?.wide_scale() * to.wide_scale()))?;
    let (dividend, divisor) = (a.centred(g)?, b.centred(g)?);
    let divisor = g.guard_divisor(divisor)?;
    let (dividend, divisor) = (g.with_sign_of(divisor, dividend)?, g.unary(Unary::Abs, divisor)?);
    let (inverse, divisor_zeros) = reciprocal(divisor, g)?;
    // The dividend is shifted up until it fills the 32 bits.
    let sign = g.binary(Binary::Shr, dividend, 31)?;
    let magnitude = g.binary(Binary::Xor, dividend, sign)?;
    let zeros = g.leading_zeros(magnitude)?;
    let room = g.minus(zeros, 1)?;
    let raised = g.binary(Binary::Shl, dividend, room)?;
    let (quotient, shift) = (g.product(raised, inverse)?, g.minus(divisor_zeros, room)?);
    let shift = g.plus(shift, ratio.shift - 31)?;
    let (steps, is_lost) = (g.scaled_product(quotient, ratio.fraction, shift)?, g.less(shift, -31)?);
    to.encode(g.select(is_lost, 0, steps)?, activation, g)
}

fn floor_div(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, b) = (node.input(0)?.plain()?, g.guard_divisor(node.value(1)?)?);
    if g.dtype(a).is_float() {
        let (wide_a, wide_b) = (g.cast(a, DType::F64)?, g.cast(b, DType::F64)?);
        let quotient = g.divide(wide_a, wide_b)?;
        let whole = g.unary(Unary::Floor, quotient)?;
        return g.cast(whole, g.dtype(a));
    }
    g.floor_divide(a, b)
}

fn floor_mod(node: &Node, g: &mut Builder) -> Result<Value> {
    let divisor = g.guard_integer_divisor(node.value(1)?)?;
    g.floor_modulo(node.input(0)?.plain()?, divisor)
}

fn pow(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut exponent = node.value(1)?;
    if g.dtype(exponent).is_integer() {
        let is_natural = g.at_most(0, exponent)?;
        exponent = g.guard(exponent, is_natural, "it raises an integer to a negative power")?;
    }
    g.pow(node.input(0)?.plain()?, exponent)
}

fn compare(node: &Node, comparison: Compare, order: [usize; 2], g: &mut Builder) -> Result<Value> {
    let mut operand =
        |input: &Input| if input.is_quantised() { in_units(input, 1.0, 8, g) } else { Ok(input.value) };
    let operands = [operand(node.input(order[0])?)?, operand(node.input(order[1])?)?];
    g.map(Map::Compare(comparison), &operands, DType::Bool)
}

/// Its condition may have just one flag for each index of the first axis.
fn select(node: &Node, g: &mut Builder) -> Result<Value> {
    let (flags, then) = (node.input(0)?, node.input(1)?);
    let is_per_row = flags.rank() == 1 && then.rank() > 1;
    let flags = if is_per_row { g.along(flags.value, 0, then.rank())? } else { flags.value };
    g.select(flags, then.value, node.value(2)?)
}

/// NaN has the sign 0.
fn sign(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?.plain()?;
    let is_positive = g.less(0, x)?;
    let (is_negative, one_or_zero) = (g.less(x, 0)?, g.cast(is_positive, g.dtype(x))?);
    g.select(is_negative, -1, one_or_zero)
}

fn abs(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if !input.is_quantised() {
        return g.unary(Unary::Abs, input.value);
    }
    let (centred, to) = (input.centred(g)?, node.coding()?);
    let ratio = input.coding()?.wide_scale() / to.wide_scale();
    to.rescale(g.unary(Unary::Abs, centred)?, ratio, Activation::default(), g)
}

fn rsqrt(node: &Node, g: &mut Builder) -> Result<Value> {
    /// The fractional bits in which the root is held before it is rescaled.
    const BITS: i32 = 20;
    let input = node.input(0)?;
    if !input.is_quantised() {
        let root = of_floats(node, Unary::Sqrt, g)?;
        return g.divide(1.0, root);
    }
    let (from, to) = (input.coding()?, node.coding()?);
    let ratio = 1.0 / (from.wide_scale().sqrt() * to.wide_scale()) / f64::from(1 << BITS);
    from.tabulate(radicand(input, g)?, g, |x, g| {
        let (fraction, shift) = inverse_root(x, g)?;
        let (one, shift) = (g.scalar(DType::I32, 1)?, g.plus(shift, BITS)?);
        let root = g.scaled_product(one, fraction, shift)?;
        let (codes, is_positive) = (to.rescale(root, ratio, Activation::default(), g)?, g.less(0, x)?);
        g.select(is_positive, codes, to.range().1)
    })
}
