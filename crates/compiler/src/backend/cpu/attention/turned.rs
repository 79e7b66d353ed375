//! Takes scores to logits where a mask or a bias lies along the keys, as relative positions' does.
//! Vectors of scores run along the queries, so squares of them are turned for that, and turned back.

use precast_kernel::{Array, Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use crate::codegen::{Frame, Lanes, Survey};
use crate::index::extended;
use crate::schedule::attention::{Head, Heads};

/// Whether the logits' operands are read in whole vectors along the keys, and not along the queries.
pub fn is_needed(heads: &Heads) -> bool {
    let (graph, mut survey) = (heads.context.graph, Survey::new(heads.frame()));
    let mut are_whole = |from_end: usize| {
        heads.attention.logits.operands(graph).all(|operand| {
            let shape = &graph[operand].ty.shape;
            let (mut at, axis) = (survey.index(shape), shape.len() - from_end);
            let lanes = survey.lanes(&shape[axis], heads.context.lanes());
            at[axis] = lanes.position();
            survey.reads_whole(operand, &at, Some(&lanes))
        })
    };
    !are_whole(2) && are_whole(1)
}

/// The scores of a vector of queries, with a vector for each of `count` keys from `first`.
pub struct Scores<'a> {
    pub array: Array,
    /// Where each key's vector is, counting from the first.
    pub address: &'a dyn Fn(&Size) -> Size,
    pub queries: &'a Lanes,
    pub first: &'a Size,
    pub count: &'a Size,
}

impl Scores<'_> {
    /// Replaces them by their logits.
    pub fn to_logits(&self, b: &mut Builder, frame: &mut Frame, heads: &Heads, head: &Head) {
        let ty = Type::vector(DType::F32, self.queries.width);
        let square = b.private(ty.dtype, ty.lanes * ty.lanes);
        Lanes::sweep(b, heads.keys, (self.first, self.count), ty.lanes, |b, keys| {
            let (start, last) = (&keys.first - self.first, keys.used() - 1);
            let load = |n: usize| b.load(ty, self.array, (self.address)(&(&start + last.lesser(n))));
            let columns: Vec<Value> = (0..ty.lanes).map(load).collect();
            for (n, row) in maths::transpose(b, &columns).into_iter().enumerate() {
                b.store(square, n * ty.lanes, row);
            }
            b.repeat(self.queries.used(), |b, n| {
                let at =
                    extended(&head.scores, b.index(&self.queries.first + &n, heads.queries), keys.position());
                let scores = b.load(ty, square, &n * ty.lanes);
                let (logits, _) = frame.apply(b, &heads.attention.logits, scores, &at, keys);
                let logits = b.splat(logits, ty.lanes);
                b.store(square, n * ty.lanes, logits);
            });
            let rows: Vec<Value> = (0..ty.lanes).map(|n| b.load(ty, square, n * ty.lanes)).collect();
            for (n, column) in maths::transpose(b, &rows).into_iter().enumerate() {
                let exists = b.size_less(n, keys.used());
                b.when(exists, |b| b.store(self.array, (self.address)(&(&start + n)), column));
            }
        });
    }
}
