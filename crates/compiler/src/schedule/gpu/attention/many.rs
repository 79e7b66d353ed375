//! Attention for a block of queries, as two tiled products with the softmax between them.
//!
//! Work-items across take the queries, a vector each. Those down share a block's keys in the first
//! product, and the length of a value in the second. The scores have a lane for each query, so their
//! maximum and their sum need no work across lanes.

use precast_kernel::{Builder, Type, Value};
use precast_tensor::{DType, Size};

use super::Matrix;
use super::blocking::Blocking;
use crate::frame::Frame;
use crate::index::extended;
use crate::schedule::Launch;
use crate::schedule::attention::{Heads, LEAST_PEAK, weight};
use crate::schedule::gpu::grid::{Clamped, Item, each_workgroup};
use crate::schedule::gpu::slab::{Along, Slab};
use crate::schedule::gpu::team::Team;
use crate::schedule::gpu::tile::{Corner, Tile};
use crate::schedule::product::Product;

pub(super) fn write(heads: &Heads, blocking: Blocking) -> Launch {
    let Blocking { across, down, queries, .. } = blocking;
    let (mut frame, groups) = (heads.frame(), [heads.count(), heads.queries.ceil_div(across * queries)]);
    let written = each_workgroup(&mut frame, &groups, [across, down], |frame, b, group, item| {
        let head = heads.head(b, &group[0]);
        let matrices = Matrix::all(heads, frame, &head.scores, &head.result);
        let first_query = &group[1] * (across * queries);
        // Keys and values take turns in one array.
        let layouts = [blocking.keys, blocking.values];
        let shared = b.shared(DType::F32, blocking.keys.elements().max(blocking.values.elements()));
        let slabs = layouts.map(|layout| layout.within(shared, DType::F32, 0));
        Block { heads, frame, item, matrices, first_query, blocking, slabs }.write(b);
    });
    written.finish(frame, "attention")
}

/// A workgroup's queries.
struct Block<'a, 'f> {
    heads: &'a Heads<'a>,
    frame: &'a mut Frame<'f>,
    item: &'a Item,
    matrices: [Matrix<'a>; 3],
    first_query: Size,
    blocking: Blocking,
    /// Those of the keys and of the values.
    slabs: [Slab; 2],
}

impl Block<'_, '_> {
    fn write(&mut self, b: &mut Builder) {
        let (heads, item, ty) = (self.heads, self.item, Type::vector(DType::F32, self.blocking.queries));
        let (team, queries) = (Team::down(item), self.stage_queries(b));
        let (weights, keys) = (self.blocking.weights().allocate(b, ty.dtype), self.blocking.keys.positions);
        let sums = Tile::new(b, self.blocking.queries, Type::vector(ty.dtype, self.blocking.columns));
        let [peak, total] = [LEAST_PEAK, 0.0].map(|first| {
            let first = b.operand(first, ty);
            b.variable(first)
        });
        b.repeat(heads.keys.ceil_div(keys), |b, block| {
            let first_key = block * keys;
            let (logits, old) = (self.logits(b, queries, &first_key), b.read(peak));
            let own = logits.iter().fold(old, |peak, &logit| b.max(logit, peak));
            let new = team.combine(b, own, |b, x, y| b.max(x, y));
            b.assign(peak, new);

            // All that was summed under the old peak shrinks to the new one.
            let factor = weight(b, old, new);
            b.update(total, |b, total| b.mul(total, factor));
            for (query, &sum) in sums.sums.iter().enumerate() {
                let factor = b.extract(factor, query);
                b.update(sum, |b, sum| b.mul(sum, factor));
            }
            for (n, &logit) in logits.iter().enumerate() {
                let weight = weight(b, logit, new);
                b.update(total, |b, total| b.add(total, weight));
                weights.store(b, &(&item.y * logits.len() + n), &(&item.x * self.blocking.queries), weight);
            }
            self.mix(b, &sums, weights, &first_key);
        });
        let total = b.read(total);
        let total = team.combine(b, total, |b, x, y| b.add(x, y));
        self.conclude(b, sums, total);
    }

    /// Copies the queries, scaled, into shared memory.
    fn stage_queries(&mut self, b: &mut Builder) -> Slab {
        let (slab, [queries, ..]) =
            (self.blocking.scaled(self.heads).allocate(b, DType::F32), &self.matrices);
        slab.fill_once(b, self.item, queries.width, |b, step, query| {
            let elements = queries.load(self.frame, b, &(&self.first_query + query), &step);
            b.mul(elements, self.heads.attention.scale)
        });
        slab
    }

    /// The logits of this work-item's keys of a block, with minus infinity for those past the last.
    fn logits(&mut self, b: &mut Builder, queries: Slab, first_key: &Size) -> Vec<Value> {
        let (heads, item, [slab, _], [_, keys, _]) = (self.heads, self.item, self.slabs, &self.matrices);
        let (steps, rows) = (slab.layout.steps, slab.layout.positions / item.down);
        let scores = Tile::new(b, rows, Type::vector(DType::F32, self.blocking.queries));
        b.repeat(queries.layout.steps / steps, |b, n| {
            b.barrier();
            slab.fill(b, item, (Along::Steps, keys.width), |b, step, key| {
                keys.load(self.frame, b, &(first_key + key), &(&n * steps + step))
            });
            b.barrier();
            let corners = [
                Corner::new(slab, 0, &item.y * rows),
                Corner::new(queries, n * steps, &item.x * self.blocking.queries),
            ];
            scores.add(b, Product::Single, steps, corners);
        });
        let lanes = Clamped::new(
            b,
            heads.queries,
            &(&self.first_query + &item.x * self.blocking.queries),
            self.blocking.queries,
        )
        .lanes;
        let logit = |(n, &score)| {
            let (key, score) =
                (Clamped::new(b, heads.keys, &(first_key + &item.y * rows + n), 1), b.read(score));
            let at = extended(keys.batch, lanes.position(), &key.lanes.first);
            let (logit, _) = self.frame.apply(b, &heads.attention.logits, score, &at, &lanes);
            let logit = b.splat(logit, lanes.width);
            b.select(key.exists, logit, f64::NEG_INFINITY)
        };
        scores.sums.iter().enumerate().map(logit).collect()
    }

    /// Adds the values of a block of keys, by their weights.
    fn mix(&mut self, b: &mut Builder, sums: &Tile, weights: Slab, first_key: &Size) {
        let (item, [_, slab], [.., values]) = (self.item, self.slabs, &self.matrices);
        let steps = slab.layout.steps;
        b.repeat(weights.layout.steps / steps, |b, n| {
            b.barrier();
            slab.fill(b, item, (Along::Positions, values.width), |b, key, first| {
                values.load(self.frame, b, &(first_key + &n * steps + key), &first)
            });
            b.barrier();
            let corners = [
                Corner::new(weights, n * steps, &item.x * self.blocking.queries),
                Corner::new(slab, 0, &item.y * self.blocking.columns),
            ];
            sums.add(b, Product::Single, steps, corners);
        });
    }

    /// Divides by the totals, and takes the results through the epilogue.
    fn conclude(&mut self, b: &mut Builder, sums: Tile, total: Value) {
        let (heads, item, [.., values]) = (self.heads, self.item, &self.matrices);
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
