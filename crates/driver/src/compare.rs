//! How far a tensor is from the one that it should be.

use precast_graph::{integers, to_f64};
use precast_tensor::{DType, Tensor};

use crate::type_of;

/// The difference between a tensor and its reference.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    /// Their types or shapes differ, as this says.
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
        if found.dtype().is_float() {
            return Self::Relative(relative_distance(&to_f64(found), &to_f64(reference)));
        }
        let steps = integers(found).into_iter().zip(integers(reference)).map(|(a, b)| a.abs_diff(b));
        Self::Steps(steps.max().unwrap_or(0))
    }

    /// Whether this is no more than rounding explains in a tensor of `dtype`, where `tolerance`
    /// is the relative distance allowed to an `f32`.
    pub fn is_within(&self, tolerance: f64, dtype: DType) -> bool {
        match *self {
            Self::Type(_) => false,
            Self::Relative(distance) => distance <= tolerance.max(float_step(dtype)),
            // A quantised value that lay near a tie may round either way. Wider integers count things.
            Self::Steps(steps) => steps <= u128::from(dtype.is_integer() && dtype.bits() <= 16),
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

/// The relative size of one step of a narrow float.
fn float_step(dtype: DType) -> f64 {
    let fraction_bits = match dtype {
        DType::F32 | DType::F64 => return 0.0,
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
    fn only_quantised_integers_may_be_one_step_off() {
        let passes = |a: Tensor, b: Tensor| Difference::between(&a, &b).is_within(1e-4, a.dtype());
        assert!(passes(Tensor::scalar(3u8), Tensor::scalar(4u8)));
        assert!(!passes(Tensor::scalar(3u8), Tensor::scalar(5u8)));
        assert!(!passes(Tensor::scalar(i64::MAX), Tensor::scalar(i64::MAX - 1)));
        assert!(!passes(Tensor::scalar(1f32), Tensor::vector(vec![1f32])));
    }
}
