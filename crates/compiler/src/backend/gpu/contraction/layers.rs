//! Products for a wide GPU, which a model's matrices seldom fill. So the work-items of a workgroup
//! stand in layers that share the depth, and each asks for its next slab before it works on this one.
//!
//! ```text
//! workgroup:  for each slab of the depth
//!                 all work-items move the slab from their registers to shared memory, and fetch the next
//!                 each layer adds its own steps of it to its tiles of sums
//!             the tiles go to shared memory
//!             all work-items add up the layers, and take the sums through the epilogue
//! ```

mod choice;

use precast_kernel::{Array, Builder, Type};
use precast_tensor::Size;

use super::operands::Operands;
use super::sums::{self, Sums};
use crate::backend::gpu::grid::{Item, LANES, Written, each_workgroup, split};
use crate::backend::gpu::slab::{Ahead, Along, Layout};
use crate::backend::gpu::tile::{Corner, Tile};
use crate::codegen::Frame;

/// A workgroup takes `height` rows and `width` columns. Each of its layers covers them with tiles of
/// `rows` by `lanes`, and takes `steps` steps of each slab.
#[derive(Clone, Copy)]
pub struct Layers {
    height: usize,
    width: usize,
    rows: usize,
    lanes: usize,
    layers: usize,
    steps: usize,
}

impl Layers {
    /// How many work-items a layer has across and down.
    fn items(&self) -> [usize; 2] {
        [self.width / self.lanes, self.height / self.rows]
    }

    /// The slabs of the left and the right operand.
    fn slabs(&self, right: Along) -> [Layout; 2] {
        let depth = self.layers * self.steps;
        let right = match right {
            Along::Positions => Layout::dense(depth, self.width),
            Along::Steps => Layout::staggered(depth, self.width, Along::Positions),
        };
        [Layout::staggered(depth, self.height, Along::Steps), right]
    }

    /// The elements of shared memory. The sums take the slabs' place.
    fn shared(&self, right: Along) -> usize {
        let slabs: usize = self.slabs(right).iter().map(Layout::elements).sum();
        slabs.max(self.sums().elements())
    }

    fn sums(&self) -> sums::Layout {
        sums::Layout { layers: self.layers, height: self.height, width: self.width, pitch: self.width }
    }

    pub fn write(self, frame: &mut Frame, operands: &Operands) -> Written {
        let (problem, [across, down]) = (operands.problem, self.items());
        let groups = [
            problem.matrices.clone(),
            problem.rows.ceil_div(self.height),
            problem.columns.ceil_div(self.width),
        ];
        each_workgroup(frame, &groups, [across, down * self.layers], |frame, b, group, item| {
            let corner = [group[0].clone(), &group[1] * self.height, &group[2] * self.width];
            let shared = b.shared(problem.dtype(), self.shared(operands.right_vectors.0));
            let workgroup = Workgroup { shape: self, operands, item, corner, shared };
            workgroup.multiply(frame, b);
            Sums::new(self.sums(), operands, item, &workgroup.corner).conclude(frame, b, shared);
        })
    }
}

struct Workgroup<'a> {
    shape: Layers,
    operands: &'a Operands<'a>,
    item: &'a Item,
    /// Its matrix, its first row and its first column.
    corner: [Size; 3],
    shared: Array,
}

impl Workgroup<'_> {
    /// Leaves each layer's sums in shared memory, one after another and row by row.
    fn multiply(&self, frame: &mut Frame, b: &mut Builder) {
        let Self { shape, operands, item, corner: [matrix, top, edge], shared } = self;
        let (problem, weights, [across, down]) = (operands.problem, operands.bind(frame, b), shape.items());
        let [left, right] = shape.slabs(operands.right_vectors.0);
        let (depth, slabs) = (left.steps, operands.steps.ceil_div(left.steps));
        let [left, right] = [(left, 0), (right, left.elements())]
            .map(|(layout, start)| layout.within(*shared, problem.dtype(), start));
        let next_left = Ahead::new(b, left, item, (Along::Steps, operands.left_width));
        let next_right = Ahead::new(b, right, item, operands.right_vectors);
        let mut fetch = |b: &mut Builder, slab: Size| {
            next_left.fetch(b, |b, step, row| {
                operands.left_or_zero(frame, b, [matrix, &(top + row), &(&slab * depth + step)])
            });
            next_right.fetch(b, |b, step, column| {
                operands.right_or_zero(frame, b, weights, [matrix, &(&slab * depth + step), &(edge + column)])
            });
        };

        let place = split(b, &item.y, &[shape.layers, down].map(Size::from));
        let (layer, y, column) = (&place[0], &place[1], &item.x * LANES);
        let tile = Tile::new(b, shape.rows, Type::vector(problem.dtype(), shape.lanes));
        let has_steps = b.size_less(0, &slabs);
        b.when(has_steps, |b| fetch(b, 0.into()));
        tile.each_slab(b, &slabs, shape.steps, |b, slab| {
            next_left.deliver(b);
            next_right.deliver(b);
            b.barrier();
            // The last slab is fetched twice. Behind a branch, a fetch would be waited for at once.
            if !slabs.is(1) {
                let next = b.index((slab + 1).lesser(&slabs - 1), &slabs);
                fetch(b, next);
            }
            let corners = [(left, y, down), (right, &column, across)].map(|(slab, position, turns)| {
                Corner::interleaved(slab, layer * shape.steps, position.clone(), turns)
            });
            tile.add(b, problem.step, shape.steps, corners);
            b.barrier();
        });

        let parts = shape.lanes / LANES;
        for (n, sums) in tile.vectors(b).into_iter().enumerate() {
            let (row, column) = (y + n / parts * down, &column + n % parts * across * LANES);
            b.store(*shared, shape.sums().offset(layer, &row, &column), sums);
        }
        b.barrier();
    }
}
