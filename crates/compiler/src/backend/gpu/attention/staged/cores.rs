//! Attention's products on tensor cores. A member's scores are the very elements that it must supply of the
//! second product's left operand, so the weights never leave its registers.

use precast_kernel::{Builder, TargetOp, Type, Value, Variable, maths};
use precast_tensor::DType::{F32, I32};
use precast_tensor::Size;

use super::shape::TILE;
use super::{Products, Share, Subgroup};
use crate::machine::TensorCore;

/// The columns of one instruction's sums.
const COLUMNS: usize = 8;

pub(super) struct Cores<'a> {
    pub subgroup: &'a Subgroup<'a>,
    pub core: TensorCore,
}

impl Cores<'_> {
    /// `numbers` as the words of a fragment.
    fn words(&self, b: &mut Builder, numbers: Value) -> Value {
        let rounded = match self.core.types[0] {
            F32 => b.target_op(TargetOp::RoundTf32, &[numbers]),
            narrow => maths::cast(b, numbers, F32, narrow),
        };
        b.bitcast(rounded, I32)
    }

    /// Four matrices of a stage, as the words of fragments.
    fn load(&self, b: &mut Builder, place: Size, transposes: bool) -> Value {
        let words = b.load_matrices(4, (self.subgroup.shared, place), transposes);
        if self.core.types[0] != F32 {
            return words;
        }
        let numbers = b.bitcast(words, F32);
        self.words(b, numbers)
    }

    /// The right operands for two tiles of columns from `column`, and one instruction's keys from `key`.
    fn values(&self, b: &mut Builder, key: usize, column: usize) -> [Value; 2] {
        let Subgroup { item, shared, stages: [.., values], first_key, .. } = self.subgroup;
        if self.core.types[0] != F32 {
            let [row, own] = self.core.left_row(&item.x);
            let both = self.load(b, values.at(first_key + row + key, own + column), true);
            return halves(b, both);
        }
        // Words cannot be transposed. A member loads the two keys that it has the weights of.
        let [own_column, own_key] = self.core.sum_at(&item.x, 0);
        [column, column + COLUMNS].map(|column| {
            let place = |n: usize| values.at(first_key + &own_key + key + n, &own_column + column);
            let pair = [0, 1].map(|n| b.load(Type::scalar(F32), *shared, place(n)));
            let pair = maths::join_lanes(b, &pair);
            self.words(b, pair)
        })
    }
}

fn halves(b: &mut Builder, vector: Value) -> [Value; 2] {
    [0, 2].map(|first| b.shuffle(vector, vector, vec![first, first + 1]))
}

impl Products for Cores<'_> {
    fn share(&self) -> Share {
        let (shape, [row, column]) = (self.subgroup.shape, self.core.sum_at(&self.subgroup.item.x, 0));
        Share {
            queries: (row, (0..shape.rows).step_by(TILE / 2).collect()),
            keys: (column.clone(), (0..shape.keys).filter(|key| key % COLUMNS < 2).collect()),
            columns: (column, (0..shape.width).step_by(COLUMNS).collect()),
            lanes: 2,
            bits: &[1, 2],
        }
    }

    fn scores(&self, b: &mut Builder) -> Vec<Vec<Value>> {
        let Subgroup { shape, item, stages: [queries, keys, _], first_query, first_key, .. } = self.subgroup;
        let ([query, along_query], depth) = (self.core.left_row(&item.x), self.core.shape[2]);
        // The four matrices are both halves of the depth of eight keys, and then of the next eight.
        let key = item.x.modulo(COLUMNS) + item.x.floor_div(2 * COLUMNS) * COLUMNS;
        let along_key = item.x.floor_div(COLUMNS).modulo(2) * (depth / 2);
        let zero = b.constant(Type::vector(F32, 4), 0);
        let mut tiles = vec![vec![zero; shape.keys / COLUMNS]; shape.rows / TILE];
        for step in (0..shape.depth).step_by(depth) {
            let left = |n: usize| {
                self.load(b, queries.at(first_query + &query + n * TILE, &along_query + step), false)
            };
            let lefts: Vec<Value> = (0..tiles.len()).map(left).collect();
            for first in (0..shape.keys / COLUMNS).step_by(2) {
                let both =
                    self.load(b, keys.at(first_key + &key + first * COLUMNS, &along_key + step), false);
                for (n, right) in (first..).zip(halves(b, both)) {
                    for (row, &left) in tiles.iter_mut().zip(&lefts) {
                        row[n] = b.multiply(self.core.factors, row[n], left, right);
                    }
                }
            }
        }
        let of_query = |n: usize| {
            let lanes = tiles[n / 2].iter().flat_map(|&tile| [0, 1].map(|key| (tile, n % 2 * 2 + key)));
            lanes.map(|(tile, lane)| b.extract(tile, lane)).collect()
        };
        (0..2 * tiles.len()).map(of_query).collect()
    }

    /// The left operands: for each instruction's keys, one for each tile of queries.
    fn arrange(&self, b: &mut Builder, weights: &[Vec<Value>]) -> Vec<Value> {
        let (each, mut lefts) = (self.core.per_word(), Vec::new());
        for first in (0..weights[0].len()).step_by(2 * each) {
            for queries in weights.chunks(2) {
                let words = (0..4).flat_map(|word| &queries[word % 2][first + word / 2 * each..][..each]);
                let numbers = maths::join_lanes(b, &words.copied().collect::<Vec<_>>());
                lefts.push(self.words(b, numbers));
            }
        }
        lefts
    }

    fn mix(&self, b: &mut Builder, arranged: &[Value], sums: &[&[Variable]]) {
        let pairs =
            |queries: &[&[Variable]]| queries[0].iter().zip(queries[1]).map(|(&x, &y)| [x, y]).collect();
        let variables: Vec<Vec<[Variable; 2]>> = sums.chunks(2).map(pairs).collect();
        let mut tile = |pair: &[Variable; 2]| {
            let pair = pair.map(|sum| b.read(sum));
            maths::join_lanes(b, &pair)
        };
        let mut tiles: Vec<Vec<Value>> =
            variables.iter().map(|row| row.iter().map(&mut tile).collect()).collect();
        for (step, lefts) in arranged.chunks(tiles.len()).enumerate() {
            for first in (0..tiles[0].len()).step_by(2) {
                for (n, right) in (first..).zip(self.values(b, step * self.core.shape[2], first * COLUMNS)) {
                    for (row, &left) in tiles.iter_mut().zip(lefts) {
                        row[n] = b.multiply(self.core.factors, row[n], left, right);
                    }
                }
            }
        }
        for (pair, tile) in variables.into_iter().flatten().zip(tiles.into_iter().flatten()) {
            pair.into_iter().zip(halves(b, tile)).for_each(|(sum, half)| b.assign(sum, half));
        }
    }
}
