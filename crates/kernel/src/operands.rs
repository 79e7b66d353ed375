//! Lists the values that statements and expressions use.

use crate::{Expression, Statement, Value};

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
