//! Cases for arithmetic and conversions, against the graph's reference interpreter.

use precast_graph::{self as graph, Map, Node, Op, evaluate, to_f64};
use precast_kernel::{Builder, Compare, Unary, Value, maths};
use precast_tensor::{DType, Tensor};

use crate::case::{Case, Tolerance, floats, integers, sample};

type Function = fn(&mut Builder, &[Value]) -> Value;

const LENGTH: usize = 512;

pub fn cases(lanes: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for (n, &dtype) in DType::ALL.iter().enumerate() {
        for (m, (map, arity, function)) in maps(dtype).into_iter().enumerate() {
            let widths = [lanes].into_iter().chain([1, lanes / 2].get((n + m) % 4).copied());
            cases.extend(widths.map(|lanes| map_case(dtype, map, arity, lanes, function)));
        }
        for (m, &to) in DType::ALL.iter().enumerate().filter(|&(_, &to)| to != dtype) {
            // Everything meets `f32` in whole vectors, and the other pairs take turns.
            let width = match dtype == DType::F32 || to == DType::F32 {
                true => Some(lanes),
                false => [lanes, 1, lanes / 2].get((n + 2 * m) % 13).copied(),
            };
            cases.extend(width.map(|lanes| cast(dtype, to, lanes)));
        }
    }
    let wide = floats(DType::F32, to_f64(&hard_to_round(DType::F32, DType::F16)));
    let singles = wide.words::<f32>();
    let halves = Tensor::vector(singles.iter().map(|&x| half::f16::from_f32(x)).collect());
    let brains = Tensor::vector(singles.iter().map(|&x| half::bf16::from_f32(x)).collect());
    cases.extend([halves, brains].map(|expected| {
        let (to, inputs) = (expected.dtype(), std::slice::from_ref(&wide));
        Case::lanewise(&format!("half_{to}"), lanes, inputs, expected, |b, x| {
            maths::cast(b, x[0], DType::F32, to)
        })
    }));
    cases
}

/// The maps that apply to a type, each with its number of operands.
fn maps(dtype: DType) -> Vec<(Map, usize, Function)> {
    use graph::Binary::*;
    let unary = |op, function: Function| (Map::Unary(op), 1, function);
    let binary = |op, function: Function| (Map::Binary(op), 2, function);
    let compare = |op, function: Function| (Map::Compare(op), 2, function);
    let any = [
        (Map::Select, 2, (|b, x| b.select(x[0], x[1], x[2])) as Function),
        compare(graph::Compare::Equal, |b, x| b.compare(Compare::Equal, x[0], x[1])),
    ];
    let numbers = [
        compare(graph::Compare::Less, |b, x| b.less(x[0], x[1])),
        compare(graph::Compare::LessOrEqual, |b, x| b.less_or_equal(x[0], x[1])),
        unary(graph::Unary::Abs, |b, x| maths::abs(b, x[0])),
        binary(Mul, |b, x| b.mul(x[0], x[1])),
        binary(Div, |b, x| maths::divide(b, x[0], x[1])),
        binary(Rem, |b, x| maths::remainder(b, x[0], x[1])),
        binary(Min, |b, x| maths::minimum(b, x[0], x[1])),
        binary(Max, |b, x| maths::maximum(b, x[0], x[1])),
    ];
    let whole = [
        binary(Pow, |b, x| maths::power(b, x[0], x[1])),
        binary(Shl, |b, x| maths::shift_left(b, x[0], x[1])),
        binary(Shr, |b, x| maths::shift_right(b, x[0], x[1])),
    ];
    let real = [
        unary(graph::Unary::Floor, |b, x| b.unary(Unary::Floor, x[0])),
        unary(graph::Unary::Ceil, |b, x| maths::ceil(b, x[0])),
        unary(graph::Unary::Round, |b, x| b.unary(Unary::Round, x[0])),
        unary(graph::Unary::Sqrt, |b, x| b.unary(Unary::Sqrt, x[0])),
    ];
    let logic = [
        unary(graph::Unary::Not, |b, x| b.unary(Unary::Not, x[0])),
        binary(Or, |b, x| b.or(x[0], x[1])),
        binary(Min, |b, x| maths::minimum(b, x[0], x[1])),
    ];
    match dtype {
        DType::Bool => [&any[..], &logic].concat(),
        _ if dtype.arithmetic() != dtype => Vec::new(),
        _ if dtype.is_float() => [&any[..], &numbers, &real].concat(),
        _ => [&any[..], &numbers, &whole].concat(),
    }
}

fn reference(map: Map, inputs: &[Tensor], dtype: DType) -> Tensor {
    let ty = graph::Type { dtype, shape: vec![inputs[0].len().into()] };
    let node = Node { op: Op::Map(map), inputs: Vec::new(), ty, origin: "".into() };
    evaluate(&node, &inputs.iter().collect::<Vec<_>>()).unwrap()
}

fn map_case(dtype: DType, map: Map, arity: usize, lanes: usize, function: Function) -> Case {
    let condition = (map == Map::Select).then(|| sample(DType::Bool, LENGTH, 9));
    let inputs: Vec<_> =
        condition.into_iter().chain((0..arity as u64).map(|n| sample(dtype, LENGTH, n))).collect();
    let expected = reference(map, &inputs, if matches!(map, Map::Compare(_)) { DType::Bool } else { dtype });
    let name = format!("{map:?}_{dtype}").replace(['(', ')'], "_");
    let picks_either_zero = matches!(map, Map::Binary(graph::Binary::Min | graph::Binary::Max));
    let tolerance = if picks_either_zero { Tolerance::Equal } else { Tolerance::Exact };
    Case::lanewise(&name, lanes, &inputs, expected, function).within(tolerance)
}

fn cast(from: DType, to: DType, lanes: usize) -> Case {
    let inputs = [hard_to_round(from, to)];
    let expected = reference(Map::Cast, &inputs, to);
    Case::lanewise(&format!("cast_{from}_{to}"), lanes, &inputs, expected, |b, x| {
        maths::cast(b, x[0], from, to)
    })
}

/// Every code of a byte-wide float. Otherwise a sample, and the numbers at and around ties.
fn hard_to_round(from: DType, to: DType) -> Tensor {
    if from.is_float() && from.bytes() == 1 {
        let codes: Vec<_> = (0..256).map(|code| (code % (1 << from.bits())) as u8).collect();
        return Tensor::from_bytes(from, vec![256], codes.into()).unwrap();
    }
    let mut random = fastrand::Rng::with_seed(to as u64);
    let sampled = sample(from, LENGTH, 4);
    let mut tie = || {
        let digits = random.choice([1, 2, 3, 4, 5, 9, 12, 25]).unwrap();
        let sign = if random.bool() { 1 } else { -1 };
        (sign * random.i128(1 << (digits - 1)..1 << digits), digits, random.i32(-1..=1), random.i32(..))
    };
    if !from.is_float() {
        let ties = (0..LENGTH)
            .map(|_| tie())
            .map(|(tie, digits, nudge, n)| (tie << n.rem_euclid(65 - digits)) + i128::from(nudge));
        return integers(from, precast_graph::integers(&sampled).into_iter().chain(ties));
    }
    let step = if from == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let ties = (0..7 * LENGTH).map(|_| tie()).map(|(tie, digits, nudge, n)| {
        let exponent = if n % 4 == 0 { n % 131 } else { n % 27 };
        tie as f64 * 2f64.powi(exponent + 1 - digits) * (1.0 + f64::from(nudge) * step)
    });
    floats(from, to_f64(&sampled).into_iter().chain(ties))
}
