//! The types of registers and instructions.

use std::fmt;

use crate::float::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred,
    Bits(u32),
    Unsigned(u32),
    Signed(u32),
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
}

pub const B32: Type = Type::Bits(32);
pub const U32: Type = Type::Unsigned(32);
pub const S32: Type = Type::Signed(32);

impl Type {
    pub fn named(name: &str) -> Option<Self> {
        let bits = || name[1..].parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits));
        Some(match name {
            "pred" => Self::Pred,
            "f16" => Self::F16,
            "f16x2" => Self::F16x2,
            "bf16" => Self::Bf16,
            "bf16x2" => Self::Bf16x2,
            "tf32" => Self::Tf32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ if name.starts_with('b') => Self::Bits(bits()?),
            _ if name.starts_with('u') => Self::Unsigned(bits()?),
            _ if name.starts_with('s') => Self::Signed(bits()?),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::F16 | Self::Bf16 => 16,
            Self::F16x2 | Self::Bf16x2 | Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn is_wide(self) -> bool {
        self.bits() == 64
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Signed(_) | Self::Unsigned(_))
    }

    pub fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Pred | Self::Bits(_))
    }

    /// The format of a float, or of each half of a pair.
    pub fn format(self) -> Format {
        let (exponent, fraction) = match self {
            Self::F16 | Self::F16x2 => (5, 10),
            Self::Bf16 | Self::Bf16x2 => (8, 7),
            Self::Tf32 => (8, 10),
            Self::F32 => (8, 23),
            _ => (11, 52),
        };
        Format { exponent, fraction }
    }

    /// What extends the low bits of a word to 64, with the sign if the type has one.
    #[inline(always)]
    pub fn extender(self) -> impl Fn(u64) -> u64 + Copy + use<> {
        let (mask, sign) = (!0 >> (64 - self.bits()), u64::from(self.is_signed()) << (self.bits() - 1));
        move |bits| (bits & mask ^ sign).wrapping_sub(sign)
    }

    /// Whether an operand of this type can be a register that was declared as `register`. Loads, stores and
    /// conversions take wider ones too.
    pub fn takes(self, register: Self, may_be_wider: bool) -> bool {
        let is_untyped = matches!(self, Self::Bits(_)) || matches!(register, Self::Bits(_));
        let is_alike = self == register || is_untyped || self.is_integer() && register.is_integer();
        is_alike && (register.bits() == self.bits() || may_be_wider && register.bits() > self.bits())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits(bits) => write!(formatter, ".b{bits}"),
            Self::Unsigned(bits) => write!(formatter, ".u{bits}"),
            Self::Signed(bits) => write!(formatter, ".s{bits}"),
            _ => write!(formatter, ".{}", format!("{self:?}").to_lowercase()),
        }
    }
}
