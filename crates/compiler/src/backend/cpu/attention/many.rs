//! Attention for many queries, with an online softmax over blocks of keys.
//!
//! Vectors run along the queries. A row's greatest logit and its total then need no work across
//! lanes, and keys and values are read where they lie, an element at a time, in any layout.

use precast_kernel::{Array, Builder, Cache, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::pairs::{self, Pairs};
use super::turned;
use crate::backend::cpu::tile::{self, Cover, Sums, Tile};
use crate::choices::Chooser;
use crate::codegen::grid::{self, Span};
use crate::codegen::summation::{Carry, Totals};
use crate::codegen::{Frame, Lanes, Launch, UNBOUNDED};
use crate::index::extended;
use crate::machine::MatrixInstruction;
use crate::schedule::attention::{Head, Heads, LEAST_PEAK, weight};

/// About how many queries share each block of keys while it is in the first-level cache.
const GROUP_QUERIES: usize = 64;

/// The elements in a cache line.
const LINE: usize = 16;

/// The most tiles of keys in a block.
const BLOCK_TILES: usize = 11;

pub(super) fn write(heads: &Heads, chooser: &mut Chooser) -> Launch {
    let ty = Type::vector(DType::F32, heads.context.lanes());
    let vectors = heads.queries.ceil_div(ty.lanes);
    let mul_add =
        heads.context.machine.multiplying([DType::F32; 3]).next().expect("every CPU multiplies floats");
    let mut tile = Tile::choose(heads.context.machine, mul_add, &720.into(), &vectors, chooser);
    tile.rows = tile.rows.min(8);
    let width = tile.vectors * ty.lanes;
    let is_rounded =
        heads.context.options.multiplies_bf16(heads.context.machine) && heads.depth.is_multiple_of(2);
    let product = if is_rounded { MatrixInstruction::BFLOAT_PAIR } else { mul_add };
    // Rounding a block of keys costs the same for any number of queries.
    let queries = GROUP_QUERIES * product.terms().pow(2);
    let panels = (chooser.pick("queries", queries, [64, 128, 256]) / width).max(1);
    let all_panels = vectors.ceil_div(tile.vectors);
    let widths = match vectors.fixed() {
        Some(_) => tile::widths(&vectors, tile.vectors),
        None => (1..=tile.vectors).collect(),
    };

    let (block_keys, groups) =
        (chooser.pick("key_tiles", BLOCK_TILES, [6, 22]) * tile.rows, all_panels.ceil_div(panels));

    let (mut frame, all_groups, tasks) =
        (heads.frame(), heads.count() * &groups, heads.count() * &all_panels);
    let grains = (heads.count() * &vectors * heads.keys * (heads.depth + heads.width)).floor_div(grid::GRAIN);
    let workgroups = grid::for_blocks(heads.context.threads, &all_groups, &tasks, panels);
    let (mut b, workgroup) = frame.start(workgroups.lesser(grid::most_workgroups(&tasks, &grains)));
    workgroup.each_block(&mut b, &all_groups, |b, number, part| {
        let groups = b.index(groups.clone(), UNBOUNDED);
        let (head, x) =
            (b.index(number.floor_div(&groups), heads.count()), b.index(number.modulo(&groups), &groups));
        let own = Span::block(b, (&x, &groups), &all_panels, panels).cut(b, part, panels);
        let group = Group {
            heads,
            frame: &mut frame,
            head: heads.head(b, &head),
            ty,
            tile,
            widths,
            product,
            pairs: is_rounded.then(|| Pairs::new(b, heads, block_keys, width)),
            queries: b.local(product.lane(), panels * heads.depth.next_multiple_of(ty.lanes) * width),
            weights: b.local(ty.dtype, block_keys * width),
            sums: b.local(ty.dtype, panels * heads.width.next_multiple_of(ty.lanes) * width),
            statistics: b.local(ty.dtype, panels * STATISTICS * width),
        };
        group.attend(b, (&own, panels), block_keys);
    });
    frame.finish(b, "attention", workgroup.grid)
}

/// Some queries of one head. Each array has rows as wide as a tile, with a query in each column.
struct Group<'a, 'f> {
    heads: &'a Heads<'a>,
    frame: &'f mut Frame<'a>,
    head: Head,
    ty: Type,
    tile: Tile,
    widths: Vec<usize>,
    product: MatrixInstruction,
    /// The block's operands, if they are multiplied as `bf16`.
    pairs: Option<Pairs<'a>>,
    /// For each panel, the scaled queries.
    queries: Array,
    /// For each key of a block its score, then its logit, then its weight.
    weights: Array,
    /// For each panel, the weighted sums of values.
    sums: Array,
    /// For each panel, a row for each [`Statistic`].
    statistics: Array,
}

/// What is kept of each query between blocks of keys.
#[derive(Clone, Copy)]
enum Statistic {
    /// The greatest logit so far, which the weights are relative to.
    Peak,
    /// The total of the weights so far.
    Total,
    /// How much the latest block made the earlier weights shrink.
    Decay,
    /// The peak that the sums were relative to when they were last carried.
    CarriedPeak,
}

const STATISTICS: usize = Statistic::CarriedPeak as usize + 1;

/// One tile's width of queries.
struct Panel {
    local: Size,
    first: Size,
    vectors: Size,
}

/// One block of keys.
struct Keys {
    first: Size,
    count: Size,
}

impl Group<'_, '_> {
    /// Takes its `own` panels, of which there are at most `most`, through all the blocks of keys.
    fn attend(mut self, b: &mut Builder, (own, most): (&Span, usize), block_keys: usize) {
        let (heads, tile, width) = (self.heads, self.tile, self.width());
        let (vectors, blocks) = (heads.queries.ceil_div(self.ty.lanes), heads.keys.ceil_div(block_keys));
        let totals = Totals::new(b, self.ty, most * (heads.width + 1) * width, &blocks);
        let each_panel = |b: &mut Builder, body: &mut dyn FnMut(&mut Builder, &Panel)| {
            b.repeat(&own.count, |b, local| {
                let number = b.index(&own.first + &local, vectors.ceil_div(tile.vectors));
                let used = if vectors.modulo(tile.vectors).is(0) {
                    tile.vectors.into()
                } else {
                    (&vectors - &number * tile.vectors).lesser(tile.vectors)
                };
                body(b, &Panel { local, first: number * width, vectors: used });
            });
        };
        each_panel(b, &mut |b, panel| self.begin(b, panel));
        b.repeat(&blocks, |b, block| {
            let first = &block * block_keys;
            let keys =
                Keys { count: b.index((heads.keys - &first).lesser(block_keys), block_keys + 1), first };
            if let Some(pairs) = self.pairs {
                pairs.stage(self.frame, b, &self.head, &keys.first, &keys.count);
            }
            each_panel(b, &mut |b, panel| {
                self.scores(b, panel, &keys);
                self.softmax(b, panel, &keys);
                self.mix(b, panel, &keys);
                if let Some(totals) = totals {
                    totals.when_due(b, (&block, &blocks), |b, carry| self.carry(b, panel, carry));
                }
            });
        });
        each_panel(b, &mut |b, panel| self.end(b, panel));
    }

    fn width(&self) -> usize {
        self.tile.vectors * self.ty.lanes
    }

    /// A vector of one of a panel's rows, of which it has `rows`.
    fn address(&self, panel: &Panel, rows: usize, row: impl Into<Size>, vector: impl Into<Size>) -> Size {
        (&panel.local * rows + row) * self.width() + vector.into() * self.ty.lanes
    }

    fn query_address(&self, panel: &Panel, row: impl Into<Size>, vector: impl Into<Size>) -> Size {
        self.address(panel, self.heads.depth.next_multiple_of(self.ty.lanes), row, vector)
    }

    fn sum_address(&self, panel: &Panel, row: impl Into<Size>, vector: impl Into<Size>) -> Size {
        self.address(panel, self.heads.width.next_multiple_of(self.ty.lanes), row, vector)
    }

    fn statistic(&self, b: &mut Builder, panel: &Panel, which: Statistic, vector: impl Into<Size>) -> Value {
        b.load(self.ty, self.statistics, self.address(panel, STATISTICS, which as usize, vector))
    }

    fn set_statistic(&self, b: &mut Builder, panel: &Panel, which: Statistic, vector: &Size, value: Value) {
        b.store(self.statistics, self.address(panel, STATISTICS, which as usize, vector), value);
    }

    fn prefetch(&mut self, b: &mut Builder, operand: precast_graph::Value, at: &[Size]) {
        let (array, address) = self.frame.locate(b, operand, at);
        b.prefetch(array, address, Cache::L1);
    }

    /// Transposes and scales the queries, and clears the sums.
    fn begin(&mut self, b: &mut Builder, panel: &Panel) {
        let (Heads { attention, queries, depth, width, .. }, ty) = (*self.heads, self.ty);
        let (zero, least, square) =
            (b.operand(0.0, ty), b.operand(LEAST_PEAK, ty), b.private(ty.dtype, ty.lanes * ty.lanes));
        b.repeat(&panel.vectors, |b, vector| {
            b.repeat(depth.div_ceil(ty.lanes), |b, part| {
                let lanes = Lanes::clipped(b, &depth.into(), part * ty.lanes, ty.lanes);
                b.repeat(ty.lanes, |b, row| {
                    let query =
                        b.index((&panel.first + &vector * ty.lanes + &row).lesser(queries - 1), queries);
                    let at = extended(&self.head.scores, query, lanes.position());
                    let element = self.frame.element(b, attention.queries, &at, Some(&lanes));
                    let scaled = b.mul(element, attention.scale);
                    let scaled = b.splat(scaled, ty.lanes);
                    b.store(square, row * ty.lanes, scaled);
                });
                let rows: Vec<Value> = (0..ty.lanes).map(|row| b.load(ty, square, row * ty.lanes)).collect();
                let (columns, terms) = (maths::transpose(b, &rows), self.product.terms());
                for (step, columns) in columns.chunks(terms).enumerate() {
                    let column = columns.try_into().map_or(columns[0], |pair| pairs::join(b, pair));
                    b.store(
                        self.queries,
                        self.query_address(panel, lanes.first.floor_div(terms) + step, &vector),
                        column,
                    );
                }
            });
            b.repeat(width.next_multiple_of(ty.lanes), |b, row| {
                b.store(self.sums, self.sum_address(panel, row, &vector), zero)
            });
            self.set_statistic(b, panel, Statistic::Peak, &vector, least);
            self.set_statistic(b, panel, Statistic::CarriedPeak, &vector, least);
            self.set_statistic(b, panel, Statistic::Total, &vector, zero);
        });
    }

    /// Multiplies a block of keys with the queries. The last tile repeats the last key.
    fn scores(&mut self, b: &mut Builder, panel: &Panel, keys: &Keys) {
        let (Heads { attention, depth, .. }, ty, rows) = (*self.heads, self.ty, self.tile.rows);
        b.repeat(keys.count.ceil_div(rows), |b, tile| {
            let key = |row: usize| {
                b.index((&keys.first + &tile * rows + row).lesser(self.heads.keys - 1), self.heads.keys)
            };
            let held: Vec<Size> = (0..rows).map(key).collect();
            // Rows of a head lie too far apart for the hardware to fetch the next by itself.
            let is_first = b.size_less(&panel.local, usize::from(self.pairs.is_none()));
            b.when(is_first, |b| {
                for key in &held {
                    for first in (0..self.heads.width).step_by(LINE) {
                        self.prefetch(b, attention.values, &extended(&self.head.result, key, first));
                    }
                    for first in (0..depth).step_by(LINE) {
                        self.prefetch(b, attention.keys, &extended(&self.head.scores, first, key + rows));
                    }
                }
            });
            tile::specialise(b, &panel.vectors, &self.widths.clone(), &mut |b, vectors| {
                b.routine(|b| {
                    let sums = Sums::new(b, ty, rows, vectors);
                    tile::unrolled(b, &sums, &self.product.steps(&depth.into()), |b, step| {
                        let first = self.query_address(panel, &step, 0);
                        let left = |b: &mut Builder, row: usize| match self.pairs {
                            Some(pairs) => pairs.key(b, &(&held[row] - &keys.first), &step),
                            None => {
                                let at = extended(&self.head.scores, &step, &held[row]);
                                self.frame.element(b, attention.keys, &at, None)
                            }
                        };
                        sums.step(b, self.product, left, |b, vector| {
                            b.load(ty.of(self.product.lane()), self.queries, &first + vector * ty.lanes)
                        });
                    });
                    sums.store(b, self.weights, &(&tile * (rows * self.width())), self.width());
                })
            });
        });
    }

    /// Turns a block's scores into weights, and brings the statistics up to date.
    fn softmax(&mut self, b: &mut Builder, panel: &Panel, keys: &Keys) {
        let (Heads { attention, queries, .. }, ty, width) = (*self.heads, self.ty, self.width());
        let zero = b.operand(0.0, ty);
        b.repeat(&panel.vectors, |b, vector| {
            let lanes = Lanes::clipped(b, queries, &panel.first + &vector * ty.lanes, ty.lanes);
            let address = |key: &Size| key * width + &vector * ty.lanes;
            let is_turned = turned::is_needed(self.heads);
            if is_turned {
                let Keys { first, count } = keys;
                let scores =
                    turned::Scores { array: self.weights, address: &address, queries: &lanes, first, count };
                scores.to_logits(b, self.frame, self.heads, &self.head);
            }
            let old_peak = self.statistic(b, panel, Statistic::Peak, &vector);
            // Two maxima take turns, so that neither waits for its own last result.
            let peaks: [Variable; 2] = [b.variable(old_peak), b.variable(old_peak)];
            b.repeat(&keys.count, |b, key| {
                let scores = b.load(ty, self.weights, address(&key));
                let at = extended(
                    &self.head.scores,
                    lanes.position(),
                    b.index(&keys.first + &key, self.heads.keys),
                );
                let logits = if is_turned {
                    scores
                } else {
                    self.frame.apply(b, &attention.logits, scores, &at, &lanes).0
                };
                let logits = b.splat(logits, ty.lanes);
                if logits != scores {
                    b.store(self.weights, address(&key), logits);
                }
                let [older, newer] = peaks.map(|peak| b.read(peak));
                let newest = b.max(logits, older);
                b.assign(peaks[0], newer);
                b.assign(peaks[1], newest);
            });
            let [older, newer] = peaks.map(|peak| b.read(peak));
            let peak = b.max(older, newer);

            let added = b.variable(zero);
            b.repeat(self.product.steps(&keys.count), |b, step| {
                let weigh = |b: &mut Builder, key: &Size| {
                    let logits = b.load(ty, self.weights, address(key));
                    weight(b, logits, peak)
                };
                let (array, stored, total) = match self.pairs {
                    Some(pairs) => {
                        let (even, next) = (weigh(b, &(&step * 2)), &step * 2 + 1);
                        let (odd, exists) =
                            (weigh(b, &next.lesser(&keys.count - 1)), b.size_less(next, &keys.count));
                        let odd = b.select(exists, odd, zero);
                        (pairs.weights, pairs::join(b, [even, odd]), b.add(even, odd))
                    }
                    None => {
                        let weights = weigh(b, &step);
                        (self.weights, weights, weights)
                    }
                };
                b.store(array, address(&step), stored);
                b.update(added, |b, so_far| b.add(so_far, total));
            });
            let decay = weight(b, old_peak, peak);
            let (old_total, added) = (self.statistic(b, panel, Statistic::Total, &vector), b.read(added));
            let total = b.mul_add(old_total, decay, added);
            for (which, value) in
                [(Statistic::Peak, peak), (Statistic::Total, total), (Statistic::Decay, decay)]
            {
                self.set_statistic(b, panel, which, &vector, value);
            }
        });
    }

    /// Adds a block's values, by their weights, to the decayed sums.
    fn mix(&mut self, b: &mut Builder, panel: &Panel, keys: &Keys) {
        let (Heads { attention, .. }, ty, width) = (*self.heads, self.ty, self.width());
        let cover = Cover::new(&self.heads.width.into(), self.tile.rows, 1..=usize::MAX);
        b.repeat(&cover.tiles, |b, tile| {
            let (first, height) = cover.place(b, &tile);
            let corner = self.sum_address(panel, &first, 0);
            tile::specialise(b, &panel.vectors, &self.widths.clone(), &mut |b, vectors| {
                cover.specialise(b, &height, |b, rows| {
                    b.routine(|b| {
                        let sums = Sums::new(b, ty, rows, vectors);
                        tile::unrolled(b, &sums, &self.product.steps(&keys.count), |b, step| {
                            let left = |b: &mut Builder, row: usize| match self.pairs {
                                Some(pairs) => pairs.values(b, &step, &(&first + row)),
                                None => {
                                    let at = extended(&self.head.result, &keys.first + &step, &first + row);
                                    self.frame.element(b, attention.values, &at, None)
                                }
                            };
                            let weights = self.pairs.map_or(self.weights, |pairs| pairs.weights);
                            sums.step(b, self.product, left, |b, vector| {
                                b.load(ty.of(self.product.lane()), weights, &step * width + vector * ty.lanes)
                            });
                        });
                        for (row, vector, sum) in sums.all() {
                            let address = &corner + (row * width + vector * ty.lanes);
                            let (old, decay) = (
                                b.load(ty, self.sums, &address),
                                self.statistic(b, panel, Statistic::Decay, vector),
                            );
                            let added = b.read(sum);
                            let new = b.mul_add(old, decay, added);
                            b.store(self.sums, address, new);
                        }
                    })
                });
            });
        });
    }

    /// Carries the sums of values and the total of the weights. What was carried before shrinks to the present peak.
    fn carry(&self, b: &mut Builder, panel: &Panel, carry: Carry) {
        let rows = self.heads.width;
        b.repeat(&panel.vectors, |b, vector| {
            let [old_peak, peak, total] = [Statistic::CarriedPeak, Statistic::Peak, Statistic::Total]
                .map(|which| self.statistic(b, panel, which, &vector));
            let decay = Some(weight(b, old_peak, peak));
            b.repeat(rows, |b, row| {
                let sum = b.load(self.ty, self.sums, self.sum_address(panel, &row, &vector));
                let rest = carry.take(b, sum, &self.address(panel, rows + 1, &row, &vector), decay);
                b.store(self.sums, self.sum_address(panel, row, &vector), rest);
            });
            let rest = carry.take(b, total, &self.address(panel, rows + 1, rows, &vector), decay);
            self.set_statistic(b, panel, Statistic::Total, &vector, rest);
            self.set_statistic(b, panel, Statistic::CarriedPeak, &vector, peak);
        });
    }

    /// Divides the sums by their totals, transposes them back, and stores them.
    fn end(&mut self, b: &mut Builder, panel: &Panel) {
        let (Heads { epilogue, queries, width, .. }, ty) = (*self.heads, self.ty);
        let square = b.private(ty.dtype, ty.lanes * ty.lanes);
        b.repeat(&panel.vectors, |b, vector| {
            let total = self.statistic(b, panel, Statistic::Total, &vector);
            let (reciprocal, first) = (self.heads.reciprocal(b, total), &panel.first + &vector * ty.lanes);
            b.repeat(width.div_ceil(ty.lanes), |b, part| {
                let lanes = Lanes::clipped(b, &width.into(), part * ty.lanes, ty.lanes);
                let mean = |row: usize| {
                    let sum = b.load(ty, self.sums, self.sum_address(panel, &lanes.first + row, &vector));
                    self.heads.normalise(b, sum, reciprocal)
                };
                let means: Vec<Value> = (0..ty.lanes).map(mean).collect();
                for (row, column) in maths::transpose(b, &means).into_iter().enumerate() {
                    b.store(square, row * ty.lanes, column);
                }
                b.repeat((queries - &first).lesser(ty.lanes), |b, row| {
                    let result = b.load(ty, square, &row * ty.lanes);
                    let at = extended(&self.head.result, b.index(&first + row, queries), lanes.position());
                    self.frame.conclude(b, epilogue, result, &at, &lanes);
                });
            });
        });
    }
}
