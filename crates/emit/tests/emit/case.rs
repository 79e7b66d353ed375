//! A kernel with its inputs and the output that it should give.

use precast_graph::{integer_tensor, tensor_of, to_f64};
use precast_kernel::maths::carrier;
use precast_kernel::{Access, Array, Builder, Kernel, Type, Value};
use precast_tensor::{DType, Size, Tensor};

/// How far an output may be from the expected one. NaN always matches only NaN.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// Not by one bit.
    Exact,
    /// Only in the sign of a zero.
    Equal,
    /// By this many units in the last place. Zeros and infinities must have the right sign.
    Ulps(f64),
    /// By this much, times the expected value where that is above 1.
    Absolute(f64),
}

pub struct Case {
    pub kernel: Kernel,
    pub scalars: Vec<i64>,
    pub inputs: Vec<Tensor>,
    pub expected: Tensor,
    pub tolerance: Tolerance,
    pub faults: bool,
}

impl Case {
    /// Each byte of the output before the kernel runs.
    pub const UNTOUCHED: u8 = 0xa5;

    /// A kernel that `body` writes, given the inputs' arrays and the output's.
    pub fn new(
        name: &str,
        inputs: &[Tensor],
        expected: Tensor,
        body: impl FnOnce(&mut Builder, &[Array], Array),
    ) -> Self {
        let mut b = Builder::new(&[1, 1, 1].map(Size::from));
        let arrays: Vec<_> = inputs.iter().map(|input| b.global(carrier(input.dtype()), false)).collect();
        let output = b.global(carrier(expected.dtype()), true);
        body(&mut b, &arrays, output);
        let (kernel, _) = b.finish(format!("test_{name}"));
        Self {
            kernel,
            scalars: vec![],
            inputs: inputs.to_vec(),
            expected,
            tolerance: Tolerance::Exact,
            faults: false,
        }
    }

    /// A kernel that applies `function` to the inputs, `lanes` elements at a time. The last vector
    /// is partial unless `lanes` divides their length.
    pub fn lanewise(
        name: &str,
        lanes: usize,
        inputs: &[Tensor],
        expected: Tensor,
        function: impl FnOnce(&mut Builder, &[Value]) -> Value,
    ) -> Self {
        let length = expected.len();
        Self::new(&format!("{name}_x{lanes}"), inputs, expected, |b, arrays, output| {
            b.repeat(length.div_ceil(lanes), |b, n| {
                let offset = n * lanes;
                let count =
                    (!length.is_multiple_of(lanes)).then(|| (Size::from(length) - &offset).lesser(lanes));
                let at = |array| Access { array, offset: offset.clone(), count: count.clone() };
                let load = |(input, &array): (&Tensor, _)| {
                    b.load_some(Type::vector(carrier(input.dtype()), lanes), at(array))
                };
                let values: Vec<_> = inputs.iter().zip(arrays).map(load).collect();
                let result = function(b, &values);
                b.store_some(at(output), result);
            });
        })
    }

    pub fn within(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// The first element at which `actual` is too far from `expected`, in words.
    pub fn mismatch(&self, actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
        if actual.bytes() == expected.bytes() {
            return None;
        }
        let (dtype, width) = (expected.dtype(), expected.dtype().bytes());
        let (got, wanted) = (to_f64(actual), to_f64(expected));
        let close = |n: usize| {
            let (got, wanted) = (got[n], wanted[n]);
            let same = actual.bytes()[n * width..][..width] == expected.bytes()[n * width..][..width];
            let near = match tolerance {
                Tolerance::Exact => false,
                Tolerance::Equal => dtype.is_float() && got == wanted,
                Tolerance::Ulps(ulps) => {
                    (got - wanted).abs() <= ulps * ulp(wanted, dtype) && got.signum() == wanted.signum()
                }
                Tolerance::Absolute(limit) => {
                    (got - wanted).abs() <= limit * wanted.abs().clamp(1.0, f64::MAX)
                }
            };
            same || near || got.is_nan() && wanted.is_nan()
        };
        let wrong: Vec<_> = (0..got.len()).filter(|&n| !close(n)).collect();
        let &n = wrong.first()?;
        let inputs: Vec<_> = self.inputs.iter().filter_map(|input| to_f64(input).get(n).copied()).collect();
        let (name, count) = (&self.kernel.name, wrong.len());
        Some(format!("{name}: {count} wrong, first [{n}] of {inputs:?} is {:?}, not {:?}", got[n], wanted[n]))
    }
}

fn ulp(x: f64, dtype: DType) -> f64 {
    let (a, single) = (x.abs(), x.abs() as f32);
    if dtype == DType::F32 { (single.next_up() - single).into() } else { a.next_up() - a }
}

pub fn floats(dtype: DType, values: impl IntoIterator<Item = f64>) -> Tensor {
    let values: Vec<_> = values.into_iter().collect();
    tensor_of(dtype, [values.len()], &values)
}

pub fn integers(dtype: DType, values: impl IntoIterator<Item = i128>) -> Tensor {
    let values: Vec<_> = values.into_iter().collect();
    integer_tensor(dtype, vec![values.len()], values.into_iter())
}

/// The floats at which something is likely to go wrong, with both signs.
pub fn edges(dtype: DType) -> impl Iterator<Item = f64> + Clone {
    let limits = match dtype {
        DType::F64 => [f64::MAX, f64::MIN_POSITIVE, f64::from_bits(1), f64::from_bits(12345)],
        _ => [f32::MAX, f32::MIN_POSITIVE, f32::from_bits(1), f32::from_bits(12345)].map(f64::from),
    };
    [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, f64::INFINITY, f64::NAN]
        .into_iter()
        .chain(limits)
        .flat_map(|x| [x, -x])
}

/// Seeded elements: a third at edges, a third small, and a third from the whole range.
pub fn sample(dtype: DType, length: usize, seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    if let Some((least, greatest)) = dtype.integer_range() {
        let element = |_| match random.u8(..3) {
            0 => random.choice([least, greatest, least + 1, 0, 1, -1]).unwrap(),
            1 => random.i128(-8..70),
            _ => random.i128(least..=greatest) >> random.usize(..dtype.bits()),
        };
        return integers(dtype, (0..length).map(element));
    }
    if dtype == DType::Bool {
        return integers(dtype, (0..length).map(|_| random.bool().into()));
    }
    let edges: Vec<_> = edges(dtype).collect();
    let element = |_| match random.u8(..6) {
        0 | 1 => edges[random.usize(..edges.len())],
        2 => f64::from(random.i32(-40..40)) / 4.0,
        3 => (random.f64() - 0.5) * 2f64.powi(random.i32(-20..20)),
        _ if dtype == DType::F64 && random.bool() => f64::from_bits(random.u64(..)),
        _ => f32::from_bits(random.u32(..)).into(),
    };
    floats(dtype, (0..length).map(element))
}
