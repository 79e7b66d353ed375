//! Lists the values that statements and expressions use.

use precast_tensor::DType;

use crate::{Expression, Statement, TargetOp, Type, Value};

impl Expression {
    /// The values that this is computed from, in order.
    pub fn operands(&self) -> Vec<Value> {
        match *self {
            Self::Constant(_) | Self::Size(_) | Self::LaneNumbers | Self::Read(_) | Self::Load(_) => vec![],
            Self::Splat(x)
            | Self::Extract(x, _)
            | Self::Unary(_, x)
            | Self::Convert(x)
            | Self::Bitcast(x) => vec![x],
            Self::Shuffle(a, b, _) | Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(a, b, c) | Self::MulAdd(a, b, c) => vec![a, b, c],
            Self::Target(_, ref operands) => operands.clone(),
        }
    }
}

impl Statement {
    /// The values that this uses itself, apart from any blocks in it.
    pub fn operands(&self) -> Vec<Value> {
        match *self {
            Self::Let(_, ref expression) => expression.operands(),
            Self::IndexFrom(_, x)
            | Self::Declare(_, x)
            | Self::Assign(_, x)
            | Self::Store(_, x)
            | Self::If(x, ..) => vec![x],
            Self::Index(..) | Self::Prefetch(..) | Self::Fault | Self::Barrier => vec![],
            Self::Routine(_) | Self::For(..) => vec![],
        }
    }
}

impl TargetOp {
    /// The types of the operands and of the result. Those that work lane by lane have `lanes` lanes.
    pub fn signature(self, lanes: usize) -> (Vec<Type>, Type) {
        use DType::{F32, I8, I32, U16};
        let (word, bytes) = (Type::scalar(I32), Type::vector(I8, 16));
        let (takes, gives): (&[DType], _) = match self {
            Self::DotAcross => return (vec![word, bytes, bytes], word),
            Self::Join => return (vec![word; 4], Type::vector(I32, 4)),
            Self::WidenHalf => (&[U16], F32),
            Self::RoundToInt => (&[F32], I32),
            Self::Scale => (&[F32, F32], F32),
            Self::DotBf16 => (&[F32, I32, I32], F32),
            Self::EvenBytes | Self::OddBytes | Self::SaturateI8 => (&[I32], I32),
            Self::MulQ31 | Self::RoundingShift => (&[I32, I32], I32),
            Self::DotU8I8 | Self::DotU8I8Short | Self::DotI16 | Self::MulAddLow | Self::MulAddHigh => {
                (&[I32, I32, I32], I32)
            }
        };
        (takes.iter().map(|&dtype| Type::vector(dtype, lanes)).collect(), Type::vector(gives, lanes))
    }
}
