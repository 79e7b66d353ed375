//! Numbers as users have them.

use fastrand::Rng;
use precast_graph::{Value, integer_tensor, tensor_of};
use precast_tensor::{DType, Size, Tensor};

use crate::suite::{Case, random};

/// What rasters and tables hold where they have no data.
pub const MARKERS: [f64; 5] = [1e9, -1e30, -9999.0, 65504.0, f32::MIN as f64];

pub const NON_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// How the elements of a tensor are drawn.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// As [`random`] draws them.
    Small,
    /// Of every magnitude: integers of any length, and floats from about 1e-12 to 1e12.
    Wide,
    /// Floats of every exponent that their type has, and integers at the ends of theirs.
    Extreme,
    /// Close to this number.
    Around(f64),
    /// Quarters, or whole numbers, with many ties and zeros.
    Coarse,
    /// Small, but for a few markers.
    Outliers,
    /// Small, but for a few NaNs and infinities.
    NonFinite,
    /// Positive, as the scales of quantisers are.
    Scales,
}

impl Values {
    pub fn any(rng: &mut Rng) -> Self {
        let offset = [1.0, 290.0, -1e4, 1e6, 16_777_216.0, -1.7e9][rng.usize(..6)];
        use Values::*;
        [Small, Small, Wide, Wide, Extreme, Around(offset), Coarse, Outliers, NonFinite][rng.usize(..9)]
    }

    pub fn input(self, c: &mut Case, dtype: DType, shape: &[Size]) -> Value {
        c.input_from(dtype, shape, move |rng, shape| self.tensor(rng, dtype, shape))
    }

    pub fn constant(self, c: &mut Case, dtype: DType, shape: &[usize]) -> Value {
        let tensor = self.tensor(&mut c.rng, dtype, shape.to_vec());
        c.b.constant(tensor)
    }

    pub fn tensor(self, rng: &mut Rng, dtype: DType, shape: Vec<usize>) -> Tensor {
        let count: usize = shape.iter().product();
        // About two odd elements, so that most results have none among their operands.
        let is_odd = |rng: &mut Rng| rng.usize(..count.max(8)) < 2;
        if matches!(self, Self::Small) {
            return random(rng, dtype, shape);
        }
        if let Some((least, most)) = dtype.integer_range() {
            let integer = |_| match self {
                Self::Wide => i128::from(rng.i64(..) >> (64 - rng.usize(1..=dtype.bits()))),
                Self::Around(centre) => centre as i128 + rng.i128(-99..=99),
                Self::Extreme => {
                    [least + rng.i128(0..2), most - rng.i128(0..2), rng.i128(-1..=1)][rng.usize(..3)]
                }
                Self::Outliers | Self::NonFinite if is_odd(rng) => [least, most][rng.usize(..2)],
                _ => rng.i128(-40..=40),
            };
            return integer_tensor(dtype, shape, (0..count).map(integer));
        }
        let exponents = if dtype == DType::F64 { -1074.0..1025.0 } else { -149.0..129.0 };
        let float = |_| {
            let small = rng.f64() * 2.0 - 1.0;
            match self {
                Self::Wide => small * (rng.f64() * 80.0 - 40.0).exp2(),
                Self::Extreme => {
                    small * (exponents.start + rng.f64() * (exponents.end - exponents.start)).exp2()
                }
                Self::Around(centre) => centre + small,
                Self::Coarse => (small * 12.0).round() / 4.0,
                Self::Outliers if is_odd(rng) => MARKERS[rng.usize(..MARKERS.len())],
                Self::NonFinite if is_odd(rng) => NON_FINITE[rng.usize(..NON_FINITE.len())],
                Self::Scales if rng.u8(..4) == 0 => f64::from(rng.i8(-8..3)).exp2(),
                Self::Scales => (small * if rng.u8(..4) == 0 { 24.0 } else { 3.0 } - 5.0).exp2(),
                _ => small,
            }
        };
        tensor_of(dtype, shape, &(0..count).map(float).collect::<Vec<_>>())
    }
}
