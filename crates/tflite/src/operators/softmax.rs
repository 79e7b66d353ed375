//! Softmax and its logarithm, along the last axis.

use precast_graph::{Binary, Builder, Combine, Map, Rounding, Unary, Value, ensure};
use precast_tensor::{DType, Tensor};

use super::Rule;
use super::tables::interpolate;
use crate::Result;
use crate::coding::Activation;
use crate::fixed_point::{FixedPoint, Multiplier, exp, log, reciprocal};
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] =
    &[("LOG_SOFTMAX", Rule::One(log_softmax)), ("SOFTMAX", Rule::One(softmax))];

fn along_rows(combine: Combine, x: Value, g: &mut Builder) -> Result<Value> {
    g.reduce(combine, x, &[g.rank(x).saturating_sub(1)])
}

/// Each element less the greatest of its row. Codes give `i32`.
fn below_greatest(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let x = if input.is_quantised() { g.cast(input.value, DType::I32)? } else { input.floats()? };
    let greatest = along_rows(Combine::Max, x, g)?;
    g.minus(x, greatest)
}

/// The exponentials of differences between bytes.
struct Exponentials {
    /// Turns a difference into a Q5.
    to_q5: Multiplier,
    /// The least difference that a Q5 holds. The exponential of a lesser one counts as 0.
    least: i32,
    /// Each element's, as a Q0.
    each: Value,
    /// Each row's sum, as a Q12.
    sums: Value,
}

impl Exponentials {
    fn of(differences: Value, scale: f64, g: &mut Builder) -> Result<Self> {
        let to_q5 = Multiplier::unbounded((scale * f64::from(1 << 26)).min(i32::MAX.into()));
        let least = -((31.0 * 2f64.powi(26 - to_q5.shift)) as i32);
        let every = g.constant(Tensor::vector((-255..=0).collect::<Vec<i32>>()));
        let table = exp(g.scaled_product(every, to_q5.fraction, to_q5.shift)?, 5, g)?;
        let is_lost = g.less(every, least)?;
        let (table, index) = (g.select(is_lost, 0, table)?, g.plus(differences, 255)?);
        let each = g.take(table, 0, index)?;
        let sums = along_rows(Combine::Sum, g.shift_down(each, 12)?, g)?;
        Ok(Self { to_q5, least, each, sums })
    }
}

fn softmax(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, beta, differences) =
        (node.input(0)?, node.options.number(0, 0f32)?, below_greatest(node, g)?);
    if !input.is_quantised() {
        let scaled = if beta == 1.0 { differences } else { g.times(differences, beta)? };
        let each = g.unary(Unary::Exp, scaled)?;
        let sums = along_rows(Combine::Sum, each, g)?;
        return g.divide(each, sums);
    }
    let (scale, to) = (input.coding()?.wide_scale() * f64::from(beta), node.coding()?);
    ensure!(scale >= 0.0, "its beta is {beta}, which is not supported on quantised tensors");
    if input.dtype == DType::I16 {
        return to.hold(softmax_of_shorts(differences, scale, g)?, Activation::default(), g);
    }
    let Exponentials { each, sums, .. } = Exponentials::of(differences, scale, g)?;
    let (inverse, zeros) = reciprocal(sums, g)?;
    let shift = g.plus(zeros, to.dtype.bits() as i32 - 12 - 31)?;
    let is_lost = g.less(shift, -31)?;
    let inverse = g.select(is_lost, 0, inverse)?;
    let steps = g.scaled_product(each, inverse, shift)?;
    to.hold(g.plus(steps, to.range().0)?, Activation::default(), g)
}

fn softmax_of_shorts(differences: Value, scale: f64, g: &mut Builder) -> Result<Value> {
    let spread = Multiplier::new(scale / (10.0 / 65535.0))?.apply(differences, g)?;
    let each = interpolate(g.plus(spread, 65535)?, |x| libm::expf(x) * 32768.0, [-10.0, 0.0], g)?;
    let sums = along_rows(Combine::Sum, each, g)?;

    // A sum is `(1 + fraction) * 2^n`, and the fraction is kept in 16 bits.
    let zeros = g.leading_zeros(sums)?;
    let mantissa = g.binary(Binary::Shl, sums, zeros)?;
    let fraction = g.and(mantissa, i32::MAX)?;
    let fraction = g.shift_down(fraction, 15)?;
    let inverse = interpolate(fraction, |x| 1.0 / (1.0 + x) * 32768.0, [0.0, 1.0], g)?;
    g.map(Map::Requantise(Rounding::Once), &[each, inverse, zeros], DType::I32)
}

fn log_softmax(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, differences) = (node.input(0)?, below_greatest(node, g)?);
    if !input.is_quantised() {
        let sums = along_rows(Combine::Sum, g.unary(Unary::Exp, differences)?, g)?;
        let log = g.unary(Unary::Log, sums)?;
        return g.minus(differences, log);
    }
    ensure!(input.dtype == DType::I8, "it is not supported on {} tensors", input.dtype);
    let Exponentials { to_q5, least, sums, .. } =
        Exponentials::of(differences, input.coding()?.wide_scale(), g)?;
    let (log, to) = (log(sums, g)?, node.coding()?);
    let q5 = g.scaled_product(differences, to_q5.fraction, to_q5.shift)?;
    let steps = g.minus(q5, log)?;
    let steps = g.shift_down(steps, 22)?;
    let codes = g.plus(steps, 127)?;

    // A result that a Q5 cannot hold is the least code.
    let from_q5 = Multiplier::new(2f64.powi(31 - to_q5.shift) / f64::from(to_q5.fraction))?;
    let floor = from_q5.apply(g.plus(log, i32::MIN)?, g)?;
    let floor = g.max(floor, least.saturating_sub(1))?;
    let is_held = g.less(floor, differences)?;
    to.hold(g.select(is_held, codes, -128)?, Activation::default(), g)
}
