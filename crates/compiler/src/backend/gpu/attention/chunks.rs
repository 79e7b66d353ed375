//! Attention for one query on a GPU whose subgroups exchange values, as in decoding. Work-items across share the
//! length of a key and of a value. Those down each run a softmax over keys of their own, so the loop has no barrier.
//!
//! A long cache is cut into chunks, for all the units to share. Each leaves what it has come to, and a second kernel joins those.

use std::f64::consts::LOG2_E;

use precast_graph as graph;
use precast_kernel::collective::SUBGROUP;
use precast_kernel::{Builder, Cache, Type, Value, maths};
use precast_tensor::{DType, Size};

use super::running::{Partial, Running, greater};
use super::{FEW_QUERIES, Matrix};
use crate::backend::gpu::grid::{Clamped, Item, LANES, PREFETCHED_BYTES, each_in_turn, each_workgroup};
use crate::backend::gpu::team::Team;
use crate::choices::Chooser;
use crate::codegen::summation::{Blocks, PRODUCT_BLOCK};
use crate::codegen::{Frame, Launch, Memory, Temporaries};
use crate::index::extended;
use crate::schedule::attention::{Head, Heads};

const VECTOR: Type = Type::vector(DType::F32, LANES);

/// The vectors of keys that a work-item has on their way at once, and as many of values.
const IN_FLIGHT: usize = 8;

/// The dispatches for up to [`FEW_QUERIES`] queries of each head.
pub(super) fn schedule(heads: &Heads, temporaries: Temporaries, chooser: &mut Chooser) -> Vec<Launch> {
    let (machine, vectors) = (heads.context.machine, heads.depth.max(heads.width).div_ceil(LANES));
    let across = vectors.next_power_of_two().min(SUBGROUP);
    let (down, each) =
        (machine.workgroup_items / across, IN_FLIGHT / vectors.div_ceil(across).next_power_of_two());
    // A second launch takes as long as a few rounds do.
    let (rounds, alone) = (heads.keys.ceil_div(down * each), chooser.pick("alone", 4, [1, 2, 8, 16]));
    let most = Size::from(2 * machine.workers).ceil_div(heads.count().greater(1));
    let chunks = (Size::from(alone).less_than(&rounds) * rounds.lesser(&most)).greater(1);
    let shape = Shape { heads, across, down, each, rounds, chunks };

    let partials = (!shape.chunks.is(1)).then(|| {
        let sizes =
            vec![heads.count(), heads.queries.lesser(FEW_QUERIES), most.clone(), shape.pitch().into()];
        Partials { memory: temporaries(&graph::Type { dtype: DType::F32, shape: sizes }).memory, most }
    });
    let join =
        partials.as_ref().map(|partials| shape.join(partials).when(&Size::from(1).less_than(&shape.chunks)));
    [shape.attend(partials.as_ref())].into_iter().chain(join).collect()
}

struct Shape<'a> {
    heads: &'a Heads<'a>,
    across: usize,
    down: usize,
    /// How many keys a work-item takes in a round, and how many rounds all the keys make.
    each: usize,
    rounds: Size,
    chunks: Size,
}

/// What the chunks leave: by head, query and chunk, the sums and then the peak and the total.
struct Partials {
    memory: Memory,
    /// How many chunks a query has room for.
    most: Size,
}

impl Shape<'_> {
    /// Where each of a work-item's vectors starts, in a row of this `length`.
    fn parts(&self, item: &Item, length: usize) -> Vec<Size> {
        (0..length).step_by(self.across * LANES).map(|first| &item.x * LANES + first).collect()
    }

    fn pitch(&self) -> usize {
        self.heads.width.next_multiple_of(self.across * LANES) + LANES
    }

    /// Where a chunk's sums start, and where its peak and its total are.
    fn places(&self, partials: &Partials, row: &[Size], chunk: &Size) -> [Size; 2] {
        let row = &row[0] * self.heads.queries.lesser(FEW_QUERIES) + &row[1];
        let start = (row * &partials.most + chunk) * self.pitch();
        [start.clone(), start + self.pitch() - LANES]
    }

    fn attend(&self, partials: Option<&Partials>) -> Launch {
        let (&Self { heads, down, each, .. }, mut frame) = (self, self.heads.frame());
        let groups = [heads.count(), heads.queries.clone(), self.chunks.clone()];
        let written = each_workgroup(&mut frame, &groups, [self.across, down], |frame, b, group, item| {
            let (head, query, chunk) = (heads.head(b, &group[0]), &group[1], &group[2]);
            let [queries, keys, values] = Matrix::all(heads, frame, &head.scores, &head.result);
            // Chunks take the rounds in turn.
            let rounds = b.index((&self.rounds - chunk).ceil_div(&self.chunks), &self.rounds + 1);
            let stride = b.index(self.chunks.clone(), &self.rounds + 2);
            self.prefetch(frame, b, item, [&keys, &values], chunk);
            let scaled = |first: &Size| {
                let part = queries.vector(frame, b, query, first);
                b.mul(part, heads.attention.scale)
            };
            let scaled: Vec<Value> = self.parts(item, heads.depth).iter().map(scaled).collect();

            let running = Running::new(b, self.parts(item, heads.width).len(), VECTOR, LOG2_E);
            let mut add = |b: &mut Builder, blocks: &Blocks, round: Size| {
                let round = b.index(round * &stride + chunk, &self.rounds);
                let goes_on = b.size_less(&round + &stride, &self.rounds);
                b.when(goes_on, |b| self.prefetch(frame, b, item, [&keys, &values], &(&round + &stride)));
                let first = round * (down * each) + &item.y;
                let rows: Vec<_> =
                    (0..each).map(|n| Clamped::new(b, heads.keys, &(&first + n * down), 1)).collect();
                let [keys, values] =
                    [(&keys, heads.depth), (&values, heads.width)].map(|(matrix, length)| {
                        let mut row = |row: &Clamped| {
                            let parts = self.parts(item, length).into_iter();
                            parts
                                .map(|first| matrix.vector(frame, b, &row.lanes.first, &first))
                                .collect::<Vec<_>>()
                        };
                        rows.iter().map(&mut row).collect::<Vec<_>>()
                    });
                let scores: Vec<Value> = keys.iter().map(|key| dot(b, &scaled, key)).collect();
                let scores = Team::across(item).combine_each(b, &scores, |b, x, y| b.add(x, y));
                let term = |((key, score), value): ((&Clamped, Value), Vec<Value>)| {
                    let at = extended(&head.scores, query, &key.lanes.first);
                    let (logit, _) = frame.apply(b, &heads.attention.logits, score, &at, &key.lanes);
                    let (logit, one) =
                        (b.select(key.exists, logit, f64::NEG_INFINITY), b.operand(1.0, b.ty(logit)));
                    (logit, one, value.into_iter().map(|part| key.or_zero(b, part)).collect())
                };
                let terms: Vec<Partial> = rows.iter().zip(scores).zip(values).map(term).collect();
                running.merge(b, blocks, &terms);
            };
            Blocks::sum(b, running.summed(), (&(&rounds * each), PRODUCT_BLOCK), |b, blocks| {
                blocks.repeat(b, &rounds, each, |b, round| add(b, blocks, round));
            });

            let (peak, total, sums) = merge_down(b, item, &running);
            let (leads, is_alone) = (b.size_less(&item.y, 1), b.size_less(&self.chunks, 2));
            b.when(leads, |b| {
                b.branch(is_alone, |b, is_alone| match partials.filter(|_| !is_alone) {
                    Some(partials) => {
                        let array = frame.bind(b, &partials.memory, DType::F32, true);
                        let ([start, end], parts) =
                            (self.places(partials, group, chunk), self.parts(item, heads.width));
                        parts.iter().zip(&sums).for_each(|(first, &sum)| b.store(array, &start + first, sum));
                        let (is_first, pair) =
                            (b.size_less(&item.x, 1), maths::join_lanes(b, &[peak, total]));
                        b.when(is_first, |b| b.store(array, end, pair));
                    }
                    None => self.conclude(frame, b, item, (&head, query), total, &sums),
                });
            });
        });
        written.loading_early().finish(frame, "attention_single")
    }

    /// Brings the rows of a `round` to the second-level cache, during the round or the kernel before it.
    fn prefetch(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        item: &Item,
        matrices: [&Matrix; 2],
        round: &Size,
    ) {
        for matrix in matrices {
            let Some((array, start, stride)) = matrix.locate(frame, b) else { continue };
            let (rows, each) = (self.down * self.each, PREFETCHED_BYTES / matrix.dtype.bytes());
            for ([row, piece], _) in
                each_in_turn(b, item, [rows, (matrix.length.bounds().1 as usize).div_ceil(each)])
            {
                let row = (round * rows + row).lesser(matrix.rows - 1).greater(0);
                b.prefetch(array, &start + row * &stride + piece * each, Cache::L2);
            }
        }
    }

    fn join(&self, partials: &Partials) -> Launch {
        let (heads, mut frame) =
            (self.heads, Frame::new(self.heads.context, Some(self.heads.epilogue.end())));
        let groups = [heads.count(), heads.queries.clone()];
        let written =
            each_workgroup(&mut frame, &groups, [self.across, self.down], |frame, b, group, item| {
                let (array, parts) =
                    (frame.bind(b, &partials.memory, DType::F32, false), self.parts(item, heads.width));
                let (head, running) =
                    (heads.head(b, &group[0]), Running::new(b, parts.len(), VECTOR, LOG2_E));
                let count = b.index((&self.chunks - &item.y).ceil_div(self.down), &partials.most + 2);
                b.repeat(count, |b, round| {
                    let [start, end] = self.places(partials, group, &(round * self.down + &item.y));
                    let pair = b.load(Type::vector(DType::F32, 2), array, end);
                    let sums = parts.iter().map(|first| b.load(VECTOR, array, &start + first)).collect();
                    let partial = (b.extract(pair, 0), b.extract(pair, 1), sums);
                    running.merge(b, &Blocks::NONE, &[partial]);
                });
                let ((_, total, sums), leads) = (merge_down(b, item, &running), b.size_less(&item.y, 1));
                b.when(leads, |b| self.conclude(frame, b, item, (&head, &group[1]), total, &sums));
            });
        let flops = groups.iter().product::<Size>() * &self.chunks * (2 * heads.width);
        Launch { flops, ..written.loading_early().finish(frame, "attention_join") }
    }

    /// Divides a work-item's `sums` by the `total` of their weights, and takes them through the epilogue.
    fn conclude(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        item: &Item,
        (head, query): (&Head, &Size),
        total: Value,
        sums: &[Value],
    ) {
        let (heads, reciprocal) = (self.heads, self.heads.reciprocal(b, total));
        for (first, &sum) in self.parts(item, heads.width).iter().zip(sums) {
            let (part, mean) =
                (Clamped::new(b, &heads.width.into(), first, LANES), heads.normalise(b, sum, reciprocal));
            let at = extended(&head.result, query, part.lanes.position());
            b.when(part.exists, |b| frame.conclude(b, heads.epilogue, mean, &at, &part.lanes));
        }
    }
}

/// The sum of the products of all the lanes.
fn dot(b: &mut Builder, left: &[Value], right: &[Value]) -> Value {
    let pairs = left.iter().zip(right).flat_map(|(&x, &y)| (0..LANES).map(move |lane| ([x, y], lane)));
    pairs.fold(b.constant(Type::scalar(DType::F32), 0), |sum, (pair, lane)| {
        let [x, y] = pair.map(|vector| b.extract(vector, lane));
        b.mul_add(x, y, sum)
    })
}

/// What the keys of all the work-items above and below `item` come to.
fn merge_down(b: &mut Builder, item: &Item, running: &Running) -> Partial {
    let (team, own) = (Team::down(item), running.greatest(b, &[]));
    let peak = team.combine(b, own, greater);
    running.raise(b, &Blocks::NONE, peak);
    let parts: Vec<Value> = running.summed().map(|sum| b.read(sum)).collect();
    let mut sums = team.combine_each(b, &parts, |b, x, y| b.add(x, y));
    (peak, sums.pop().expect("the total is last"), sums)
}
