//! Cases for the functions of floats, against Rust's and libm's own in `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use precast_graph::to_f64;
use precast_kernel::{Builder, Value, maths};
use precast_tensor::{DType, Tensor};

use crate::case::Tolerance::{self, Absolute, Ulps};
use crate::case::{Case, edges, floats, sample};

type Function = fn(&mut Builder, Value) -> Value;
type Reference = fn(f64) -> f64;

/// Each function with its tolerance in `f32` and in `f64`.
const FUNCTIONS: [(&str, Function, Reference, [Tolerance; 2]); 19] = [
    ("exp", maths::exp, f64::exp, [Ulps(2.0), Ulps(1.0)]),
    ("expm1", maths::expm1, f64::exp_m1, [Ulps(2.0); 2]),
    ("log", maths::log, f64::ln, [Ulps(2.0); 2]),
    ("log1p", maths::log1p, f64::ln_1p, [Ulps(2.0); 2]),
    ("sigmoid", maths::sigmoid, sigmoid, [Absolute(1.5e-7), Ulps(4.0)]),
    ("erf", maths::erf, libm::erf, [Ulps(3.0); 2]),
    ("gelu", maths::gelu, gelu, [Absolute(3e-7), Absolute(1e-15)]),
    ("sin", maths::sin, libm::sin, [Ulps(3.0); 2]),
    ("cos", maths::cos, libm::cos, [Ulps(3.0); 2]),
    ("tan", maths::tan, libm::tan, [Ulps(4.0); 2]),
    ("asin", maths::asin, f64::asin, [Ulps(4.0); 2]),
    ("acos", maths::acos, f64::acos, [Ulps(4.0); 2]),
    ("atan", maths::atan, f64::atan, [Ulps(3.0); 2]),
    ("sinh", maths::sinh, f64::sinh, [Ulps(3.0); 2]),
    ("cosh", maths::cosh, f64::cosh, [Ulps(2.0); 2]),
    ("tanh", maths::tanh, f64::tanh, [Ulps(4.0); 2]),
    ("asinh", maths::asinh, libm::asinh, [Ulps(3.0); 2]),
    ("acosh", maths::acosh, acosh, [Ulps(3.0); 2]),
    ("atanh", maths::atanh, libm::atanh, [Ulps(3.0); 2]),
];

fn sigmoid(x: f64) -> f64 {
    x.min(0.0).exp() / (1.0 + (-x.abs()).exp())
}

fn gelu(x: f64) -> f64 {
    x * (0.5 * libm::erfc(-x * FRAC_1_SQRT_2))
}

fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

pub fn cases(lanes: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for (n, dtype) in [DType::F32, DType::F64].into_iter().enumerate() {
        let (arguments, full) = (arguments(dtype), lanes >> n);
        for (m, (name, function, reference, tolerances)) in FUNCTIONS.into_iter().enumerate() {
            let input = floats(dtype, arguments.iter().copied());
            for lanes in [full].into_iter().chain(((m + n) % 2 == 0).then_some(1)) {
                let name = format!("{name}_{dtype}");
                cases.push(unary(&name, lanes, &input, reference, function).within(tolerances[n]));
            }
        }
        cases.extend(powers(dtype, full));
    }
    let steps = (0..8192).map(|n| f64::from(n) * -0.0161).chain([f64::NAN, f64::NEG_INFINITY, -1e30]);
    let flushed = |x: f64| if x < -125.5 { 0.0 } else { x.exp2() };
    cases.push(
        unary("exp2", lanes, &floats(DType::F32, steps), flushed, maths::exp2_nonpositive).within(Ulps(2.0)),
    );
    cases
}

fn unary(
    name: &str,
    lanes: usize,
    input: &Tensor,
    reference: impl Fn(f64) -> f64,
    function: impl FnOnce(&mut Builder, Value) -> Value,
) -> Case {
    let expected = floats(input.dtype(), to_f64(input).into_iter().map(reference));
    Case::lanewise(name, lanes, std::slice::from_ref(input), expected, |b, x| function(b, x[0]))
}

/// The edges, the usual ranges densely, the ends of the exponential, and the hardest angles.
fn arguments(dtype: DType) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut arguments: Vec<_> = edges(dtype).chain(to_f64(&sample(dtype, 2048, 2))).collect();
    for (centre, radius) in
        [(0.0, 1.0), (0.0, 4.0), (0.0, 25.0), (1.0, 1e-3), (96.0, 10.0), (727.0, 20.0), (0.0, 2e6)]
    {
        let around = (0..512).map(|_| centre + radius * (2.0 * random.f64() - 1.0));
        arguments.extend(around.flat_map(|x| [x, -x]));
    }
    arguments.extend((0..1024).map(|n| f64::from(n * n / 8) * FRAC_PI_2));
    arguments.extend([16367173.0 * 2f64.powi(72), 6381956970095103.0 * 2f64.powi(797)]);
    arguments
}

fn powers(dtype: DType, lanes: usize) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(3);
    let case = |name: &str, pairs: Vec<(f64, f64)>| {
        let inputs =
            [floats(dtype, pairs.iter().map(|pair| pair.0)), floats(dtype, pairs.iter().map(|pair| pair.1))];
        let expected = to_f64(&inputs[0]).into_iter().zip(to_f64(&inputs[1])).map(|(x, y)| x.powf(y));
        Case::lanewise(&format!("{name}_{dtype}"), lanes, &inputs, floats(dtype, expected), |b, x| {
            maths::pow(b, x[0], x[1])
        })
    };
    let mut pairs: Vec<_> = edges(dtype).flat_map(|x| edges(dtype).map(move |y| (x, y))).collect();
    let reach = if dtype == DType::F32 { 220.0 } else { 1500.0 };
    for n in 0..4096 {
        let x = ((random.f64() - 0.5) * [1e-3, 1.0, 100.0][n % 3]).exp();
        pairs.push((x, (random.f64() - 0.5) * reach / x.ln()));
    }
    let whole = (-40..=40).flat_map(|x| (0..=24).map(move |y| (f64::from(x), f64::from(y))));
    let exact = whole.filter(|(x, y)| x.powf(*y).abs() < 16777216.0).collect();
    let mut cases = vec![case("pow", pairs).within(Ulps(1.0)), case("pow_exact", exact)];
    for (n, y) in [0.0, 2.0, 3.0, -1.0, 0.5, -0.5].into_iter().enumerate() {
        let by_constant = |b: &mut Builder, x| {
            let y = b.operand(y, b.ty(x));
            maths::pow(b, x, y)
        };
        let input = sample(dtype, 512, 4);
        cases.push(
            unary(&format!("pow_{n}_{dtype}"), lanes, &input, |x| x.powf(y), by_constant).within(Ulps(2.0)),
        );
    }
    cases
}
