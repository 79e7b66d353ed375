//! Attention for a block of queries, as two tiled products with the softmax between them.
//!
//! Work-items across take the queries, a vector each. Those down share a block's keys in the first
//! product, and the length of a value in the second. The scores have a lane for each query, so their
//! maximum and their sum need no work across lanes.

use precast_kernel::{Builder, Type, Value};
use precast_tensor::{DType, Size};

use super::Matrix;
use super::blocking::Blocking;
use super::feed::Feed;
use crate::backend::gpu::grid::{Clamped, Item, each_workgroup};
use crate::backend::gpu::slab::Slab;
use crate::backend::gpu::team::Team;
use crate::backend::gpu::tile::{Corner, Tile, block_for};
use crate::codegen::summation::Blocks;
use crate::codegen::{Frame, Launch};
use crate::index::extended;
use crate::machine::MatrixInstruction;
use crate::schedule::attention::{Heads, LEAST_PEAK, weight};

/// The kernel for sums of so many `terms`.
pub(super) fn write(heads: &Heads, blocking: Blocking, terms: &Size) -> Launch {
    let Blocking { across, down, queries, .. } = blocking;
    let (mut frame, groups) = (heads.frame(), [heads.count(), heads.queries.ceil_div(across * queries)]);
    let written = each_workgroup(&mut frame, &groups, [across, down], |frame, b, group, item| {
        let head = heads.head(b, &group[0]);
        let [query_rows, keys, values] = Matrix::all(heads, frame, &head.scores, &head.result);
        let first_query = &group[1] * (across * queries);
        // Keys and values take turns in one array.
        let shared = b.shared(DType::F32, blocking.keys.elements().max(blocking.values.elements()));
        let [keys, values] = [(keys, blocking.keys), (values, blocking.values)].map(|(matrix, layout)| {
            Feed::new(frame, b, matrix, layout.within(shared, DType::F32, 0), item, blocking.is_ahead)
        });
        Block { heads, frame, item, queries: query_rows, keys, values, first_query, blocking }
            .write(b, terms);
    });
    written.finish(frame, "attention")
}

/// A workgroup's queries.
struct Block<'a, 'f> {
    heads: &'a Heads<'a>,
    frame: &'a mut Frame<'f>,
    item: &'a Item,
    queries: Matrix<'a>,
    keys: Feed<'a>,
    values: Feed<'a>,
    first_query: Size,
    blocking: Blocking,
}

impl Block<'_, '_> {
    fn write(&mut self, b: &mut Builder, terms: &Size) {
        let (heads, item, ty) = (self.heads, self.item, Type::vector(DType::F32, self.blocking.queries));
        let (team, queries) = (Team::down(item), self.stage_queries(b));
        let (weights, keys) = (self.blocking.weights().allocate(b, ty.dtype), self.blocking.keys.positions);
        let sums = Tile::new(b, self.blocking.queries, Type::vector(ty.dtype, self.blocking.columns));
        let [peak, total] = [LEAST_PEAK, 0.0].map(|first| {
            let first = b.operand(first, ty);
            b.variable(first)
        });
        let mut add = |b: &mut Builder, blocks: &Blocks, block: Size| {
            let (logits, old) = (self.logits(b, queries, &block), b.read(peak));
            let own = logits.iter().fold(old, |peak, &logit| b.max(logit, peak));
            let new = team.combine(b, own, |b, x, y| b.max(x, y));
            b.assign(peak, new);

            // All that was summed under the old peak shrinks to the new one.
            let factor = weight(b, old, new);
            blocks.scale(b, total, factor);
            for (query, &sum) in sums.sums.iter().enumerate() {
                let factor = b.extract(factor, query);
                blocks.scale(b, sum, factor);
            }
            for (n, &logit) in logits.iter().enumerate() {
                let weight = weight(b, logit, new);
                b.update(total, |b, total| b.add(total, weight));
                weights.store(b, &(&item.y * logits.len() + n), &(&item.x * self.blocking.queries), weight);
            }
            self.mix(b, &sums, weights, &block);
        };
        Blocks::sum(b, [&sums.sums[..], &[total]].concat(), (terms, block_for(terms)), |b, blocks| {
            blocks.repeat(b, heads.keys.ceil_div(keys), keys, |b, block| add(b, blocks, block));
        });
        let total = b.read(total);
        let total = team.combine(b, total, |b, x, y| b.add(x, y));
        self.conclude(b, sums, total);
    }

    /// Copies the queries, scaled, into shared memory.
    fn stage_queries(&mut self, b: &mut Builder) -> Slab {
        let (slab, queries) = (self.blocking.scaled(self.heads).allocate(b, DType::F32), &self.queries);
        slab.fill_once(b, self.item, queries.width, |b, step, query| {
            let elements = queries.load(self.frame, b, &(&self.first_query + query), &step);
            b.mul(elements, self.heads.attention.scale)
        });
        slab
    }

    /// The logits of this work-item's keys of a block, with minus infinity for those past the last.
    fn logits(&mut self, b: &mut Builder, queries: Slab, block: &Size) -> Vec<Value> {
        let (heads, item, Feed { slab, matrix: keys, .. }) = (self.heads, self.item, &self.keys);
        let (first_key, own) = (block * slab.layout.positions, &item.x * self.blocking.queries);
        let (steps, rows) = (slab.layout.steps, slab.layout.positions / item.down);
        let scores = Tile::new(b, rows, Type::vector(DType::F32, self.blocking.queries));
        b.repeat(queries.layout.steps / steps, |b, n| {
            self.keys.advance(self.frame, b, block, &n);
            let corners =
                [Corner::new(*slab, 0, &item.y * rows), Corner::new(queries, n * steps, own.clone())];
            scores.add(b, MatrixInstruction::MUL_ADD, steps, corners);
        });
        let lanes = Clamped::new(b, heads.queries, &(&self.first_query + own), self.blocking.queries).lanes;
        let logit = |(n, &score)| {
            let (key, score) =
                (Clamped::new(b, heads.keys, &(&first_key + &item.y * rows + n), 1), b.read(score));
            let at = extended(keys.batch, lanes.position(), &key.lanes.first);
            let (logit, _) = self.frame.apply(b, &heads.attention.logits, score, &at, &lanes);
            let logit = b.splat(logit, lanes.width);
            b.select(key.exists, logit, f64::NEG_INFINITY)
        };
        scores.sums.iter().enumerate().map(logit).collect()
    }

    /// Adds the values of a block of keys, by their weights.
    fn mix(&mut self, b: &mut Builder, sums: &Tile, weights: Slab, block: &Size) {
        let (item, slab) = (self.item, self.values.slab);
        let (steps, slabs) = (slab.layout.steps, weights.layout.steps / slab.layout.steps);
        b.repeat(slabs, |b, n| {
            self.values.advance(self.frame, b, &(block * slabs + &n), &0.into());
            let corners = [
                Corner::new(weights, n * steps, &item.x * self.blocking.queries),
                Corner::new(slab, 0, &item.y * self.blocking.columns),
            ];
            sums.add(b, MatrixInstruction::MUL_ADD, steps, corners);
        });
    }

    /// Divides by the totals, and takes the results through the epilogue.
    fn conclude(&mut self, b: &mut Builder, sums: Tile, total: Value) {
        let (heads, item, values) = (self.heads, self.item, &self.values.matrix);
        let reciprocals = heads.reciprocal(b, total);
        for (query, &sum) in sums.sums.iter().enumerate() {
            let reciprocal = b.extract(reciprocals, query);
            b.update(sum, |b, sum| heads.normalise(b, sum, reciprocal));
        }
        let corner = [&self.first_query + &item.x * self.blocking.queries, &item.y * self.blocking.columns];
        sums.drain(b, corner, [heads.queries, &values.length], |b, mean, query, lanes| {
            self.frame.conclude(
                b,
                heads.epilogue,
                mean,
                &extended(values.batch, query, lanes.position()),
                lanes,
            );
        });
    }
}
