//! A decoded kernel, in which every operand is a row of registers.

use std::ops::Range;

use super::types::Type;
use crate::registers::{Compute, Mask, Registers, Row};

/// The address of a block's first byte of shared memory. No kernel may count on its being 0.
pub const SHARED_START: u64 = 1024;

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter is among the bytes of them all.
    pub parameters: Vec<Range<usize>>,
    pub required_threads: Option<[u32; 3]>,
    pub most_threads: Option<u32>,
    /// The bytes of shared memory that come before the dynamic ones.
    pub static_shared: usize,
    /// The bytes of local memory that each thread has.
    pub local: usize,
    pub rows: usize,
    pub presets: Vec<(Row, Type, Preset)>,
    pub code: Vec<Instruction>,
}

/// The value of a row that no instruction writes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    /// What is so many bytes into the parameters.
    Parameter(usize),
    DynamicSharedStart,
    /// When the launch started, in nanoseconds.
    Time,
    Lane,
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
}

/// A predicate, or its negation.
#[derive(Clone, Copy)]
pub struct Condition {
    pub row: Row,
    pub is_negated: bool,
}

impl Condition {
    /// The lanes in which it holds.
    #[inline(always)]
    pub fn lanes(self, registers: &Registers) -> Mask {
        registers.predicate(self.row) ^ Mask::from(self.is_negated).wrapping_neg()
    }
}

pub struct Instruction {
    pub action: Action,
    pub guard: Option<Condition>,
    pub line: u32,
}

pub enum Action {
    Compute(Compute),
    Memory(Box<Memory>),
    /// What the lanes that a row names, or else all 32, must reach together.
    Collective(Option<Row>, Collective),
    Barrier,
    Branch(usize),
    Exit,
    Trap,
    LaunchDependents,
    WaitForPrerequisites,
}

pub enum Collective {
    Compute(Compute),
    Synchronise,
    LoadMatrices { rows: Vec<Row>, address: Address, is_transposed: bool },
}

pub enum Memory {
    Load(Transfer),
    Store(Transfer),
    /// Writes what `combine` makes of the old value and two operands, and loads the old value.
    Atomic {
        transfer: Transfer,
        operands: [Row; 2],
        combine: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>,
    },
    Fence,
    /// Starts to copy `bytes` into shared memory, of which the first `taken` are read and the rest are zeros.
    Copy {
        to: Address,
        from: Address,
        bytes: usize,
        taken: Row,
    },
    CommitCopies,
    /// Waits until at most so many groups of copies are unfinished.
    WaitForCopies(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// The generic address of the space's address 0.
    pub fn window(self) -> u64 {
        match self {
            Self::Shared => 1 << 40,
            Self::Local => 2 << 40,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Row,
    pub is_wide: bool,
    pub offset: i64,
}

/// How an access takes part in the memory consistency model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Semantics {
    Weak,
    /// `ld.global.nc`, of memory that nothing writes while the kernel runs.
    NonCoherent,
    Strong {
        acquires: bool,
        releases: bool,
    },
}

/// A load or a store of a scalar or a vector.
pub struct Transfer {
    pub address: Address,
    pub element: Type,
    /// The register of each element, and whether it has 64 bits.
    pub rows: Vec<(Row, bool)>,
    pub semantics: Semantics,
}
