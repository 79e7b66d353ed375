//! What its readers ask of a value, as a sweep back from the outputs learns it.

use precast_graph::Value;
use precast_tensor::Size;

/// How often a value is read. Each kind asks more than the one before.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Need {
    /// Never.
    #[default]
    None,
    /// By the kernel of `root`, each element once, at the index that `via` is computed at.
    Once { root: Value, via: Value },
    /// By several kernels, or each element several times, through this many views.
    Repeated(usize),
    /// From memory.
    Memory,
}

impl Need {
    /// What two readers need between them.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, need) | (need, Self::None) => need,
            (Self::Memory, _) | (_, Self::Memory) => Self::Memory,
            (Self::Repeated(a), Self::Repeated(b)) => Self::Repeated(a.max(b)),
            (Self::Repeated(views), _) | (_, Self::Repeated(views)) => Self::Repeated(views),
            _ if self == other => self,
            _ => Self::Repeated(0),
        }
    }

    /// The same, of an operand that `reader` reads at another index than its own.
    pub fn moved_by(self, reader: Value) -> Self {
        match self {
            Self::Once { root, .. } => Self::Once { root, via: reader },
            Self::Repeated(views) => Self::Repeated(views + 1),
            other => other,
        }
    }

    /// The same, of an operand each of whose elements is read several times.
    pub fn repeated(self) -> Self {
        Self::Repeated(if let Self::Repeated(views) = self { views + 1 } else { 0 })
    }
}

/// All that the readers of one value ask of it, if it is computed where they read it.
#[derive(Clone, Default)]
pub struct Demand {
    pub need: Need,
    /// How many reductions' loops it would be computed inside.
    pub nesting: usize,
    /// Whether it is behind a row's statistic, and so may be computed for that and again after it.
    pub is_revisited: bool,
    /// The longest of the indices that it is asked for at. Only the length matters.
    pub index: Option<Vec<Size>>,
}

impl Demand {
    /// Notes that it is asked for at `index` too.
    pub fn ask_at(&mut self, index: &[Size]) {
        let length =
            |at: &[Size]| at.iter().map(|coordinate| coordinate.complexity(usize::MAX)).sum::<usize>();
        if self.index.as_ref().is_none_or(|other| length(other) < length(index)) {
            self.index = Some(index.to_vec());
        }
    }
}
