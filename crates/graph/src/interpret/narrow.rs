//! The floats of fewer than 32 bits, decoded and rounded from their parameters alone.

use precast_tensor::DType;

/// What a format does with the codes that are not ordinary numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The greatest exponent means infinity or NaN.
    Ieee,
    /// All ones is NaN.
    AllOnes,
    /// What would be negative zero is NaN.
    NegativeZero,
    /// Every code is a number.
    None,
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    exponent_bits: i32,
    fraction_bits: i32,
    bias: i32,
    specials: Specials,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub(super) fn of(dtype: DType) -> Option<Format> {
        let (exponent_bits, fraction_bits, bias, specials) = match dtype {
            DType::F4E2M1 => (2, 1, 1, Specials::None),
            DType::F6E2M3 => (2, 3, 1, Specials::None),
            DType::F6E3M2 => (3, 2, 3, Specials::None),
            DType::F8E4M3Fn => (4, 3, 7, Specials::AllOnes),
            DType::F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZero),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZero),
            DType::F8E8M0 => (8, 0, 127, Specials::AllOnes),
            DType::F16 => (5, 10, 15, Specials::Ieee),
            DType::BF16 => (8, 7, 127, Specials::Ieee),
            _ => return None,
        };
        Some(Format { exponent_bits, fraction_bits, bias, specials })
    }

    fn sign_bit(self) -> u16 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the greatest finite value.
    fn greatest(self) -> u16 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - 1 - (1 << self.fraction_bits),
            Specials::AllOnes => self.sign_bit() - 2,
            Specials::NegativeZero | Specials::None => self.sign_bit() - 1,
        }
    }

    /// The least exponent field with an implied leading one. A bare exponent has no subnormals.
    fn first_normal(self) -> i32 {
        self.fraction_bits.min(1)
    }

    pub(super) fn decode(self, code: u16) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let value = if self.specials == Specials::Ieee && magnitude == self.greatest() + 1 {
            f64::INFINITY
        } else if magnitude > self.greatest()
            || self.specials == Specials::NegativeZero && code == self.sign_bit()
        {
            f64::NAN
        } else {
            let exponent = (i32::from(magnitude) >> self.fraction_bits).max(self.first_normal());
            let significand = i32::from(magnitude) - ((exponent - 1) << self.fraction_bits);
            f64::from(significand) * power_of_two(exponent - self.bias - self.fraction_bits)
        };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    pub(super) fn encode(self, value: f64) -> u16 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let exponent =
            ((value.abs().to_bits() >> 52) as i32 - 1023 + self.bias).clamp(self.first_normal(), 512);
        let significand = value.abs() / power_of_two(exponent - self.bias - self.fraction_bits);
        // A significand that rounds up to the next power of two carries into the exponent.
        let code = significand.round_ties_even() + f64::from((exponent - 1) << self.fraction_bits);
        match (self.specials, code <= self.greatest().into()) {
            (Specials::NegativeZero, true) if code == 0.0 => 0,
            (_, true) => sign | code as u16,
            (Specials::Ieee, false) if !value.is_nan() => sign | (self.greatest() + 1),
            (Specials::Ieee, false) => sign | (self.greatest() + 1) | 1 << (self.fraction_bits - 1),
            (Specials::NegativeZero, false) => self.sign_bit(),
            (Specials::None, false) if value.is_nan() => self.sign_bit(),
            (Specials::AllOnes | Specials::None, false) => sign | (self.sign_bit() - 1),
        }
    }
}
