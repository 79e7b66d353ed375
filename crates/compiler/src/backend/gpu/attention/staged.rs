//! Attention for many queries on NVIDIA's GPUs, on tensor cores where the precision allows. Each subgroup keeps
//! the scores, the weights and the sums of its own queries in registers. Layers of subgroups share a block's keys.
//!
//! ```text
//! workgroup:  ask for the queries, and for the first keys and values
//!             for each block of keys
//!                 score them and weigh them, while their values arrive
//!                 add up the values, while the next keys arrive
//!             the sums go to shared memory, where the layers' are merged, and from there through the epilogue
//! ```

mod cores;
mod plain;
mod shape;
mod stage;

use std::f64::consts::LOG2_E;

use precast_kernel::collective::{SUBGROUP, Transfer};
use precast_kernel::{Array, Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::Matrix;
use super::running::{Running, greater};
use crate::backend::gpu::grid::{Clamped, Item, LANES, each_workgroup, split, sweep};
use crate::backend::gpu::team::butterfly;
use crate::backend::gpu::tile::block_for;
use crate::choices::Chooser;
use crate::codegen::summation::Blocks;
use crate::codegen::{Frame, Lanes, Launch, by_ranges};
use crate::index::extended;
use crate::schedule::attention::{Head, Heads};
use shape::{Shape, TILE, Work};
use stage::Stage;

/// The dispatches for `heads`, unless they are too large for a workgroup's registers or its shared memory.
pub fn schedule(heads: &Heads, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let (work, workers) = (Work::new(heads)?, heads.context.machine.workers);
    Some(by_ranges(&(heads.count() * heads.queries.ceil_div(TILE)), &[2 * workers, 8 * workers], |tiles| {
        let usual = if *tiles.end() == usize::MAX { 3 * tiles.start() } else { tiles.end() / 2 };
        write(heads, work.choose(usual, chooser))
    }))
}

fn write(heads: &Heads, shape: Shape) -> Launch {
    let (mut frame, groups) = (heads.frame(), [heads.count(), heads.queries.ceil_div(shape.height())]);
    let written =
        each_workgroup(&mut frame, &groups, [SUBGROUP, shape.subgroups()], |frame, b, group, item| {
            let shared =
                b.shared(maths::carrier(shape.dtype()), shape.shared_bytes() / shape.dtype().bytes());
            let [layer, tile] = &split(b, &item.y, &[shape.layers, shape.down].map(Size::from))[..] else {
                unreachable!("there are two axes")
            };
            let subgroup = Subgroup {
                shape,
                item,
                shared,
                stages: shape.stages(),
                first_query: tile * shape.rows,
                first_key: layer * shape.keys,
            };
            let products: &dyn Products = match shape.core {
                Some(core) => &cores::Cores { subgroup: &subgroup, core },
                None => &plain::Plain::new(b, &subgroup),
            };
            let (head, top) = (&heads.head(b, &group[0]), &group[1] * shape.height());
            Workgroup { heads, head, frame, subgroup: &subgroup, products, share: products.share(), top }
                .write(b);
        });
    written.loading_early().finish(frame, if shape.core.is_some() { "attention_cores" } else { "attention" })
}

/// A subgroup, and where its queries and keys are in the workgroup's stages.
struct Subgroup<'a> {
    shape: Shape,
    item: &'a Item,
    shared: Array,
    /// Those of the queries, the keys and the values.
    stages: [Stage; 3],
    first_query: Size,
    first_key: Size,
}

/// What one member has of its subgroup's queries, keys and columns of a value: each its first, and how far on the others are.
struct Share {
    queries: (Size, Vec<usize>),
    keys: (Size, Vec<usize>),
    columns: (Size, Vec<usize>),
    /// How many columns lie together at each of those.
    lanes: usize,
    /// The bits in which the members differ that have the same queries.
    bits: &'static [usize],
}

/// A way for a subgroup to compute the two products. Scores, weights and sums are listed by a member's queries.
trait Products {
    fn share(&self) -> Share;

    /// The scores of the keys that are in their stage.
    fn scores(&self, b: &mut Builder) -> Vec<Vec<Value>>;

    /// Puts the weights where [`mix`](Self::mix) needs them. A barrier follows.
    fn arrange(&self, b: &mut Builder, weights: &[Vec<Value>]) -> Vec<Value>;

    /// Adds the values that are in their stage, by what `arrange` gave.
    fn mix(&self, b: &mut Builder, arranged: &[Value], sums: &[&[Variable]]);
}

struct Workgroup<'a, 'f> {
    heads: &'a Heads<'a>,
    head: &'a Head,
    frame: &'a mut Frame<'f>,
    subgroup: &'a Subgroup<'a>,
    products: &'a dyn Products,
    share: Share,
    /// Its first query.
    top: Size,
}

impl Workgroup<'_, '_> {
    fn write(&mut self, b: &mut Builder) {
        let (heads, &Subgroup { shape, item, shared, stages, .. }) = (self.heads, self.subgroup);
        let matrices = Matrix::all(heads, self.frame, &self.head.scores, &self.head.result);
        let rounds = heads.keys.ceil_div(shape.block());
        let ask = |frame: &mut Frame, b: &mut Builder, n: usize, round: Size| {
            let exists = b.size_less(&round, &rounds);
            b.when(exists, |b| {
                let top = b.index(round, &rounds) * shape.block();
                stages[n].fill(frame, b, (shared, item), &matrices[n], &top, 1.0);
            });
        };
        let [of_queries, of_scores, of_exponents] = self.factors();
        ask(self.frame, b, 1, 0.into());
        stages[0].fill(self.frame, b, (shared, item), &matrices[0], &self.top, of_queries);
        b.transfer(Transfer::Commit);
        ask(self.frame, b, 2, 0.into());
        arrive(b, 1);

        let (parts, ty) = (self.share.columns.1.len(), Type::vector(DType::F32, self.share.lanes));
        let rows: Vec<_> =
            self.share.queries.1.iter().map(|_| Running::new(b, parts, ty, of_exponents)).collect();
        let mut add = |b: &mut Builder, blocks: &Blocks, round: Size| {
            let scores = self.products.scores(b);
            let logits = self.logits(b, &scores, of_scores, &(&round * shape.block()));
            let weigh = |(row, logits): (&Running, &Vec<Value>)| {
                let own = row.greatest(b, logits);
                let peak = butterfly(b, own, self.share.bits, greater);
                row.weigh(b, blocks, peak, logits)
            };
            let weights: Vec<_> = rows.iter().zip(&logits).map(weigh).collect();
            let arranged = self.products.arrange(b, &weights);
            arrive(b, 0);
            ask(self.frame, b, 1, &round + 1);
            self.products.mix(b, &arranged, &rows.iter().map(|row| &row.sums[..]).collect::<Vec<_>>());
            arrive(b, 0);
            ask(self.frame, b, 2, &round + 1);
        };
        let terms = &rounds * shape.keys;
        let summed = rows.iter().flat_map(Running::summed).filter(|_| shape.core.is_none());
        Blocks::sum(b, summed, (&terms, block_for(&terms)), |b, blocks| {
            blocks.repeat(b, &rounds, shape.keys, |b, round| add(b, blocks, round));
        });
        self.set_aside(b, &rows);
        b.barrier();
        self.conclude(b, of_exponents);
    }

    /// The attention's scale as three factors: of the queries, of the scores, and of `logit - peak` as a power of two.
    /// Queries of 16 bits are copied as they are, and scores that no map reads need not be scaled.
    fn factors(&self) -> [f64; 3] {
        let attention = self.heads.attention;
        match attention.scale {
            scale if self.subgroup.shape.dtype() == DType::F32 => [scale, 1.0, LOG2_E],
            scale if scale > 0.0 && attention.logits.members.len() == 1 => [1.0, 1.0, scale * LOG2_E],
            scale => [1.0, scale, LOG2_E],
        }
    }

    /// The logits for the block that starts at key `first`, with minus infinity for those past the last.
    fn logits(
        &mut self,
        b: &mut Builder,
        scores: &[Vec<Value>],
        factor: f64,
        first: &Size,
    ) -> Vec<Vec<Value>> {
        let (heads, Share { queries, keys, .. }) = (self.heads, &self.share);
        let query = |offset: &usize| {
            let query = &self.top + &self.subgroup.first_query + &queries.0 + *offset;
            b.hoisted(std::slice::from_ref(&query), |b| Clamped::new(b, heads.queries, &query, 1).lanes.first)
        };
        let queries: Vec<Size> = queries.1.iter().map(query).collect();
        let (first, last) = (first + &self.subgroup.first_key, keys.1[keys.1.len() - 1]);
        let logits: Vec<Vec<Variable>> =
            scores.iter().map(|row| row.iter().map(|&score| b.variable(score)).collect()).collect();
        // Only the last block needs to hold its keys within bounds, so in the others a mask's addresses differ by constants.
        let is_whole = b.size_less(&first + self.subgroup.shape.keys - 1, heads.keys);
        b.branch(is_whole, |b, is_whole| {
            let own = if is_whole { b.index(&first + &keys.0, heads.keys - last) } else { &first + &keys.0 };
            for (n, &offset) in keys.1.iter().enumerate() {
                let key = match is_whole {
                    true => Clamped::within(b, heads.keys, &own + offset),
                    false => Clamped::new(b, heads.keys, &(&own + offset), 1),
                };
                for ((query, scores), logits) in queries.iter().zip(scores).zip(&logits) {
                    let score = if factor == 1.0 { scores[n] } else { b.mul(scores[n], factor) };
                    let at = extended(&self.head.scores, query, &key.lanes.first);
                    let (logit, _) = self.frame.apply(b, &heads.attention.logits, score, &at, &key.lanes);
                    let logit = b.select(key.exists, logit, f64::NEG_INFINITY);
                    b.assign(logits[n], logit);
                }
            }
        });
        logits.iter().map(|row| row.iter().map(|&logit| b.read(logit)).collect()).collect()
    }

    /// Where a column of a query's sums is set aside, by the subgroup whose rows these are. Its peak and total follow the last.
    fn aside(&self, row: Size, column: impl Into<Size>) -> Size {
        let shape = self.subgroup.shape;
        (row * shape.sums_pitch() + column.into()) * (4 / shape.dtype().bytes())
    }

    /// Stores what this member has summed, in the place of the stages.
    fn set_aside(&self, b: &mut Builder, rows: &[Running]) {
        let (&Subgroup { shape, item, shared, .. }, Share { queries, keys, columns, bits, .. }) =
            (self.subgroup, &self.share);
        let mut statistics = Vec::new();
        for (running, &offset) in rows.iter().zip(&queries.1) {
            let (row, (peak, total, sums)) = (&item.y * shape.rows + &queries.0 + offset, running.read(b));
            for (sum, &offset) in sums.into_iter().zip(&columns.1) {
                b.store(shared, self.aside(row.clone(), &columns.0 + offset), sum);
            }
            let total = butterfly(b, total, bits, |b, x, y| b.add(x, y));
            statistics.push((self.aside(row, shape.width), maths::join_lanes(b, &[peak, total])));
        }
        let leads = b.size_less(&keys.0, 1);
        b.when(leads, |b| statistics.into_iter().for_each(|(place, pair)| b.store(shared, place, pair)));
    }

    /// Merges the layers' sums, divides them by their totals, and takes them through the epilogue.
    fn conclude(&mut self, b: &mut Builder, factor: f64) {
        let (heads, &Subgroup { shape, item, shared, .. }) = (self.heads, self.subgroup);
        let ((number, items), vectors) = (item.among_all(), heads.width.div_ceil(LANES));
        let (sizes, ty) = ([shape.height(), vectors].map(Size::from), Type::vector(DType::F32, LANES));
        sweep(b, &sizes.iter().product(), (&number, items), 1, |b, number| {
            let at = split(b, &number.first, &sizes);
            let (query, column) = (&self.top + &at[0], &at[1] * LANES);
            let exists = b.size_less(&query, heads.queries);
            b.when(exists, |b| {
                let layer = |layer: usize| {
                    let row = &at[0] + layer * shape.height();
                    let pair =
                        b.load(Type::vector(DType::F32, 2), shared, self.aside(row.clone(), shape.width));
                    (
                        b.extract(pair, 0),
                        b.extract(pair, 1),
                        vec![b.load(ty, shared, self.aside(row, &column))],
                    )
                };
                let layers: Vec<_> = (0..shape.layers).map(layer).collect();
                let (_, total, sums) = match &layers[..] {
                    [only] => only.clone(),
                    _ => {
                        let merged = Running::new(b, 1, ty, factor);
                        merged.merge(b, &Blocks::NONE, &layers);
                        merged.read(b)
                    }
                };
                let reciprocal = heads.reciprocal(b, total);
                let (mean, lanes) = (
                    heads.normalise(b, sums[0], reciprocal),
                    Lanes::clipped(b, &heads.width.into(), column, LANES),
                );
                let at = extended(&self.head.result, b.index(query, heads.queries), lanes.position());
                self.frame.conclude(b, heads.epilogue, mean, &at, &lanes);
            });
        });
    }
}

/// Ends a batch of copies, and waits until the whole workgroup has all but so many `pending` batches.
fn arrive(b: &mut Builder, pending: usize) {
    b.transfer(Transfer::Commit);
    b.transfer(Transfer::Await(pending));
    b.barrier();
}
