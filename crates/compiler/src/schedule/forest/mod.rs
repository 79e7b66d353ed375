//! Walks decision trees.
//!
//! ```text
//! task:  for each group of trees          which stays in the cache
//!            for each row of a block
//!                for each level           a step in each tree, so that their loads overlap
//!                totals += the leaves' votes
//! ```
//!
//! Features are compared as integer keys, which is quicker than as floats and needs no case for NaN.

mod table;

use precast_graph::{self as graph, Forest};
use precast_kernel::{Array, Builder, Type, Value, Variable};
use precast_tensor::{DType, Size, Tensor};

use super::sort::ordinal;
use super::tasks::each_task;
use crate::codegen::{Context, Frame, Lanes, Launch, Memory, maps};
use table::{Field, PAIR, Table, Votes};

/// How many trees are walked side by side. Each needs a register.
const GROUP_TREES: usize = 8;

/// How many rows go down a group of trees before the next group is fetched, where there is a cache.
const BLOCK_ROWS: usize = 32;

/// The most features whose keys are made ahead for a block of rows.
const MOST_STAGED: usize = 1024;

/// In deeper trees most ways are much shorter than the longest, so it pays to see whether all have ended.
const DEEP: usize = 12;

/// The dispatch for the forest `root`.
pub fn schedule(context: &Context, root: graph::Value, forest: &Forest) -> Launch {
    let rows = &context.graph[root].ty.shape[0];
    let block = if context.machine.l2_bytes > 0 { BLOCK_ROWS } else { 1 };
    let walk = Walk::new(context, root, forest);
    let cost = Size::from(block * walk.steps());
    each_task(context, (root, "forest"), &[rows.ceil_div(block)], &cost, |frame, b, task| {
        walk.write(frame, b, &task[0] * block, block);
    })
}

/// A forest, ready to be written into a kernel.
pub struct Walk<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    forest: &'a Forest,
    table: Table,
    features: usize,
    targets: usize,
    /// The type in which totals are combined: a vector, if each leaf has a row of them.
    total: Type,
    word: Type,
}

/// Some rows, and the arrays that their walks use.
struct Block {
    first: Size,
    count: Size,
    table: Array,
    /// For each row and [`Field::Column`], its key, if that is not made in each step.
    keys: Option<Array>,
    /// The result itself, or for vectors, rows that are padded to whole ones.
    totals: Array,
}

impl<'a> Walk<'a> {
    /// Lays out the table of the forest `root`.
    pub fn new(context: &'a Context<'a>, root: graph::Value, forest: &'a Forest) -> Self {
        let ty = &context.graph[root].ty;
        let targets = ty.shape[1].fixed().expect("a forest has a fixed number of targets") as usize;
        let lanes = context.machine.lanes_of(ty.dtype);
        let table = Table::new(forest, ty.dtype, targets, GROUP_TREES, lanes);
        let total = Type::vector(ty.dtype, if table.votes == Votes::Row { lanes } else { 1 });
        let word = Type::scalar(table.words.dtype());
        Self { context, root, forest, table, features: forest.features(), targets, total, word }
    }

    /// The most steps that a row takes.
    fn steps(&self) -> usize {
        self.table.depths.iter().sum::<usize>() * self.table.group
    }

    fn operand(&self) -> graph::Value {
        self.context.graph[self.root].inputs[0]
    }

    /// Computes up to `most` rows of the result from `first`, which exists.
    pub fn write(&self, frame: &mut Frame, b: &mut Builder, first: Size, most: usize) {
        let (rows, output) = (&self.context.graph[self.root].ty.shape[0], self.context.storage(self.root));
        let is_staged = most > 1 && (1..=MOST_STAGED.min(4 * self.steps())).contains(&self.features);
        let block = Block {
            count: if most == 1 { 1.into() } else { (rows - &first).lesser(most) },
            first,
            table: frame.bind(b, &Memory::Constant(self.table.words.bytes().clone()), self.word.dtype, false),
            keys: is_staged.then(|| b.local(self.word.dtype, most * self.key_pitch())),
            totals: match self.total.lanes {
                1 => frame.bind(b, &output.memory, output.dtype, true),
                lanes => b.local(output.dtype, most * self.targets.next_multiple_of(lanes)),
            },
        };
        frame.traffic_bytes = &frame.traffic_bytes + self.table.words.bytes().len();

        b.repeat(&block.count, |b, row| {
            let identity = maps::identity(b, self.forest.combine, self.total);
            self.each_total(b, |b, target| {
                b.store(block.totals, self.total_at(&block, &row, target), identity)
            });
            if let Some(keys) = block.keys {
                self.stage(frame, b, &block, keys, &row);
            }
        });
        b.repeat(self.table.depths.len(), |b, group| {
            let depth = self.depth(frame, b, &group);
            b.repeat(&block.count, |b, row| {
                let leaves = self.descend(frame, b, &block, &row, (&group, &depth));
                self.vote(b, &block, &row, &leaves);
            });
        });
        if self.total.lanes > 1 {
            b.repeat(&block.count, |b, row| {
                self.each_total(b, |b, target| {
                    let totals =
                        b.load(self.total, block.totals, self.total_at(&block, &row, target.clone()));
                    let lanes = Lanes::clipped(b, &self.targets.into(), target, self.total.lanes);
                    frame.store(b, output, &[&block.first + &row, lanes.position()], &lanes, totals);
                });
            });
        }
    }

    /// Runs `body` with the first target of each of a row's totals.
    fn each_total(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Size)) {
        b.repeat(self.targets.div_ceil(self.total.lanes), |b, n| body(b, n * self.total.lanes));
    }

    fn total_at(&self, block: &Block, row: &Size, target: Size) -> Size {
        match self.total.lanes {
            1 => self.context.storage(self.root).address(&[&block.first + row, target]),
            lanes => row * self.targets.next_multiple_of(lanes) + target,
        }
    }

    fn key_pitch(&self) -> usize {
        2 * self.features.next_multiple_of(self.context.lanes())
    }

    /// The keys of `x` where NaN is the least, and where it is the greatest.
    fn keys(&self, b: &mut Builder, x: Value) -> [Value; 2] {
        let (signed, is_number) = (ordinal(b, x), b.equal(x, x));
        let unsigned = b.bitcast(signed, self.word.dtype);
        let key = b.xor(unsigned, 1i64 << (self.word.dtype.bits() - 1));
        [b.select(is_number, key, 0), key]
    }

    /// Makes both keys of each feature of a row.
    fn stage(&self, frame: &mut Frame, b: &mut Builder, block: &Block, staged: Array, row: &Size) {
        let (features, width) = (Size::from(self.features), self.context.machine.lanes_of(self.word.dtype));
        Lanes::sweep(b, &features, (&0.into(), &features), width, |b, lanes| {
            let x = frame.element(b, self.operand(), &[&block.first + row, lanes.position()], Some(lanes));
            let x = b.splat(x, width);
            let keys = self.keys(b, x);
            for (half, keys) in precast_kernel::maths::weave(b, &keys).into_iter().enumerate() {
                b.store(staged, row * self.key_pitch() + &lanes.first * 2 + half * width, keys);
            }
        });
    }

    fn key(&self, frame: &mut Frame, b: &mut Builder, block: &Block, row: &Size, column: Value) -> Value {
        if let Some(staged) = block.keys {
            let column = b.index_from(column, 2 * self.features);
            return b.load(self.word, staged, row * self.key_pitch() + column);
        }
        let (feature, side) = (b.shr(column, 1), b.and(column, 1));
        let feature = b.index_from(feature, self.features);
        let x = frame.element(b, self.operand(), &[&block.first + row, feature], None);
        let ([low, high], nan_is_least) = (self.keys(b, x), b.equal(side, 0));
        b.select(nan_is_least, low, high)
    }

    fn deepest(&self) -> usize {
        self.table.depths.iter().copied().max().unwrap_or(0)
    }

    fn depth(&self, frame: &mut Frame, b: &mut Builder, group: &Size) -> Size {
        if self.table.depths.iter().all(|&depth| depth == self.deepest()) {
            return self.deepest().into();
        }
        let depths = Tensor::vector(self.table.depths.iter().map(|&depth| depth as u32).collect());
        let depths = frame.bind(b, &Memory::Constant(depths.bytes().clone()), DType::U32, false);
        let depth = b.load(Type::scalar(DType::U32), depths, group);
        b.index_from(depth, self.deepest() + 1)
    }

    /// A word of the table as an address in it.
    fn address(&self, b: &mut Builder, word: Value) -> Size {
        b.index_from(word, self.table.words.len())
    }

    /// The [`Field::Votes`] of the leaves that a row reaches in a group of trees.
    fn descend(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        block: &Block,
        row: &Size,
        (group, depth): (&Size, &Size),
    ) -> Vec<Value> {
        let root = |tree: usize| {
            let address = b.size((group * self.table.group + tree) * PAIR + self.table.roots);
            let address = b.convert(address, self.word.dtype);
            b.variable(address)
        };
        let slots: Vec<Variable> = (0..self.table.group).map(root).collect();
        let read = |b: &mut Builder, slot: Variable| {
            let slot = b.read(slot);
            let slot = self.address(b, slot);
            move |b: &mut Builder, field: Field| b.load(self.word, block.table, &slot + field as usize)
        };
        let mut step = |b: &mut Builder| {
            for &slot in &slots {
                let field = read(b, slot);
                let column = field(b, Field::Column);
                let (key, threshold) = (self.key(frame, b, block, row, column), field(b, Field::Threshold));
                let (next, is_greater) = (field(b, Field::Next), b.less(threshold, key));
                let side = b.convert(is_greater, self.word.dtype);
                let next = b.add(next, side);
                b.assign(slot, next);
            }
        };
        if self.deepest() <= DEEP {
            b.repeat(depth, |b, _| step(b));
        } else {
            // Addresses only fall, so their sum stays the same only if all do.
            let sum = |b: &mut Builder| {
                let addresses: Vec<Value> = slots.iter().map(|&slot| b.read(slot)).collect();
                addresses[1..].iter().fold(addresses[0], |sum, &address| b.add(sum, address))
            };
            let yes = b.constant(Type::scalar(DType::Bool), 1);
            let is_moving = b.variable(yes);
            b.repeat(depth.ceil_div(2), |b, _| {
                let goes_on = b.read(is_moving);
                b.when(goes_on, |b| {
                    let [before, after] = [(); 2].map(|()| {
                        step(b);
                        sum(b)
                    });
                    let has_moved = b.less(after, before);
                    b.assign(is_moving, has_moved);
                });
            });
        }
        slots.iter().map(|&slot| read(b, slot)(b, Field::Votes)).collect()
    }

    /// Combines the votes of some leaves into the totals of a row.
    fn vote(&self, b: &mut Builder, block: &Block, row: &Size, leaves: &[Value]) {
        let combine = |b: &mut Builder, target: Size, weights: &[Value]| {
            let address = self.total_at(block, row, target);
            let mut total = b.load(self.total, block.totals, &address);
            for &weight in weights {
                let weight = b.bitcast(weight, self.total.dtype);
                total = maps::combine(b, self.forest.combine, total, weight);
            }
            b.store(block.totals, address, total);
        };
        match self.table.votes {
            Votes::Weight => combine(b, 0.into(), leaves),
            Votes::Row => {
                let rows: Vec<Size> = leaves.iter().map(|&leaf| self.address(b, leaf)).collect();
                self.each_total(b, |b, target| {
                    let load =
                        |row: &Size| b.load(self.total.of(self.word.dtype), block.table, row + &target);
                    let weights: Vec<Value> = rows.iter().map(load).collect();
                    combine(b, target, &weights);
                });
            }
            Votes::List(count) => {
                for &leaf in leaves {
                    let list = self.address(b, leaf);
                    let count = count.map(Size::from).unwrap_or_else(|| {
                        let count = b.load(self.word, block.table, &list);
                        b.index_from(count, self.targets + 1)
                    });
                    b.repeat(count, |b, n| {
                        let [target, weight] =
                            [1, 2].map(|word| b.load(self.word, block.table, &n * 2 + &list + word));
                        let target = b.index_from(target, self.targets);
                        combine(b, target, &[weight]);
                    });
                }
            }
        }
    }
}
