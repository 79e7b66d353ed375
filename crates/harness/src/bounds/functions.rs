//! The functions of one float, with the errors that `precast_kernel::maths` states.

use std::iter::zip;

use precast_graph::{Map, Node, Op, Type, Unary, evaluate, tensor_of, to_f64};
use precast_tensor::DType;

use super::interval::{Interval, limits};

/// Those of the kernels, and two for the `f64` library that gives the ends here.
pub const ULPS: f64 = 6.0;

/// Where GELU is least.
const GELU_MINIMUM: f64 = -0.751_791_524_693_564_5;

pub fn unary(function: Unary, x: &[Interval], dtype: DType) -> Vec<Interval> {
    let (first, last) = match function {
        Unary::Sqrt | Unary::Log => (0.0, f64::INFINITY),
        Unary::Log1p => (-1.0, f64::INFINITY),
        Unary::Acosh => (1.0, f64::INFINITY),
        Unary::Asin | Unary::Acos | Unary::Atanh => (-1.0, 1.0),
        _ => (f64::NEG_INFINITY, f64::INFINITY),
    };
    let [epsilon, ..] = limits(dtype);
    let inside = |&x: &Interval| match function {
        // Attention multiplies the argument by log₂ e.
        Unary::Exp => x.widened(2.0 * epsilon, 0.0),
        Unary::Cosh => x.abs(),
        _ => Interval {
            low: x.low.max(first),
            high: x.high.min(last),
            nan: x.nan || x.low < first || x.high > last,
        },
    };
    let x: Vec<Interval> = x.iter().map(inside).collect();
    let at = |end: fn(&Interval) -> f64| in_f64(function, &x.iter().map(end).collect::<Vec<_>>());
    let ends = zip(at(|x| x.low), at(|x| x.high));
    let result = |(&x, (start, end)): (&Interval, _)| match x.has_numbers() {
        true => with_error(function, between(function, x, start, end), dtype).or_nan(x.nan).stored(dtype),
        false => Interval::NAN,
    };
    zip(&x, ends).map(result).collect()
}

fn in_f64(function: Unary, x: &[f64]) -> Vec<f64> {
    let x = tensor_of(DType::F64, [x.len()], x);
    let node =
        Node { op: Op::Map(Map::Unary(function)), inputs: Vec::new(), ty: Type::from(&x), origin: "".into() };
    to_f64(&evaluate(&node, &[&x]).unwrap())
}

/// The true values over `x`, given those at its ends.
fn between(function: Unary, x: Interval, start: f64, end: f64) -> Interval {
    let (ends, width) = (Interval::point(start).hull(Interval::point(end)), x.high - x.low);
    match function {
        // Its formula gives NaN at minus infinity, and its limit is 0.
        Unary::Gelu => {
            let limit = if x.low.is_infinite() && x.low < 0.0 { Interval::point(0.0) } else { ends };
            ends.hull(limit).hull(if x.holds(GELU_MINIMUM) { Interval::point(-0.17) } else { ends })
        }
        _ if x.low == x.high => ends,
        // A curve whose second derivative is at most 1 stays this close to its chord.
        Unary::Sin | Unary::Cos if width < 2.0 => ends.widened(0.0, width * width / 8.0),
        Unary::Sin | Unary::Cos => Interval::new(-1.0, 1.0).or_nan(ends.nan),
        Unary::Tan if width > 1.0 || start > end => Interval::any(DType::F64),
        _ => ends,
    }
}

fn with_error(function: Unary, y: Interval, dtype: DType) -> Interval {
    let (close, is_single) = (y.with_ulps(ULPS, dtype), dtype == DType::F32);
    match function {
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sqrt => y,
        // Attention flushes weights below 2^-125.
        Unary::Exp if is_single && y.low < 2f64.powi(-125) => Interval { low: 0.0, ..close },
        Unary::Exp => Interval { low: close.low.max(0.0), ..close },
        Unary::Sigmoid if is_single => y.widened(0.0, 1.5e-7),
        // The interpreter's formula overflows where the result is subnormal.
        Unary::Sigmoid => close.widened(0.0, f64::MIN_POSITIVE),
        Unary::Gelu => close.widened(0.0, if is_single { 3e-7 } else { 1e-15 }),
        _ => close,
    }
}
