//! The types that an element of a tensor can have.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $bits:literal,)*) => {
        /// An element type. In memory every element takes whole bytes: the narrower types are
        /// unpacked when a file is read, and the signed ones are sign-extended.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum DType {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
            /// Text. Like the next two, it is only for a model's inputs and outputs, and no graph has it.
            #[serde(rename = "string")]
            String,
            /// A tensor: the tensor of rank 1 that has such elements is a sequence.
            #[serde(rename = "sequence")]
            Sequence,
            /// That of the value of an empty optional.
            #[serde(rename = "absent")]
            Absent,
        }

        impl DType {
            /// Every type of number.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name that messages, the IR's text form and JSON use.
            pub const fn name(self) -> &'static str {
                match self {
                    $(DType::$variant => $name,)*
                    DType::String => "string",
                    DType::Sequence => "sequence",
                    DType::Absent => "absent",
                }
            }

            /// How many bits carry the value, or 0 if it is no number.
            pub const fn bits(self) -> usize {
                match self { $(DType::$variant => $bits,)* _ => 0 }
            }
        }
    };
}

dtypes! {
    /// A byte that is 0 or 1.
    Bool "bool" 8,
    /// Signed 2-bit integer.
    I2 "i2" 2,
    /// Signed 4-bit integer.
    I4 "i4" 4,
    /// Signed 8-bit integer.
    I8 "i8" 8,
    /// Signed 16-bit integer.
    I16 "i16" 16,
    /// Signed 32-bit integer.
    I32 "i32" 32,
    /// Signed 64-bit integer.
    I64 "i64" 64,
    /// Unsigned 2-bit integer.
    U2 "u2" 2,
    /// Unsigned 4-bit integer.
    U4 "u4" 4,
    /// Unsigned 8-bit integer.
    U8 "u8" 8,
    /// Unsigned 16-bit integer.
    U16 "u16" 16,
    /// Unsigned 32-bit integer.
    U32 "u32" 32,
    /// Unsigned 64-bit integer.
    U64 "u64" 64,
    /// 4-bit float with neither infinity nor NaN.
    F4E2M1 "f4e2m1" 4,
    /// 6-bit float with neither infinity nor NaN.
    F6E2M3 "f6e2m3" 6,
    /// 6-bit float of wide range, with neither infinity nor NaN.
    F6E3M2 "f6e3m2" 6,
    /// 8-bit float with no infinity.
    F8E4M3Fn "f8e4m3fn" 8,
    /// 8-bit float with no infinity and no negative zero.
    F8E4M3Fnuz "f8e4m3fnuz" 8,
    /// 8-bit float laid out as IEEE 754 would.
    F8E5M2 "f8e5m2" 8,
    /// 8-bit float of wide range, with no infinity and no negative zero.
    F8E5M2Fnuz "f8e5m2fnuz" 8,
    /// A bare 8-bit exponent: a power of two.
    F8E8M0 "f8e8m0" 8,
    /// IEEE 754 half precision.
    F16 "f16" 16,
    /// The upper half of an `f32`.
    BF16 "bf16" 16,
    /// IEEE 754 single precision.
    F32 "f32" 32,
    /// IEEE 754 double precision.
    F64 "f64" 64,
}

impl DType {
    /// How many bytes an element takes in memory.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether kernels can have it. `Bool` counts as a number.
    pub const fn is_number(self) -> bool {
        self.bits() > 0
    }

    /// Whether this is a signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a float of any width.
    pub const fn is_float(self) -> bool {
        self.is_number() && !self.is_integer() && !matches!(self, Self::Bool)
    }

    /// The type in which arithmetic on this one is done. A type that differs from its own is
    /// *storage only*: it can be moved and converted, and nothing else.
    pub const fn arithmetic(self) -> DType {
        match self {
            Self::I2 | Self::I4 => Self::I8,
            Self::U2 | Self::U4 => Self::U8,
            Self::F64 => Self::F64,
            _ if self.is_float() => Self::F32,
            _ => self,
        }
    }

    /// The least and the greatest value of an integer type.
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let count = 1i128 << self.bits();
        if self.is_signed() {
            Some((-count / 2, count / 2 - 1))
        } else if self.is_unsigned() {
            Some((0, count - 1))
        } else {
            None
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that stands for an element type.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The element type that it stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })*
    };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);
