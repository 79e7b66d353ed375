//! Attention's products in `f32`. A subgroup is four members along the queries by eight along the keys, or along
//! the columns of a value. The weights pass from one product to the other through shared memory.

use precast_kernel::{Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::{Products, Share, Subgroup};
use crate::backend::gpu::grid::LANES;

/// How many members share the queries, and how many the keys.
pub const DOWN: usize = 4;
pub const ACROSS: usize = 8;

/// The steps of a sum in one round of its loop.
pub const UNROLLED: usize = 8;

const VECTOR: Type = Type::vector(DType::F32, LANES);

pub(super) struct Plain<'a> {
    subgroup: &'a Subgroup<'a>,
    /// This member's place among those that share the queries, and among those that share the keys.
    y: Size,
    x: Size,
}

impl<'a> Plain<'a> {
    pub fn new(b: &mut Builder, subgroup: &'a Subgroup<'a>) -> Self {
        // Shared memory serves 16-byte loads twice as fast where members that differ in their first bit, or in
        // their second, ask for the same. So each operand is given one of those bits.
        let bits = |first: usize, count: usize| subgroup.item.x.floor_div(first).modulo(count);
        let (y, x) = (bits(2, 2) + bits(16, 2) * 2, bits(1, 2) + bits(4, 4) * 2);
        Self { subgroup, y: b.index(y, DOWN), x: b.index(x, ACROSS) }
    }

    /// Where the weights of a key are, for a vector of this member's queries.
    fn weights_at(&self, key: Size, vector: usize) -> Size {
        let Subgroup { shape, item, stages: [.., values], .. } = self.subgroup;
        (&item.y * shape.keys + key) * shape.rows + (&self.y + vector * DOWN) * LANES + values.end()
    }
}

impl Products for Plain<'_> {
    fn share(&self) -> Share {
        let shape = self.subgroup.shape;
        Share {
            queries: (self.y.clone(), (0..shape.rows).step_by(DOWN).collect()),
            keys: (self.x.clone(), (0..shape.keys).step_by(ACROSS).collect()),
            columns: (&self.x * LANES, (0..shape.width).step_by(ACROSS * LANES).collect()),
            lanes: LANES,
            bits: &[1, 4, 8],
        }
    }

    fn scores(&self, b: &mut Builder) -> Vec<Vec<Value>> {
        let Subgroup { shape, shared, stages: [queries, keys, _], first_query, first_key, .. } =
            self.subgroup;
        let (share, zero) = (self.share(), b.constant(Type::scalar(DType::F32), 0));
        let scores: Vec<Vec<Variable>> =
            share.queries.1.iter().map(|_| share.keys.1.iter().map(|_| b.variable(zero)).collect()).collect();
        b.repeat(shape.depth / UNROLLED, |b, round| {
            for step in (0..UNROLLED).step_by(LANES).map(|step| &round * UNROLLED + step) {
                let [lefts, rights] =
                    [(queries, first_query, &share.queries), (keys, first_key, &share.keys)].map(
                        |(stage, first, (own, offsets))| {
                            let load = |&offset: &usize| {
                                b.load(VECTOR, *shared, stage.at(first + own + offset, &step))
                            };
                            offsets.iter().map(load).collect::<Vec<_>>()
                        },
                    );
                for (row, &left) in scores.iter().zip(&lefts) {
                    for (&score, &right) in row.iter().zip(&rights) {
                        b.update(score, |b, so_far| {
                            (0..LANES).fold(so_far, |sum, lane| {
                                let [x, y] = [left, right].map(|vector| b.extract(vector, lane));
                                b.mul_add(x, y, sum)
                            })
                        });
                    }
                }
            }
        });
        scores.iter().map(|row| row.iter().map(|&score| b.read(score)).collect()).collect()
    }

    fn arrange(&self, b: &mut Builder, weights: &[Vec<Value>]) -> Vec<Value> {
        for (vector, queries) in weights.chunks(LANES).enumerate() {
            for key in 0..queries[0].len() {
                let together = maths::join_lanes(b, &queries.iter().map(|row| row[key]).collect::<Vec<_>>());
                b.store(self.subgroup.shared, self.weights_at(&self.x + key * ACROSS, vector), together);
            }
        }
        Vec::new()
    }

    fn mix(&self, b: &mut Builder, _: &[Value], sums: &[&[Variable]]) {
        let (Subgroup { shape, shared, stages: [.., values], first_key, .. }, share) =
            (self.subgroup, self.share());
        b.repeat(shape.keys / UNROLLED, |b, round| {
            for key in (0..UNROLLED).map(|key| &round * UNROLLED + key) {
                let (own, offsets) = &share.columns;
                let load =
                    |&offset: &usize| b.load(VECTOR, *shared, values.at(first_key + &key, own + offset));
                let parts: Vec<Value> = offsets.iter().map(load).collect();
                for (vector, queries) in sums.chunks(LANES).enumerate() {
                    let weights = b.load(VECTOR, *shared, self.weights_at(key.clone(), vector));
                    for (lane, sums) in queries.iter().enumerate() {
                        let weight = b.extract(weights, lane);
                        for (&sum, &part) in sums.iter().zip(&parts) {
                            b.update(sum, |b, so_far| b.mul_add(weight, part, so_far));
                        }
                    }
                }
            }
        });
    }
}
