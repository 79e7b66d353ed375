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

/// The words of a row that a tensor core takes at once.
pub const CORE_WORDS: usize = 8;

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
    /// How many slabs the depth has.
    pub slabs: usize,
    pub core: Option<TensorCore>,
    /// The type of the sums.
    pub dtype: DType,
    /// How the weights of one word of a row are stored.
    pub weights: DType,
}

impl Shape {
    /// How many tiles a layer has across and down.
    pub fn tiles(&self) -> [usize; 2] {
        [self.width / self.lanes, self.height / self.rows]
    }

    /// How many work-items a workgroup has across and down.
    pub fn items(&self) -> [usize; 2] {
        let [across, down] = self.tiles();
        if self.core.is_some() {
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

    /// The words in a buffer of weights.
    pub fn right_words(&self) -> usize {
        self.depth() * self.width * self.weights.bytes() / 4
    }

    /// A gap between rows keeps the quads of a subgroup out of each other's banks.
    pub fn sums(&self) -> sums::Layout {
        let Self { layers, height, width, .. } = *self;
        sums::Layout { layers, height, width, pitch: width + if self.core.is_some() { 8 } else { 0 } }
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
    pub packed: &'a Packed,
    pub weights: Array,
    pub item: &'a Item,
    /// Its matrix, its first row and its first column.
    pub corner: &'a [Size; 3],
    pub shared: Array,
}

impl Workgroup<'_> {
    /// The rows, buffer below buffer.
    pub fn left(&self) -> Slab {
        let dtype = if self.shape.core.is_some() { DType::I32 } else { DType::F32 };
        self.shape.left().within(self.shared, dtype, 0)
    }

    /// Plain weights, buffer after buffer along the steps.
    pub fn right(&self) -> Slab {
        let Shape { width, weights, .. } = self.shape;
        let layout = Layout::dense(self.shape.buffers() * self.shape.depth(), width);
        layout.within(self.shared, weights, self.shape.left().elements())
    }

    /// Where a word of the fragments of one panel is. They lie as they were packed.
    pub fn fragment(&self, stage: &Size, panel: &Size, word: &Size) -> Size {
        let shape = &self.shape;
        stage * shape.right_words() + panel * (shape.depth() * PANEL) + word + shape.left().elements()
    }
}
