//! Attention for one query at a time, as in decoding. Vectors run along each key and each value.
//!
//! Keys come in chunks of a fixed size, which are taken side by side. If there are several, each
//! leaves its sums, its greatest logit and the total of its weights, and a second kernel joins those.

use precast_graph::{self as graph, Combine};
use precast_kernel::{Array, Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::FEW_QUERIES;
use crate::codegen::summation::{self, Blocks, PRODUCT_BLOCK, REDUCTION_BLOCK};
use crate::codegen::{Frame, Lanes, Launch, Memory, Temporaries, grid};
use crate::index::{extended, unflatten};
use crate::schedule::attention::{Head, Heads, LEAST_PEAK, weight};

/// The keys in a chunk: as many as make one block of a sum.
const CHUNK: usize = PRODUCT_BLOCK;

/// The most vectors of a value that are summed in one pass over the keys.
const PASS_VECTORS: usize = 8;

/// The elements in a cache line.
const LINE: usize = 16;

pub(super) fn write(heads: &Heads, temporaries: Temporaries) -> Vec<Launch> {
    let (chunks, rows) =
        (heads.keys.ceil_div(CHUNK).greater(1), [heads.count(), heads.queries.lesser(FEW_QUERIES)]);
    let partials = (!chunks.is(1)).then(|| {
        let shape = [&rows[..], &[chunks.clone(), Partials::pitch(heads).into()]].concat();
        temporaries(&graph::Type { dtype: DType::F32, shape }).memory
    });
    let (tasks, cost) = (
        [&rows[..], std::slice::from_ref(&chunks)].concat(),
        heads.keys.lesser(CHUNK) * (heads.depth + heads.width),
    );
    let attend = each_row(heads, heads.frame(), ("attention_single", &tasks, &cost), |row, b, task, at| {
        let keys = Keys::of(b, heads, &at[2]);
        let peak = row.logits(b, &keys);
        let total = row.softmax(b, &keys, peak);
        let partial = partials.as_ref().map(|memory| Partials::bind(row, b, memory, task, true));
        row.mix(b, &keys, [peak, total], partial.as_ref().map(|partial| (partial, &chunks)));
    });
    let join = partials.map(|memory| {
        let frame = Frame::new(heads.context, Some(heads.epilogue.end()));
        let launch =
            each_row(heads, frame, ("attention_join", &rows, &(&chunks * heads.width)), |row, b, task, _| {
                let partials = Partials::bind(row, b, &memory, &(task * &chunks), false);
                row.join(b, &partials, &chunks);
            });
        let flops = rows.iter().product::<Size>() * &chunks * (2 * heads.width);
        Launch { flops, ..launch }.when(&Size::from(1).less_than(&chunks))
    });
    [attend].into_iter().chain(join).collect()
}

/// A kernel that runs `body` with the number and the index of each of `tasks`, which start with a head and a query.
fn each_row<'a>(
    heads: &'a Heads<'a>,
    mut frame: Frame<'a>,
    (name, tasks, cost): (&str, &[Size], &Size),
    body: impl FnOnce(&mut Row<'a, '_>, &mut Builder, &Size, &[Size]),
) -> Launch {
    let count = tasks.iter().product();
    let (mut b, workgroup) = frame.start(grid::for_tasks(heads.context.threads, &count, cost));
    workgroup.each_task(&mut b, &count, |b, task| {
        let at: Vec<_> =
            unflatten(&task, tasks).into_iter().zip(tasks).map(|(at, end)| b.index(at, end)).collect();
        let (head, ty) = (heads.head(b, &at[0]), Type::vector(DType::F32, heads.context.lanes()));
        body(&mut Row { heads, frame: &mut frame, head, query: at[1].clone(), ty }, b, &task, &at);
    });
    frame.finish(b, name, workgroup.grid)
}

/// One query of one head.
struct Row<'a, 'f> {
    heads: &'a Heads<'a>,
    frame: &'f mut Frame<'a>,
    head: Head,
    query: Size,
    ty: Type,
}

/// One chunk of keys.
struct Keys {
    first: Size,
    count: Size,
    /// For each key its logit, and later its weight.
    weights: Array,
}

impl Keys {
    fn of(b: &mut Builder, heads: &Heads, chunk: &Size) -> Self {
        let first = chunk * CHUNK;
        let count = b.index((heads.keys - &first).lesser(CHUNK), CHUNK + 1);
        Self { first, count, weights: b.private(DType::F32, CHUNK) }
    }
}

/// What some consecutive chunks leave: for each, its greatest logit, the total of its weights, and its sums.
struct Partials {
    array: Array,
    start: Size,
    pitch: usize,
}

impl Partials {
    const PEAK: usize = 0;
    const TOTAL: usize = 1;
    const SUMS: usize = LINE;

    fn pitch(heads: &Heads) -> usize {
        Self::SUMS + heads.width.next_multiple_of(LINE)
    }

    fn bind(row: &mut Row, b: &mut Builder, memory: &Memory, first: &Size, written: bool) -> Self {
        let pitch = Self::pitch(row.heads);
        Self { array: row.frame.bind(b, memory, DType::F32, written), start: first * pitch, pitch }
    }

    fn load(&self, b: &mut Builder, ty: Type, chunk: &Size, offset: impl Into<Size>) -> Value {
        b.load(ty, self.array, chunk * self.pitch + &self.start + offset)
    }

    fn store(&self, b: &mut Builder, offset: impl Into<Size>, value: Value) {
        b.store(self.array, &self.start + offset, value);
    }
}

impl Row<'_, '_> {
    /// The vectors that cover a fixed `length`.
    fn vectors(&self, b: &mut Builder, length: usize) -> Vec<Lanes> {
        let lanes = self.ty.lanes;
        (0..length)
            .step_by(lanes)
            .map(|first| Lanes::clipped(b, &length.into(), first.into(), lanes))
            .collect()
    }

    /// Stores the logits, with minus infinity after the last, and gives the greatest.
    fn logits(&mut self, b: &mut Builder, chunk: &Keys) -> Value {
        let (Heads { attention, keys, .. }, ty) = (*self.heads, self.ty);
        let (zero, nothing, least) =
            (b.operand(0.0, ty), b.operand(f64::NEG_INFINITY, ty), b.operand(LEAST_PEAK, ty));
        let parts = self.vectors(b, self.heads.depth);
        let mut query = Vec::new();
        for part in &parts {
            let at = extended(&self.head.scores, &self.query, part.position());
            let element = self.frame.element(b, attention.queries, &at, Some(part));
            let scaled = b.mul(element, attention.scale);
            query.push(part.or_else(b, scaled, zero));
        }

        let (peak, products) = (b.variable(least), b.private(ty.dtype, ty.lanes * ty.lanes));
        b.repeat(chunk.count.ceil_div(ty.lanes), |b, vector| {
            let lanes = Lanes::clipped(b, keys, &vector * ty.lanes + &chunk.first, ty.lanes);
            b.repeat(ty.lanes, |b, lane| {
                let key = b.index((&lanes.first + &lane).lesser(keys - 1), keys);
                let mut sum = zero;
                for (part, &query) in parts.iter().zip(&query) {
                    let at = extended(&self.head.scores, part.position(), &key);
                    let element = self.frame.element(b, attention.keys, &at, Some(part));
                    sum = b.mul_add(query, element, sum);
                }
                b.store(products, lane * ty.lanes, sum);
            });
            let sums: Vec<Value> = (0..ty.lanes).map(|lane| b.load(ty, products, lane * ty.lanes)).collect();
            let (scores, at) =
                (maths::sum_each(b, sums), extended(&self.head.scores, &self.query, lanes.position()));
            let (logits, _) = self.frame.apply(b, &attention.logits, scores, &at, &lanes);
            let logits = b.splat(logits, ty.lanes);
            let logits = lanes.or_else(b, logits, nothing);
            b.store(chunk.weights, vector * ty.lanes, logits);
            b.update(peak, |b, so_far| b.max(logits, so_far));
        });
        let peaks = b.read(peak);
        maths::fold_lanes(b, peaks, |b, x, y| b.max(x, y))
    }

    /// Turns the logits into weights, and gives their total.
    fn softmax(&self, b: &mut Builder, chunk: &Keys, peak: Value) -> Value {
        let (zero, lanes) = (b.operand(0.0, self.ty), self.ty.lanes);
        let totals =
            summation::scan(b, (Combine::Sum, zero), &chunk.count.ceil_div(lanes), |b, vector, take| {
                let logits = b.load(self.ty, chunk.weights, &vector * lanes);
                let weights = weight(b, logits, peak);
                b.store(chunk.weights, vector * lanes, weights);
                take(b, weights);
            });
        maths::fold_lanes(b, totals, |b, x, y| b.add(x, y))
    }

    /// Sums the values by their weights. That is the result, unless the chunk is one of several.
    fn mix(
        &mut self,
        b: &mut Builder,
        chunk: &Keys,
        [peak, total]: [Value; 2],
        partial: Option<(&Partials, &Size)>,
    ) {
        let (zero, reciprocal) = (b.operand(0.0, self.ty), self.heads.reciprocal(b, total));
        let is_alone = b.size_less(partial.map_or(1.into(), |(_, chunks)| chunks.clone()), 2);
        if let Some((partial, _)) = partial {
            partial.store(b, Partials::PEAK, peak);
            partial.store(b, Partials::TOTAL, total);
        }
        for parts in self.vectors(b, self.heads.width).chunks(PASS_VECTORS) {
            let sums: Vec<Variable> = parts.iter().map(|_| b.variable(zero)).collect();
            b.repeat(&chunk.count, |b, key| {
                let weight = b.load(Type::scalar(DType::F32), chunk.weights, &key);
                let key = b.index(key + &chunk.first, self.heads.keys);
                for (part, &sum) in parts.iter().zip(&sums) {
                    let at = extended(&self.head.result, &key, part.position());
                    let element = self.frame.element(b, self.heads.attention.values, &at, Some(part));
                    b.update(sum, |b, so_far| b.mul_add(weight, element, so_far));
                }
            });
            b.branch(is_alone, |b, is_alone| match partial.filter(|_| !is_alone) {
                Some((partial, _)) => parts.iter().zip(&sums).for_each(|(part, &sum)| {
                    let sum = b.read(sum);
                    partial.store(b, &part.first + Partials::SUMS, sum);
                }),
                None => self.conclude(b, parts, &sums, reciprocal),
            });
        }
    }

    /// Adds up what the chunks have left, each shrunk from its own greatest logit to the greatest of all.
    fn join(&mut self, b: &mut Builder, partials: &Partials, chunks: &Size) {
        let scalar = Type::scalar(DType::F32);
        let least = b.operand(LEAST_PEAK, scalar);
        let peak = b.variable(least);
        b.repeat(chunks, |b, chunk| {
            let own = partials.load(b, scalar, &chunk, Partials::PEAK);
            b.update(peak, |b, so_far| b.max(own, so_far));
        });
        let peak = b.read(peak);
        for parts in self.vectors(b, self.heads.width).chunks(PASS_VECTORS) {
            let starts = parts.iter().map(|part| (self.ty, &part.first + Partials::SUMS));
            let starts: Vec<_> = starts.chain([(scalar, Partials::TOTAL.into())]).collect();
            let zeros: Vec<_> = starts.iter().map(|&(ty, _)| b.operand(0.0, ty)).collect();
            let sums: Vec<_> = zeros.into_iter().map(|zero| b.variable(zero)).collect();
            Blocks::sum(b, sums.clone(), (chunks, REDUCTION_BLOCK), |b, blocks| {
                blocks.repeat(b, chunks, 1, |b, chunk| {
                    let own = partials.load(b, scalar, &chunk, Partials::PEAK);
                    let decay = weight(b, own, peak);
                    for ((ty, start), &sum) in starts.iter().zip(&sums) {
                        let term = partials.load(b, *ty, &chunk, start);
                        b.update(sum, |b, so_far| b.mul_add(decay, term, so_far));
                    }
                });
            });
            let total = b.read(sums[parts.len()]);
            let reciprocal = self.heads.reciprocal(b, total);
            self.conclude(b, parts, &sums, reciprocal);
        }
    }

    /// Divides the `sums` of some `parts` of a value by the total of their weights, and stores them.
    fn conclude(&mut self, b: &mut Builder, parts: &[Lanes], sums: &[Variable], reciprocal: Value) {
        for (part, &sum) in parts.iter().zip(sums) {
            let sum = b.read(sum);
            let mean = self.heads.normalise(b, sum, reciprocal);
            let at = extended(&self.head.result, &self.query, part.position());
            self.frame.conclude(b, self.heads.epilogue, mean, &at, part);
        }
    }
}
