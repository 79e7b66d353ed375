//! The floating-point formats, and rounding to them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    #[inline(always)]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// The bits that a format has for its exponent and its fraction.
#[derive(Clone, Copy)]
pub struct Format {
    pub exponent: u32,
    pub fraction: u32,
}

impl Format {
    fn sign(self, is_negative: bool) -> u64 {
        u64::from(is_negative) << (self.exponent + self.fraction)
    }

    fn infinity(self) -> u64 {
        ((1 << self.exponent) - 1) << self.fraction
    }

    /// The bits of `magnitude * 2^power`.
    pub fn round_scaled(self, is_negative: bool, magnitude: u64, power: i32, rounding: Rounding) -> u64 {
        let Some(top) = magnitude.checked_ilog2() else { return self.sign(is_negative) };
        let least_exponent = 2 - (1 << (self.exponent - 1));
        let exponent = (top as i32 + power).max(least_exponent);
        // The result's last place goes to bit 64, so that the lower half is what is rounded off.
        let shift = 64 + power - (exponent - self.fraction as i32);
        let fixed = if shift < 0 { 1 } else { u128::from(magnitude) << shift };
        let (kept, rest) = ((fixed >> 64) as u64, fixed as u64);
        let is_outward = rounding == if is_negative { Rounding::Down } else { Rounding::Up };
        let (goes_up, may_overflow) = match rounding {
            Rounding::NearestEven => (rest > (1 << 63) - (kept & 1), true),
            Rounding::NearestAway => (rest >= 1 << 63, true),
            _ => (is_outward && rest > 0, is_outward),
        };
        let bits = (((exponent - least_exponent) as u64) << self.fraction) + kept + u64::from(goes_up);
        self.sign(is_negative) | bits.min(self.infinity() - u64::from(!may_overflow))
    }

    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        let (exponent, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        match exponent {
            0x7ff if fraction != 0 => self.sign(true) - 1,
            0x7ff => self.sign(value < 0.0) | self.infinity(),
            _ => {
                let magnitude = u64::from(exponent != 0) << 52 | fraction;
                self.round_scaled(
                    value.is_sign_negative(),
                    magnitude,
                    exponent.max(1) as i32 - 1075,
                    rounding,
                )
            }
        }
    }
}

/// A format of 16 bits. These conversions have no branch that a loop over lanes cannot make a selection of.
pub trait Half {
    /// The value of the lower half of a word.
    fn widen(word: u32) -> f32;
    /// The nearest value's bits.
    fn narrow(value: f32) -> u32;
}

pub struct F16;

impl Half for F16 {
    #[inline(always)]
    fn widen(word: u32) -> f32 {
        let magnitude = word & 0x7fff;
        let bits = match magnitude {
            ..0x400 => (magnitude as i32 as f32 / 16_777_216.0).to_bits(),
            0x400..0x7c00 => (magnitude << 13) + (112 << 23),
            _ => magnitude << 13 | 0xff << 23,
        };
        f32::from_bits(bits | (word & 0x8000) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u32 {
        let bits = value.abs().to_bits();
        let normal = bits.wrapping_sub(112 << 23).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
        // The last place of 0.5 in 32 bits is that of a subnormal in 16.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let magnitude = if bits < 113 << 23 { subnormal } else { normal.min(0x7c00) };
        if value.is_nan() { 0x7fff } else { magnitude | value.to_bits() >> 16 & 0x8000 }
    }
}

pub struct Bf16;

impl Half for Bf16 {
    #[inline(always)]
    fn widen(word: u32) -> f32 {
        f32::from_bits(word << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u32 {
        let bits = value.to_bits();
        if value.is_nan() { 0x7fff } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
    }
}

/// Rounds to odd, after which rounding to 16 bits gives what rounding once would.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let truncated = nearest.to_bits().wrapping_sub((f64::from(nearest).abs() > value.abs()).into());
    f32::from_bits(truncated | u32::from(f64::from(nearest) != value))
}

/// What `.ftz` makes of a value.
#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0_f32.copysign(value) } else { value }
}
