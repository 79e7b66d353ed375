//! Bounds what packing adds where one weight serves many products.
//!
//! Products that read it alike share one packed copy. Other views of it get their own only while
//! there is room, and after that it is read where it lies.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use precast_graph::{Graph, Value};
use precast_tensor::{Size, Symbol, Tensor};

use super::launch::Launch;
use super::packed::Packed;
use super::storage::Memory;
use crate::machine::{MatrixInstruction, TensorCore};
use crate::pattern::{Address, address, for_each_constant};

/// How many times over the elements of any constant may be packed.
const FREE_COPIES: usize = 3;

/// How much all further copies may take.
const FREE_BYTES: usize = 16 << 20;

/// How many of the latest packed weights are remembered: more than a step of a recurrent layer has.
const REMEMBERED: usize = 8;

/// What has been packed for one model.
#[derive(Default)]
pub struct Packing {
    ledger: RefCell<Ledger>,
    is_refused: Cell<bool>,
    latest: RefCell<VecDeque<(Layout, Option<Packed>)>>,
}

#[derive(Default)]
struct Ledger {
    /// The model's own constants, and those in `kept`.
    known: HashSet<Address>,
    kept: HashSet<Contents>,
    /// How many elements have been packed from each constant.
    packed: HashMap<Address, usize>,
    /// How much of [`FREE_BYTES`] is spent.
    spent: usize,
}

/// All that decides the bytes of a product's packed weights.
#[derive(PartialEq)]
pub struct Layout {
    /// The graph, by its address, and the value in it that the weights are a view of.
    pub source: (*const Graph, Value),
    /// The index there, and the matrix, the depth and the column that spell it.
    pub at: Vec<Size>,
    pub symbols: Vec<Symbol>,
    pub runs: usize,
    pub step: MatrixInstruction,
    pub core: Option<TensorCore>,
}

/// Bytes that are compared whole, and hashed by a sample.
#[derive(PartialEq, Eq)]
pub struct Contents(pub Bytes);

impl Hash for Contents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.len().hash(state);
        self.0.chunks(32).step_by(self.0.len() / 4096 + 1).for_each(|piece| state.write(piece));
    }
}

impl Packing {
    /// Nothing yet, for the model that has this graph. What equals one of the `earlier` constants is not kept twice.
    pub fn new(graph: &Graph, earlier: &[Bytes]) -> Self {
        let mut ledger =
            Ledger { kept: earlier.iter().cloned().map(Contents).collect(), ..Ledger::default() };
        for_each_constant(graph, &mut |tensor| ledger.known.extend([address(tensor.bytes())]));
        Self { ledger: ledger.into(), ..Self::default() }
    }

    /// Whether the group that is being scheduled may pack its weights.
    pub fn is_allowed(&self) -> bool {
        !self.is_refused.get()
    }

    /// What `pack` gives, unless it was asked for this layout a short while ago.
    pub fn remembered(&self, layout: Layout, pack: impl FnOnce() -> Option<Packed>) -> Option<Packed> {
        self.is_allowed().then_some(())?;
        let mut latest = self.latest.borrow_mut();
        if let Some((_, packed)) = latest.iter().find(|(other, _)| *other == layout) {
            return packed.clone();
        }
        latest.truncate(REMEMBERED - 1);
        latest.push_front((layout, pack()));
        latest[0].1.clone()
    }

    /// The dispatches that `schedule` gives for a group: with packed weights, if there is room for them.
    /// `weights` are those of its product, with how many elements packing takes from them.
    pub fn within_room(
        &self,
        weights: Option<(&Tensor, usize)>,
        mut schedule: impl FnMut() -> Vec<Launch>,
    ) -> Vec<Launch> {
        // A view that repeats a constant may be too large even to try.
        let is_hopeless = weights.is_some_and(|(tensor, elements)| {
            elements > FREE_COPIES * tensor.len()
                && elements.saturating_mul(tensor.dtype().bytes()) > FREE_BYTES
        });
        let packed = (!is_hopeless).then(&mut schedule);
        let packed =
            packed.filter(|launches| weights.is_none_or(|of| self.ledger.borrow_mut().charge(of, launches)));
        let mut launches = packed.unwrap_or_else(|| {
            self.is_refused.set(true);
            schedule()
        });
        self.is_refused.set(false);
        for memory in launches.iter_mut().flat_map(|launch| &mut launch.bindings) {
            if let Memory::Constant(bytes) = memory {
                self.ledger.borrow_mut().keep(bytes);
            }
        }
        launches
    }
}

impl Ledger {
    /// Counts what `launches` have newly made from so many elements of `tensor`, if there is room for it.
    fn charge(&mut self, (tensor, elements): (&Tensor, usize), launches: &[Launch]) -> bool {
        let is_new = |bytes: &Bytes| {
            !self.known.contains(&address(bytes)) && !self.kept.contains(&Contents(bytes.clone()))
        };
        let new = launches.iter().flat_map(|launch| &launch.bindings).filter_map(|memory| match memory {
            Memory::Constant(bytes) if is_new(bytes) => Some(address(bytes)),
            _ => None,
        });
        let bytes: usize = new.collect::<HashSet<_>>().into_iter().map(|(_, length)| length).sum();
        let packed = self.packed.entry(address(tensor.bytes())).or_default();
        if bytes == 0 {
            true
        } else if *packed + elements <= FREE_COPIES * tensor.len() {
            *packed += elements;
            true
        } else {
            let fits = self.spent + bytes <= FREE_BYTES;
            self.spent += if fits { bytes } else { 0 };
            fits
        }
    }

    /// Replaces `bytes` by equal ones that a schedule has made before, if there are any.
    fn keep(&mut self, bytes: &mut Bytes) {
        if self.known.contains(&address(bytes)) {
            return;
        }
        match self.kept.get(&Contents(bytes.clone())) {
            Some(Contents(earlier)) => *bytes = earlier.clone(),
            None => {
                self.known.insert(address(bytes));
                self.kept.insert(Contents(bytes.clone()));
            }
        }
    }
}
