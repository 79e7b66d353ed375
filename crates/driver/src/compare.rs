//! How far a tensor is from the one that it should be, as a whole and element by element.

use std::iter::zip;

use precast_graph::{integers, to_f64};
use precast_tensor::{DType, Tensor, dense_strides};

use crate::type_of;

/// The difference between a tensor and its reference.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    /// Their types, their shapes or their strings differ, as this says.
    Type(String),
    /// For floats, the relative L2 distance. It is infinite unless NaNs and infinities match.
    Relative(f64),
    /// For integers and bools, the largest difference of one element.
    Steps(u128),
}

impl Difference {
    /// How far `found` is from `reference`.
    pub fn between(found: &Tensor, reference: &Tensor) -> Self {
        if (found.dtype(), found.shape()) != (reference.dtype(), reference.shape()) {
            return Self::Type(format!("{}, and {} was expected", type_of(found), type_of(reference)));
        }
        if let Some((found, reference)) = found.strings().zip(reference.strings()) {
            let other = zip(found, reference).enumerate().find(|(_, (a, b))| a != b);
            let other = other.map(|(n, (a, b))| format!("{a:?} at element {n}, and {b:?} was expected"));
            return other.map_or(Self::Steps(0), Self::Type);
        }
        if !found.dtype().is_number() {
            let [found, reference] = [found, reference].map(|value| value.elements().unwrap_or_default());
            let differences = zip(&found, &reference).map(|(a, b)| Self::between(a, b));
            return differences.max_by(|a, b| a.size().total_cmp(&b.size())).unwrap_or(Self::Steps(0));
        }
        if found.dtype().is_float() {
            return Self::Relative(relative_distance(&to_f64(found), &to_f64(reference)));
        }
        let steps = integers(found).into_iter().zip(integers(reference)).map(|(a, b)| a.abs_diff(b));
        Self::Steps(steps.max().unwrap_or(0))
    }

    /// What orders the differences of the elements of a sequence.
    fn size(&self) -> f64 {
        match *self {
            Self::Type(_) => f64::INFINITY,
            Self::Relative(distance) => distance.min(f64::MAX),
            Self::Steps(steps) => steps as f64,
        }
    }

    /// Whether this is no more than rounding explains in a tensor of `dtype`, where `tolerance`
    /// is the relative distance allowed to an `f32`.
    pub fn is_within(&self, tolerance: f64, dtype: DType) -> bool {
        match *self {
            Self::Type(_) => false,
            Self::Relative(distance) => distance <= tolerance.max(float_step(dtype)),
            Self::Steps(steps) => steps <= u128::from(may_be_codes(dtype)),
        }
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Type(how) => f.write_str(how),
            Self::Relative(0.0) | Self::Steps(0) => f.write_str("equal"),
            Self::Relative(f64::INFINITY) => {
                f.write_str("off without bound: zeros, NaNs or infinities differ")
            }
            Self::Relative(distance) => write!(f, "off by {distance:.1e} (relative L2)"),
            Self::Steps(steps) => write!(f, "off by at most {steps}"),
        }
    }
}

/// The elements of a tensor that are further off than rounding explains.
#[derive(Clone, Debug, PartialEq)]
pub struct WrongElements {
    /// How many there are.
    pub count: usize,
    /// The index of the one that is furthest off, in proportion to its limit.
    pub index: Vec<usize>,
    /// What that one is.
    pub found: f64,
    /// What it should be.
    pub expected: f64,
}

impl std::fmt::Display for WrongElements {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { count, index, found, expected } = self;
        // An `f32` has fewer digits in its own type, but a whole number needs them all.
        let [found, expected] = [*found, *expected].map(|x| match x {
            _ if x.fract() == 0.0 && x.abs() < 1e16 => x.to_string(),
            _ if f64::from(x as f32) == x => format!("{:?}", x as f32),
            _ => format!("{x:?}"),
        });
        write!(f, "element {index:?} is {found} and should be {expected}")?;
        if *count > 1 { write!(f, ", the worst of {count}") } else { Ok(()) }
    }
}

/// How far each element of a tensor may be from a reference.
pub(crate) struct Limits<'a> {
    reference: &'a Tensor,
    values: Vec<f64>,
    allowance: Option<&'a [f64]>,
    relative: f64,
    absolute: f64,
}

impl<'a> Limits<'a> {
    /// Beyond its `allowance`, a float may be off by `tolerance` times the sum of its own size and that of
    /// a smallish element. Unlike a norm, that does not grow with an outlier.
    pub fn new(reference: &'a Tensor, tolerance: f64, allowance: Option<&'a [f64]>) -> Self {
        let (dtype, values) = (reference.dtype(), to_f64(reference));
        let relative = tolerance.max(float_step(dtype));
        let (relative, absolute) = match dtype {
            DType::F64 => (relative, relative * lower_quartile(&values)),
            // Some devices flush subnormal numbers to zero.
            _ if dtype.is_float() => {
                (relative, relative * lower_quartile(&values) + f64::from(f32::MIN_POSITIVE))
            }
            _ => (0.0, f64::from(may_be_codes(dtype))),
        };
        Self { reference, values, allowance, relative, absolute }
    }

    /// Holds integers to their allowances alone.
    pub fn without_the_step_of_codes(self) -> Self {
        if self.reference.dtype().is_float() { self } else { Self { absolute: 0.0, ..self } }
    }

    fn limit(&self, position: usize) -> f64 {
        let size = Some(self.values[position].abs()).filter(|size| size.is_finite()).unwrap_or(0.0);
        self.relative * size + self.absolute + self.allowance.map_or(0.0, |all| all[position])
    }

    /// Whether the element at a row-major position may be `found`.
    pub fn hold(&self, position: usize, found: f64) -> bool {
        gap(found, self.values[position]) <= self.limit(position)
    }

    /// The elements of `found` that are beyond them. A tensor of another type or shape has none to compare.
    pub fn wrong_elements(&self, found: &Tensor) -> Option<WrongElements> {
        let shape = self.reference.shape();
        if (found.dtype(), found.shape()) != (self.reference.dtype(), shape) {
            return None;
        }
        let values = to_f64(found);
        let gaps: Vec<_> = match found.dtype().is_float() {
            true => zip(&values, &self.values).map(|(&a, &b)| gap(a, b)).collect(),
            false => {
                zip(integers(found), integers(self.reference)).map(|(a, b)| a.abs_diff(b) as f64).collect()
            }
        };
        let wrong = || (0..gaps.len()).filter(|&n| gaps[n] > self.limit(n));
        let excess = |n: &usize| (gaps[*n] / self.limit(*n), gaps[*n]);
        let worst = wrong().rev().max_by(|a, b| excess(a).partial_cmp(&excess(b)).expect("no gap is NaN"))?;
        let index =
            zip(shape, dense_strides(shape)).map(|(size, stride)| worst / stride as usize % size).collect();
        Some(WrongElements {
            count: wrong().count(),
            index,
            found: values[worst],
            expected: self.values[worst],
        })
    }
}

/// The distance between two numbers, which is infinite unless NaNs and infinities match.
fn gap(a: f64, b: f64) -> f64 {
    match a == b || (a.is_nan() && b.is_nan()) {
        true => 0.0,
        false if a.is_finite() && b.is_finite() => (a - b).abs(),
        false => f64::INFINITY,
    }
}

/// The size that a quarter of the ordinary values are under. Zeros and what is not finite do not count. Nor do
/// values that a wide gap parts from smaller ones: a mask or a no-data marker may fill most of a tensor.
pub(crate) fn lower_quartile(values: &[f64]) -> f64 {
    let mut sizes: Vec<_> =
        values.iter().map(|x| x.abs()).filter(|&size| size > 0.0 && size.is_finite()).collect();
    // Where nearly all are zero, the rest may be the outliers.
    if sizes.len() < (values.len() / 16).max(2) {
        return 0.0;
    }
    sizes.sort_unstable_by(f64::total_cmp);
    let mut ordinary = &sizes[..];
    loop {
        let quarter = ordinary.len() / 4;
        // A gap far below the quartile must be wider, and have more under it, than chance leaves in a tail.
        let is_gap = |&n: &usize| match ordinary[n] * 4.0 >= ordinary[quarter] {
            true => ordinary[n - 1] * 64.0 <= ordinary[quarter],
            false => ordinary[n - 1] * 1024.0 <= ordinary[n] && n > ordinary.len() / 256,
        };
        match (1..=quarter).rfind(is_gap) {
            Some(gap) => ordinary = &ordinary[..gap],
            None => return ordinary[quarter],
        }
    }
}

/// A quantised value that lay near a tie may round either way. Wider integers count things.
fn may_be_codes(dtype: DType) -> bool {
    dtype.is_integer() && dtype.bits() <= 16
}

/// The relative size of one step of a narrow float.
pub(crate) fn float_step(dtype: DType) -> f64 {
    let fraction_bits = match dtype {
        DType::F32 | DType::F64 | DType::Sequence => return 0.0,
        DType::F16 => 10,
        DType::BF16 => 7,
        DType::F8E4M3Fn | DType::F8E4M3Fnuz => 3,
        _ => 2,
    };
    0.5f64.powi(fraction_bits)
}

fn relative_distance(found: &[f64], reference: &[f64]) -> f64 {
    // Scaled by the largest value, so that the squares of an `f64` tensor cannot overflow.
    let finite = || reference.iter().filter(|value| value.is_finite());
    let scale = finite().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let gap = |(&a, &b): (&f64, &f64)| match a == b || (a.is_nan() && b.is_nan()) {
        true => 0.0,
        false if a.is_finite() && b.is_finite() => (a / scale - b / scale).powi(2),
        false => f64::INFINITY,
    };
    let squared: f64 = found.iter().zip(reference).map(gap).sum();
    if squared == 0.0 {
        0.0
    } else {
        (squared / finite().map(|b| (b / scale).powi(2)).sum::<f64>().abs()).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_matching_nans_and_infinities_are_equal() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert_eq!(relative_distance(&[nan, infinity, 0.0], &[nan, infinity, -0.0]), 0.0);
        assert_eq!(relative_distance(&[nan, 0.0, 3e300], &[nan, 0.0, 2e300]), 0.5);
        for (found, reference) in [(nan, 1.0), (1.0, nan), (-infinity, infinity), (1e-9, 0.0)] {
            assert_eq!(relative_distance(&[found], &[reference]), infinity);
        }
    }

    #[test]
    fn a_marker_that_fills_most_of_a_tensor_widens_no_limit() {
        let ordinary = (1..=8).map(f64::from);
        for marker in [0.0, 1e4, -3e38, f64::INFINITY] {
            assert_eq!(lower_quartile(&ordinary.clone().chain([marker; 90]).collect::<Vec<_>>()), 3.0);
        }
    }

    #[test]
    fn nor_do_large_values_of_many_sizes() {
        let large = (1..=400).map(|n| f64::from(n * n) * 1e5);
        assert_eq!(lower_quartile(&(1..=8).map(f64::from).chain(large).collect::<Vec<_>>()), 3.0);
    }

    #[test]
    fn only_quantised_integers_may_be_one_step_off() {
        let passes = |a: Tensor, b: Tensor| Difference::between(&a, &b).is_within(1e-4, a.dtype());
        assert!(passes(Tensor::scalar(3u8), Tensor::scalar(4u8)));
        assert!(!passes(Tensor::scalar(3u8), Tensor::scalar(5u8)));
        assert!(!passes(Tensor::scalar(i64::MAX), Tensor::scalar(i64::MAX - 1)));
        assert!(!passes(Tensor::scalar(1f32), Tensor::vector(vec![1f32])));
    }
}
