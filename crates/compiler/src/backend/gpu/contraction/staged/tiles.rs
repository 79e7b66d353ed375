//! A work-item's sums, and how a slab is added to them: by multiply-adds, or with its subgroup on a tensor core.

use precast_kernel::collective::Factors;
use precast_kernel::{Builder, TargetOp, Type, Value};
use precast_tensor::{DType, Size};

use super::shape::{CORE_WORDS, Right, Workgroup};
use crate::backend::gpu::grid::{LANES, split};
use crate::backend::gpu::tile::{Corner, Tile};
use crate::codegen::PANEL;
use crate::machine::TensorCore;

pub struct Tiles<'a> {
    workgroup: &'a Workgroup<'a>,
    /// With a tensor core, each of its vectors is a fragment. They go row after row.
    tile: Tile,
    /// The tile's layer, and its place down and across that.
    place: [Size; 3],
}

impl<'a> Tiles<'a> {
    pub fn new(b: &mut Builder, workgroup: &'a Workgroup<'a>) -> Self {
        let Workgroup { shape, item, .. } = workgroup;
        let [across, down] = shape.tiles();
        let (vectors, lanes, place) = match shape.right.core() {
            Some(TensorCore { shape: [rows, columns, _], .. }) => {
                let place = split(b, &item.y, &[shape.layers, down, across].map(Size::from));
                (shape.rows / rows * (shape.lanes / columns), LANES, place)
            }
            None => {
                let place = split(b, &item.y, &[shape.layers, down].map(Size::from));
                (shape.rows, shape.lanes, [place, vec![item.x.clone()]].concat())
            }
        };
        let tile = Tile::new(b, vectors, Type::vector(shape.dtype, lanes));
        Self { workgroup, tile, place: place.try_into().expect("it has three coordinates") }
    }

    /// Runs `body` for each slab. What a tensor core adds at once counts as one term of a sum.
    pub fn each_slab(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Size)) {
        let shape = self.workgroup.shape;
        let terms = if shape.right.core().is_some() { shape.steps / CORE_WORDS } else { shape.steps };
        self.tile.each_slab(b, &shape.slabs.into(), terms, body);
    }

    /// Adds its layer's steps of the slab in one buffer.
    pub fn add(&self, b: &mut Builder, stage: &Size) {
        let (workgroup, shape, [layer, y, x]) = (self.workgroup, self.workgroup.shape, &self.place);
        if let Some(core) = shape.right.core() {
            return self.add_fragments(b, core, stage);
        }
        let ([across, down], step) = (shape.tiles(), layer * shape.steps);
        let left = Corner::interleaved(workgroup.left(), step.clone(), stage * shape.height + y, down);
        let right = Corner::interleaved(workgroup.right(), stage * shape.depth() + step, x * LANES, across);
        self.tile.add(b, workgroup.operands.problem.step, shape.steps, [left, right]);
    }

    fn add_fragments(&self, b: &mut Builder, core: TensorCore, stage: &Size) {
        let (Workgroup { shape, shared, item, .. }, [layer, y, x]) = (self.workgroup, &self.place);
        let ([row, depth], panels) = (core.left_row(&item.x), shape.lanes / PANEL);
        let top = stage * shape.height + y * shape.rows + row;
        let mut sums: Vec<Value> = self.tile.sums.iter().map(|&sum| b.read(sum)).collect();
        for step in (0..shape.steps).step_by(CORE_WORDS).map(|step| layer * shape.steps + step) {
            let left = |first: usize| {
                let offset =
                    self.workgroup.left().offset(&step + depth.floor_div(core.per_word()), &top + first);
                let words = b.load_matrices(4, (*shared, offset), false);
                if core.factors == Factors::Tf32 { round_to_tf32(b, words) } else { words }
            };
            let lefts: Vec<Value> = (0..shape.rows).step_by(core.shape[0]).map(left).collect();
            // A member's four words of a panel are its parts of two fragments.
            let pair = |panel: usize| {
                let offset =
                    self.workgroup.fragment(stage, &(x * panels + panel), &(&step * PANEL + &item.x * 4));
                let words = b.load(Type::vector(DType::I32, 4), *shared, offset);
                [0, 2].map(|first| b.shuffle(words, words, vec![first, first + 1]))
            };
            let rights: Vec<Value> = match shape.right {
                Right::Computed(_) => {
                    let corner = [stage * shape.depth() + &step, x * shape.lanes];
                    (0..shape.lanes)
                        .step_by(core.shape[1])
                        .map(|first| self.gather(b, core, &corner, first))
                        .collect()
                }
                _ => (0..panels).flat_map(pair).collect(),
            };
            for (sums, &left) in sums.chunks_mut(rights.len()).zip(&lefts) {
                for (sum, &right) in sums.iter_mut().zip(&rights) {
                    *sum = b.multiply(core.factors, *sum, left, right);
                }
            }
        }
        self.tile.sums.iter().zip(sums).for_each(|(&variable, sum)| b.assign(variable, sum));
    }

    /// The fragment of a plain right operand that starts `first` columns after a step and a column.
    fn gather(&self, b: &mut Builder, core: TensorCore, [step, column]: &[Size; 2], first: usize) -> Value {
        let words = [0, 1].map(|element| {
            let [_, across, deep] = core.position(1, &self.workgroup.item.x, element);
            self.workgroup.right().load(b, step + deep, column + across + first, 1)
        });
        b.shuffle(words[0], words[1], vec![0, 1])
    }

    /// Leaves the sums in shared memory.
    pub fn store(&self, b: &mut Builder) {
        let (Workgroup { shape, shared, item, .. }, [layer, y, x]) = (self.workgroup, &self.place);
        let (layout, [across, down]) = (shape.sums(), shape.tiles());
        for (n, sums) in self.tile.vectors(b).into_iter().enumerate() {
            let Some(core @ TensorCore { shape: [rows, columns, _], .. }) = shape.right.core() else {
                let parts = shape.lanes / LANES;
                b.store(
                    *shared,
                    layout.offset(layer, &(y + n / parts * down), &((x + n % parts * across) * LANES)),
                    sums,
                );
                continue;
            };
            let each = shape.lanes / columns;
            let (top, edge) = (y * shape.rows + n / each * rows, x * shape.lanes + n % each * columns);
            for first in [0, 2] {
                let ([row, column], pair) =
                    (core.sum_at(&item.x, first), b.shuffle(sums, sums, vec![first, first + 1]));
                b.store(*shared, layout.offset(layer, &(&top + row), &(&edge + column)), pair);
            }
        }
    }
}

/// A tensor core would cut the last bits off, which errs always towards zero.
pub fn round_to_tf32(b: &mut Builder, words: Value) -> Value {
    let numbers = b.bitcast(words, DType::F32);
    let rounded = b.target_op(TargetOp::RoundTf32, &[numbers]);
    b.bitcast(rounded, DType::I32)
}
