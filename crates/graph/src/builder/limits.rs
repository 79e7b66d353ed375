//! The ranges within which the algebra of sizes gives what a model's own arithmetic does.

use precast_tensor::{Atom, DType, Range, Size};

use super::Builder;
use crate::error::Result;

/// A float's limit is left to a check only if axes this long are within it.
const LONG_FOR_FLOATS: i64 = 1 << 21;

/// The same for the numerator of a fraction, so that a run is not refused until an axis itself nears
/// the end of the whole numbers of `f32`. A minute of sound must be resampled by 7/8.
const LONG_FOR_FRACTIONS: i64 = 1 << 23;

/// The same for an `i32`, where nothing else says that it fits.
const LONG_FOR_INTEGERS: i64 = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A number of this type neither wraps nor is rounded.
    Fits(DType),
    /// Nor is a fraction of this type, whose numerator it is.
    Numerator(DType),
    /// Nothing is divided by 0.
    Divisor,
}

/// A size that must lie between two numbers.
#[derive(Clone, PartialEq)]
pub(super) struct Limit {
    pub size: Size,
    least: i64,
    most: i64,
    kind: Kind,
}

impl Limit {
    /// `size` is a value of the integer type `dtype`.
    pub fn of_integer(size: Size, dtype: DType) -> Self {
        let (least, most) = dtype.integer_range().unwrap_or((0, 1));
        Self { size, least: least as i64, most: most.min(i64::MAX.into()) as i64, kind: Kind::Fits(dtype) }
    }

    /// `size`, the numerator of a number that `is_whole` or not, has no more digits than an `f32` or an `f64`.
    pub fn of_float(size: Size, is_whole: bool, dtype: DType) -> Self {
        let kind = if is_whole { Kind::Fits(dtype) } else { Kind::Numerator(dtype) };
        let digits = if dtype == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        Self { size, least: 1 - (1 << digits), most: (1 << digits) - 1, kind }
    }

    /// `size` is positive.
    pub fn of_divisor(size: &Size) -> Self {
        Self { size: size.lesser(1), least: 1, most: 1, kind: Kind::Divisor }
    }

    /// Whether it holds for all values of the symbols.
    pub fn is_proved(&self) -> bool {
        // A bound at an end of the 64-bit range stands for any beyond it.
        let (low, high) = self.size.bounds();
        let is_bounded = self.size.fixed().is_some() || i64::MIN < low && high < i64::MAX;
        is_bounded && self.least <= low && high <= self.most
    }

    /// Whether it holds where every symbol is `length`.
    fn holds_for(&self, length: i64) -> bool {
        let value = self.size.evaluate_with(&|_| Some(length));
        value.is_some_and(|value| (self.least..=self.most).contains(&value))
    }
}

impl Builder {
    /// From now on, where a size is exact only while axes are shorter than some millions, takes them to
    /// be, and has each run check that. Otherwise a kernel computes the size, and all that depends on
    /// it is laid out in the middle of the run, which slows a large model down.
    pub fn presume_modest_sizes(&mut self) {
        self.has_modest_sizes = true;
    }

    /// Whether `limit` may be left to a check. A size that `counts_elements` of a tensor which exists
    /// cannot be meant to wrap.
    pub(super) fn may_presume(&self, limit: &Limit, counts_elements: bool) -> bool {
        let mut is_of_axes = true;
        limit.size.for_each_symbol(&mut |symbol| is_of_axes &= symbol.range == Range::Extent);
        match limit.kind {
            _ if limit.size.fixed().is_some() => false,
            Kind::Divisor | Kind::Fits(DType::I64) => true,
            Kind::Fits(DType::I32) => {
                self.has_modest_sizes || counts_elements || limit.holds_for(LONG_FOR_INTEGERS)
            }
            Kind::Fits(dtype) => {
                dtype.is_float() && self.has_modest_sizes && is_of_axes && limit.holds_for(LONG_FOR_FLOATS)
            }
            Kind::Numerator(_) => self.has_modest_sizes && is_of_axes && limit.holds_for(LONG_FOR_FRACTIONS),
        }
    }

    /// Fails a run in which `limit` does not hold for `size`, which is its own in the model's symbols.
    pub(super) fn require_limit(&mut self, limit: &Limit, size: Size) -> Result<()> {
        let message = match limit.kind {
            Kind::Divisor => "a size is divided by 0".to_owned(),
            Kind::Fits(dtype) | Kind::Numerator(dtype) => format!(
                "a size is computed by way of {{left}}, and {dtype} is exact only as far as {{right}}; \
                 to run on inputs this large, fix their sizes with --shape"
            ),
        };
        // Spelt out, since no proof tells an end of the 64-bit range from what lies beyond it.
        let raised = Size::from(Atom::Max(limit.least.into(), size.clone()));
        self.require_equal(size, Atom::Min(limit.most.into(), raised), &message)
    }
}
