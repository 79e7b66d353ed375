//! The element-wise primitives.

use std::iter::zip;

use precast_graph::{Binary, Compare, Map, Unary, tensor_of, to_f64};
use precast_tensor::{DType, Tensor};

use super::interval::{Interval, WHOLE_LIMIT};
use super::{Bounded, functions};

/// Whether, of floats, it leaves a compiler no choice.
pub fn is_defined_to_the_bit(map: Map) -> bool {
    match map {
        Map::Unary(function) => {
            matches!(
                function,
                Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sqrt
            )
        }
        // The sign of a zero, which these show, may depend on the order of a sum or a maximum.
        Map::Binary(Binary::Div | Binary::Pow) => false,
        Map::MulAdd | Map::Quantise => false,
        _ => true,
    }
}

pub fn map(map: Map, operands: &[&Bounded], result: &Tensor) -> Vec<Interval> {
    let (from, to) = (operands[0].dtype(), result.dtype());
    let all: Vec<_> = operands.iter().map(|operand| operand.intervals()).collect();
    let each = |function: &dyn Fn([Interval; 3]) -> Interval| {
        (0..result.len()).map(|at| function([0, 1, 2].map(|n| all[n.min(all.len() - 1)][at]))).collect()
    };
    let mut intervals: Vec<Interval> = match map {
        Map::Unary(Unary::Neg) => each(&|[x, ..]| x.negated().stored(to)),
        Map::Unary(Unary::Abs) => each(&|[x, ..]| x.abs().stored(to)),
        Map::Unary(function) if to.is_float() => functions::unary(function, &all[0], to),
        Map::Binary(function) => each(&|[a, b, _]| binary(function, a, b, to)),
        Map::Compare(function) => each(&|[a, b, _]| compare(function, a, b, from)),
        Map::MulAdd => each(&|[x, y, z]| {
            let product = x.times(y);
            product.with_ulps(1.0, DType::F64).hull(product.stored(to)).plus(z).with_ulps(1.0, to).stored(to)
        }),
        Map::Select => each(&|[condition, then, otherwise]| match condition.is_point() {
            true => [otherwise, then][condition.low as usize],
            false => then.hull(otherwise).stored(to),
        }),
        Map::Cast => cast(&all[0], from, to),
        Map::Quantise => each(&|[x, scale, zero]| quantise(x.over(scale), zero, to, operands[0].is_scaled)),
        Map::Dequantise if from.bytes() < 8 => {
            each(&|[x, scale, zero]| x.plus(zero.negated()).stored(to).times(scale).stored(to))
        }
        _ => vec![Interval::any(to); result.len()],
    };
    if is_defined_to_the_bit(map) || !to.is_float() && !operands[0].is_scaled {
        for (at, value) in to_f64(result).into_iter().enumerate() {
            if all.iter().all(|operand| operand[at].is_point()) {
                intervals[at] = Interval::point(value);
            }
        }
    }
    intervals
}

pub fn binary(function: Binary, a: Interval, b: Interval, dtype: DType) -> Interval {
    let is_float = dtype.is_float();
    let result = match function {
        _ if !is_float && a.magnitude().max(b.magnitude()) >= WHOLE_LIMIT => Interval::any(dtype),
        Binary::Add => a.plus(b),
        Binary::Sub => a.plus(b.negated()),
        Binary::Mul => a.times(b),
        Binary::Min => a.corners(b, f64::min),
        Binary::Max => a.corners(b, f64::max),
        Binary::Div if is_float => a.over(b),
        Binary::Pow if is_float => power(a, b).with_ulps(functions::ULPS, dtype),
        _ => Interval::any(dtype),
    };
    result.stored(dtype)
}

fn power(a: Interval, b: Interval) -> Interval {
    match (a.is_point(), b.is_point()) {
        (true, true) if !a.holds(0.0) || b.low >= 0.0 => {
            let [a, b] = [a, b].map(|x| if x.nan { f64::NAN } else { x.low });
            Interval::point(a.powf(b))
        }
        _ if a.low > 0.0 && !a.nan && !b.nan => a.corners(b, f64::powf),
        _ if b == Interval::point(2.0) => a.abs().times(a.abs()),
        _ => Interval::any(DType::F64),
    }
}

fn compare(function: Compare, a: Interval, b: Interval, dtype: DType) -> Interval {
    let (are_numbers, nan) = (a.has_numbers() && b.has_numbers(), a.nan || b.nan);
    let (may_fail, may_hold) = match function {
        _ if !dtype.is_float() && a.magnitude().min(b.magnitude()) >= WHOLE_LIMIT => (true, true),
        Compare::Equal => (a.low < b.high || b.low < a.high, a.low <= b.high && b.low <= a.high),
        Compare::Less => (a.high >= b.low, a.low < b.high),
        Compare::LessOrEqual => (a.high > b.low, a.low <= b.high),
    };
    Interval::truth(may_fail || nan, may_hold && are_numbers)
}

fn cast(x: &[Interval], from: DType, to: DType) -> Vec<Interval> {
    let at =
        |end: fn(&Interval) -> f64| to_f64(&tensor_of(to, [x.len()], &x.iter().map(end).collect::<Vec<_>>()));
    let result = |(&x, (low, high)): (&Interval, (f64, f64))| match to {
        DType::Bool => Interval::truth(x.holds(0.0), x.nan || x.magnitude() > 0.0),
        _ if !from.is_float() && to.is_integer() => x.stored(to),
        _ if to.is_integer() && x.nan => Interval::new(low.min(0.0), high.max(0.0)),
        _ if low.is_nan() || high.is_nan() => Interval::any(to),
        _ => Interval { low, high, ..x },
    };
    zip(x, zip(at(|x| x.low), at(|x| x.high))).map(result).collect()
}

/// Merging the scales of a quantised layer can move a code by one step.
fn quantise(steps: Interval, zero: Interval, to: DType, is_scaled: bool) -> Interval {
    let (all, steps) = (Interval::any(to), steps.stored(DType::F32));
    let codes = steps.corners(zero, |steps, zero| steps.round_ties_even() + zero);
    let codes = codes.widened(0.0, f64::from(is_scaled));
    let held = codes.corners(codes, |code, _| code.clamp(all.low, all.high));
    Interval { nan: false, ..held.hull(if codes.nan { Interval::point(all.low) } else { held }) }
}
