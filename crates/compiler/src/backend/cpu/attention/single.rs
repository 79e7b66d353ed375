//! Attention for one query at a time, as in decoding. Vectors run along each key and each value.

use precast_graph::Combine;
use precast_kernel::{Array, Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use crate::codegen::summation::{self, Blocks, PRODUCT_BLOCK};
use crate::codegen::{Frame, Lanes, Launch};
use crate::index::extended;
use crate::schedule::attention::{Head, Heads, LEAST_PEAK, weight};

/// The most vectors of a value that are summed in one pass over the keys.
const PASS_VECTORS: usize = 8;

pub(super) fn write(heads: &Heads) -> Launch {
    let grid = [heads.queries.clone(), heads.count(), 1.into()];
    let mut builder = Builder::new(&grid);
    let b = &mut builder;
    let ([query, head, _], ty) = (b.workgroup(), Type::vector(DType::F32, heads.context.lanes()));
    let weights = b.local(DType::F32, heads.keys.round_up(ty.lanes));
    let mut row = Row { heads, frame: heads.frame(), head: heads.head(b, &head), query, ty, weights };
    let peak = row.logits(b);
    let reciprocal = row.softmax(b, peak);
    row.mix(b, reciprocal);
    row.frame.finish(builder, "attention_single", grid)
}

struct Row<'a> {
    heads: &'a Heads<'a>,
    frame: Frame<'a>,
    head: Head,
    query: Size,
    ty: Type,
    /// For each key its logit, and later its weight.
    weights: Array,
}

impl Row<'_> {
    /// The vectors that cover a fixed `length`.
    fn vectors(&self, b: &mut Builder, length: usize) -> Vec<Lanes> {
        let lanes = self.ty.lanes;
        (0..length)
            .step_by(lanes)
            .map(|first| Lanes::clipped(b, &length.into(), first.into(), lanes))
            .collect()
    }

    /// Stores the logits, with minus infinity after the last, and gives the greatest.
    fn logits(&mut self, b: &mut Builder) -> Value {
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
        b.repeat(keys.ceil_div(ty.lanes), |b, vector| {
            let lanes = Lanes::clipped(b, keys, &vector * ty.lanes, ty.lanes);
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
            b.store(self.weights, &lanes.first, logits);
            b.update(peak, |b, so_far| b.max(logits, so_far));
        });
        let peaks = b.read(peak);
        maths::fold_lanes(b, peaks, |b, x, y| b.max(x, y))
    }

    /// Turns the logits into weights, and gives the reciprocal of their total.
    fn softmax(&self, b: &mut Builder, peak: Value) -> Value {
        let zero = b.operand(0.0, self.ty);
        let vectors = self.heads.keys.ceil_div(self.ty.lanes);
        let totals = summation::scan(b, (Combine::Sum, zero), &vectors, |b, vector, take| {
            let logits = b.load(self.ty, self.weights, &vector * self.ty.lanes);
            let weights = weight(b, logits, peak);
            b.store(self.weights, vector * self.ty.lanes, weights);
            take(b, weights);
        });
        let total = maths::fold_lanes(b, totals, |b, x, y| b.add(x, y));
        self.heads.reciprocal(b, total)
    }

    /// Sums the values by their weights, and stores the result.
    fn mix(&mut self, b: &mut Builder, reciprocal: Value) {
        let Heads { attention, epilogue, keys, width, .. } = *self.heads;
        let zero = b.operand(0.0, self.ty);
        for parts in self.vectors(b, width).chunks(PASS_VECTORS) {
            let sums: Vec<Variable> = parts.iter().map(|_| b.variable(zero)).collect();
            let add = |b: &mut Builder, key: Size| {
                let weight = b.load(Type::scalar(DType::F32), self.weights, &key);
                for (part, &sum) in parts.iter().zip(&sums) {
                    let at = extended(&self.head.result, &key, part.position());
                    let element = self.frame.element(b, attention.values, &at, Some(part));
                    b.update(sum, |b, so_far| b.mul_add(weight, element, so_far));
                }
            };
            Blocks::sum(b, sums.clone(), (keys, PRODUCT_BLOCK), |b, blocks| blocks.repeat(b, keys, 1, add));
            for (part, sum) in parts.iter().zip(sums) {
                let sum = b.read(sum);
                let mean = self.heads.normalise(b, sum, reciprocal);
                self.frame.conclude(
                    b,
                    epilogue,
                    mean,
                    &extended(&self.head.result, &self.query, part.position()),
                    part,
                );
            }
        }
    }
}
