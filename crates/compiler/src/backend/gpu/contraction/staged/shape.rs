//! How a workgroup divides its part of a product, and what lies where in its shared memory.

use precast_kernel::collective::SUBGROUP;
use precast_kernel::{Array, Builder};
use precast_tensor::{DType, Size};

use crate::backend::gpu::contraction::operands::Operands;
use crate::backend::gpu::contraction::sums;
use crate::backend::gpu::grid::Item;
use crate::backend::gpu::slab::{Along, Layout, Slab};
use crate::codegen::{PANEL, Packed};
use crate::machine::TensorCore;
use crate::schedule::panels::Panels;

/// The words of a row that a tensor core takes at once.
pub const CORE_WORDS: usize = 8;

/// Columns that are added to a row in shared memory, to keep the quads of a subgroup out of each other's banks.
const GAP: usize = 8;

/// What the right operand is, and what multiplies it.
#[derive(Clone, Copy)]
pub enum Right {
    /// Weights in plain panels of this type, for multiply-adds.
    Panels(DType),
    /// Weights in the order of this tensor core's fragments.
    Fragments(TensorCore),
    /// Any `f32`, such as dequantised weights, which is rounded for this tensor core as it is read.
    Computed(TensorCore),
}

impl Right {
    pub fn core(self) -> Option<TensorCore> {
        match self {
            Self::Panels(_) => None,
            Self::Fragments(core) | Self::Computed(core) => Some(core),
        }
    }

    /// What lies in shared memory for a column and one word of a row.
    pub fn stored(self) -> DType {
        if let Self::Panels(dtype) = self { dtype } else { DType::I32 }
    }
}

/// A workgroup takes `height` rows and `width` columns. Each of its layers covers them with tiles of `rows` by
/// `lanes`, and takes `steps` words of each row of a slab. A tile is a subgroup's if there is a tensor core, and
/// else a work-item's.
#[derive(Clone, Copy)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub rows: usize,
    pub lanes: usize,
    pub layers: usize,
    pub steps: usize,
    /// One slab is multiplied while the others of so many are on their way.
    pub stages: usize,
    /// How many workgroups share the depth, and how many slabs each has.
    pub parts: usize,
    pub slabs: usize,
    pub right: Right,
    /// The type of the sums.
    pub dtype: DType,
}

impl Shape {
    /// How many tiles a layer has across and down.
    pub fn tiles(&self) -> [usize; 2] {
        [self.width / self.lanes, self.height / self.rows]
    }

    /// How many work-items a workgroup has across and down.
    pub fn items(&self) -> [usize; 2] {
        let [across, down] = self.tiles();
        if self.right.core().is_some() {
            [SUBGROUP, across * down * self.layers]
        } else {
            [across, down * self.layers]
        }
    }

    /// The words in a row of a slab.
    pub fn depth(&self) -> usize {
        self.layers * self.steps
    }

    fn buffers(&self) -> usize {
        self.stages.min(self.slabs)
    }

    /// Which buffer has this slab.
    pub fn stage(&self, b: &mut Builder, slab: &Size) -> Size {
        b.index(slab.modulo(self.stages), self.buffers())
    }

    /// The rows of all the buffers.
    fn left(&self) -> Layout {
        Layout::staggered(self.depth(), self.buffers() * self.height, Along::Steps)
    }

    /// The columns in a buffer of the right operand.
    fn right_pitch(&self) -> usize {
        self.width + if matches!(self.right, Right::Computed(_)) { GAP } else { 0 }
    }

    /// The words in that.
    pub fn right_words(&self) -> usize {
        self.depth() * self.right_pitch() * self.right.stored().bytes() / 4
    }

    pub fn sums(&self) -> sums::Layout {
        let Self { layers, height, width, .. } = *self;
        sums::Layout {
            layers,
            height,
            width,
            pitch: width + if self.right.core().is_some() { GAP } else { 0 },
        }
    }

    /// The sums take the place of the slabs.
    pub fn shared_words(&self) -> usize {
        (self.left().elements() + self.buffers() * self.right_words()).max(self.sums().elements())
    }
}

/// What every part of the kernel knows.
pub struct Workgroup<'a> {
    pub shape: Shape,
    pub operands: &'a Operands<'a>,
    pub weights: Option<Panels<'a>>,
    pub item: &'a Item,
    /// Its matrix, its first row and its first column.
    pub corner: &'a [Size; 3],
    /// Its part of the depth.
    pub part: &'a Size,
    pub shared: Array,
}

impl Workgroup<'_> {
    /// The weights and their array, unless the right operand is computed.
    pub fn packed(&self) -> (&Packed, Array) {
        self.operands.packed.zip(self.weights.map(|weights| weights.array())).expect("the weights are packed")
    }

    /// The first word of a row that one of its slabs has.
    pub fn first_word(&self, slab: &Size) -> Size {
        (self.part * self.shape.slabs + slab) * self.shape.depth()
    }

    /// The rows, buffer below buffer.
    pub fn left(&self) -> Slab {
        let dtype = if self.shape.right.core().is_some() { DType::I32 } else { DType::F32 };
        self.shape.left().within(self.shared, dtype, 0)
    }

    /// A right operand that is not in fragments, buffer after buffer along the steps.
    pub fn right(&self) -> Slab {
        let shape = &self.shape;
        let layout = Layout::dense(shape.buffers() * shape.depth(), shape.right_pitch());
        layout.within(self.shared, shape.right.stored(), shape.left().elements())
    }

    /// Where a word of the fragments of one panel is. They lie as they were packed.
    pub fn fragment(&self, stage: &Size, panel: &Size, word: &Size) -> Size {
        let shape = &self.shape;
        stage * shape.right_words() + panel * (shape.depth() * PANEL) + word + shape.left().elements()
    }
}
