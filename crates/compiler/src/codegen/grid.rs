//! Shares a kernel's work among workgroups whose number follows the number of threads.
//!
//! The work is a sequence of *tasks*, and a workgroup takes a run of them. A device gives each thread a
//! run of workgroups, so kernels that go through a tensor in the same order leave each part of it with
//! one core. No task is part of a sum, so the number of workgroups changes no bit.

use precast_kernel::Builder;
use precast_tensor::Size;

use super::UNBOUNDED;

/// About how many elements take a few microseconds to read. Less work than this is not shared.
pub const GRAIN: usize = 8192;

/// Into how many workgroups a grain may be cut, where threads would otherwise be idle.
pub const GRAIN_PARTS: usize = 4;

/// With this many workgroups each, threads that run at different speeds still finish nearly together.
const AMPLE_ROUNDS: usize = 12;

/// How many workgroups share so many `tasks`, each of which reads about `cost` elements.
pub fn for_tasks(threads: &Size, tasks: &Size, cost: &Size) -> Size {
    let grains = (tasks * cost).floor_div(GRAIN);
    let most = most_workgroups(tasks, &grains);
    if threads.is(1) || most.known_at_most(1) {
        return tasks.lesser(1);
    }
    (threads * grains.floor_div(threads).greater(1).lesser(AMPLE_ROUNDS)).lesser(most)
}

/// The most workgroups that so many `tasks`, and `grains` of work, are worth.
pub fn most_workgroups(tasks: &Size, grains: &Size) -> Size {
    (grains * GRAIN_PARTS).greater(1).lesser(tasks)
}

/// How many workgroups share `tasks` that come in `blocks`, which are best kept whole. Where blocks are
/// few they are cut, so that each thread has as many tasks as any other. They are cut further, for
/// the sake of threads that run slower, only as long as a workgroup keeps the `fewest` tasks.
pub fn for_blocks(threads: &Size, blocks: &Size, tasks: &Size, fewest: usize) -> Size {
    // More threads than this would not shorten the longest share.
    let useful = tasks.ceil_div(tasks.ceil_div(threads));
    let whole_rounds = blocks.ceil_div(threads);
    let wanted_rounds = tasks.floor_div(threads * fewest).lesser(AMPLE_ROUNDS * 2 / 3);
    let cut = useful * wanted_rounds.floor_div(&whole_rounds).greater(1) * whole_rounds;
    blocks.less_than((threads - 1) * AMPLE_ROUNDS).choose(cut.lesser(tasks), blocks)
}

/// One of the workgroups of a kernel, as that kernel sees it.
pub struct Workgroup {
    /// The grid, as the dispatch works it out.
    pub grid: [Size; 3],
    pub(super) number: Size,
    pub(super) count: Size,
}

impl Workgroup {
    /// Its share of so many `tasks`, which the caller knows to be no more than `most`.
    pub fn share(&self, b: &mut Builder, tasks: &Size, most: impl Into<Size>) -> Span {
        Part { from: self.number.clone(), to: &self.number + 1, whole: self.count.clone() }.of(b, tasks, most)
    }

    /// Runs `body` for each task of its share.
    pub fn each_task(&self, b: &mut Builder, tasks: &Size, body: impl FnOnce(&mut Builder, Size)) {
        let share = self.share(b, tasks, tasks);
        b.repeat(&share.count, |b, n| {
            let task = b.index(&share.first + n, tasks);
            body(b, task);
        });
    }

    /// Runs `body` for each of so many equal `blocks` that its share reaches, with its part of that block.
    pub fn each_block(&self, b: &mut Builder, blocks: &Size, body: impl FnOnce(&mut Builder, Size, &Part)) {
        let Self { number, count, .. } = self;
        if count.is(1) {
            return b.repeat(blocks, |b, block| body(b, block, &Part::all()));
        }
        // These count in fractions of a block, of which `count` make a whole one.
        let named = b.index(blocks.clone(), UNBOUNDED);
        let (start, end) = (number * &named, (number + 1) * &named);
        let first = b.index(start.floor_div(count), blocks);
        let reached = b.index(end.ceil_div(count) - &first, blocks + 1);
        b.repeat(reached, |b, n| {
            let block = b.index(&first + n, blocks);
            let from = b.index((&start - &block * count).greater(0), count);
            let to = b.index((&end - &block * count).lesser(count), count + 1);
            body(b, block, &Part { from, to, whole: count.clone() });
        });
    }
}

/// What lies between two fractions of something.
pub struct Part {
    from: Size,
    to: Size,
    whole: Size,
}

impl Part {
    fn all() -> Self {
        Self { from: 0.into(), to: 1.into(), whole: 1.into() }
    }

    /// This part of so many `tasks`, which the caller knows to be no more than `most`.
    pub fn of(&self, b: &mut Builder, tasks: &Size, most: impl Into<Size>) -> Span {
        if self.whole.is(1) {
            return Span { first: 0.into(), count: tasks.clone() };
        }
        let named = b.index(tasks.clone(), UNBOUNDED);
        let [first, end] = [&self.from, &self.to].map(|end| (end * &named).floor_div(&self.whole));
        Span { first: b.index(first.clone(), tasks), count: b.index(end - first, most.into() + 1) }
    }
}

/// Some consecutive tasks.
#[derive(Clone)]
pub struct Span {
    /// The number of the first.
    pub first: Size,
    /// How many there are.
    pub count: Size,
}

impl Span {
    /// One of the `blocks` nearly equal ones into which `tasks` are cut. None has more than `most`.
    pub fn block(b: &mut Builder, (block, blocks): (&Size, &Size), tasks: &Size, most: usize) -> Self {
        if most == 1 || blocks * most == *tasks {
            return Self { first: block * most, count: most.into() };
        }
        Part { from: block.clone(), to: block + 1, whole: blocks.clone() }.of(b, tasks, most)
    }

    /// A `part` of these tasks, of which there are at most `most`.
    pub fn cut(&self, b: &mut Builder, part: &Part, most: usize) -> Self {
        let Self { first, count } = part.of(b, &self.count, most);
        Self { first: first + &self.first, count }
    }
}
