//! What a contraction does for one tile: staging its weights, summing a slab, and its epilogue.

use precast_kernel::{Array, Builder, Type, Value};
use precast_tensor::Size;

use super::slabs::Slab;
use super::{Contraction, Place, Workspace};
use crate::backend::cpu::tile::{self, Sums};
use crate::codegen::summation::Blocks;
use crate::codegen::{Lanes, UNBOUNDED};
use crate::index;
use crate::schedule::panels::Corner;

/// The most tiles that share the prefetching of a slab. Any piece of a column that has so many does it all.
const PREFETCHING_TILES: usize = 12;

impl Contraction<'_> {
    /// How many steps share their scales, if slabs are made of such blocks.
    fn block_steps(&self, workspace: &Workspace) -> Option<usize> {
        let block = workspace.panels?.block()?;
        (block % 2 == 0 && self.slabs.are_multiples_of(self.problem, block)).then_some(block)
    }

    /// How many steps of a row one load takes. Steps that come in `blocks` go in pairs.
    fn steps_together(&self, blocks: Option<usize>) -> usize {
        let most = if blocks.is_some() { self.problem.step.reach.min(2) } else { self.problem.step.reach };
        let fits = |&count: &usize| {
            count <= most && self.problem.stride.is(1) && self.slabs.are_multiples_of(self.problem, count)
        };
        [4, 2].into_iter().find(fits).unwrap_or(1)
    }

    /// How many vectors of the tile that starts at `column` exist.
    fn vectors_at(&self, column: &Size) -> Size {
        match self.problem.columns.round_up(self.ty.lanes).modulo(self.width).is(0) {
            true => self.blocking.tile.vectors.into(),
            false => {
                (&self.problem.columns - column).ceil_div(self.ty.lanes).lesser(self.blocking.tile.vectors)
            }
        }
    }

    /// A vector of the right operand, from where it lies.
    fn weights(&mut self, b: &mut Builder, workspace: &Workspace, at: &Corner) -> Value {
        if let Some(panels) = workspace.panels {
            return panels.load(b, at, self.ty.lanes);
        }
        let lanes = Lanes::clipped(b, &self.problem.columns, at.column.clone(), self.ty.lanes);
        let (problem, steps) = (self.problem, self.problem.run_steps());
        let mut row = |b: &mut Builder, depth: &Size| {
            let index = problem.right_index(&at.matrix, depth, lanes.position());
            let element = self.frame.element(b, problem.right, &index, Some(&lanes));
            b.splat(element, lanes.width)
        };
        if problem.step.is_plain() {
            return row(b, &at.step);
        }
        let [run, step] =
            index::unflatten(&at.step, &[problem.runs.into(), steps]).try_into().expect("two axes");
        problem.step.join(b, &step, &problem.run, |b, element| {
            let depth = b.index(&run * &problem.run + element, &problem.run * problem.runs);
            row(b, &depth)
        })
    }

    /// Copies one slab of one tile across into the form that tiles read.
    pub(super) fn stage(
        &mut self,
        b: &mut Builder,
        workspace: &Workspace,
        staged: Array,
        slab: &Slab,
        column: &Size,
    ) {
        let (lanes, vectors) = (self.ty.lanes, self.vectors_at(column));
        if self.is_turned() {
            return self.stage_turned(b, workspace, staged, slab, (column, &vectors));
        }
        let stride = self.block_steps(workspace);
        b.repeat(self.slabs.runs, |b, run| {
            each_step(b, &Blocks::NONE, &slab.steps, stride, (1, 1), |b, step, _| {
                for vector in 0..self.blocking.tile.vectors {
                    let at = self.corner(workspace, slab, &run, &step, column + vector * lanes);
                    let exists = b.size_less(vector, &vectors);
                    b.branch(exists, |b, exists| {
                        let weights =
                            if exists { self.weights(b, workspace, &at) } else { b.constant(self.ty, 0) };
                        b.store(
                            staged,
                            (&run * &self.slabs.steps + &step) * self.width + vector * lanes,
                            weights,
                        );
                    });
                }
            });
        });
    }

    /// Adds one slab to the sums of one tile.
    pub(super) fn accumulate(
        &mut self,
        b: &mut Builder,
        workspace: &Workspace,
        slab: &Slab,
        place: &Place,
        next: &Corner,
    ) {
        let (problem, ty, width) = (self.problem, self.ty, self.width);
        let stride = self.block_steps(workspace).filter(|_| workspace.staged.is_none());
        let unroll =
            if self.slabs.are_multiples_of(problem, self.blocking.unroll) { self.blocking.unroll } else { 1 };
        let together = self.steps_together(stride);
        let block = (&self.slabs.steps * self.slabs.runs, width);
        let prefetch = workspace.panels.filter(|_| self.blocking.prefetches);
        let prefetch = prefetch.map(|panels| match problem.rows.fixed() {
            Some(_) => {
                let sharers = self.blocking.tiles_down.min(PREFETCHING_TILES);
                panels.share(b, next, (&block.0, block.1), &place.local_down.lesser(sharers - 1), sharers)
            }
            None => {
                panels.share_among_any(b, next, (&block.0, block.1), &place.local_down, &place.tiles_down)
            }
        });
        let widths = tile::widths(&problem.columns.ceil_div(ty.lanes), self.blocking.tile.vectors);
        let rows: Vec<(Array, Size)> = (0..self.cover.tallest())
            .map(|row| {
                self.frame.locate(b, problem.left, &problem.row_index(&workspace.matrix, &(&place.row + row)))
            })
            .collect();

        let starts = row_starts(b, &rows);
        let (cover, used) = (self.cover.clone(), self.vectors_at(&place.column));
        let mut multiply = |b: &mut Builder, starts: &[Size], vectors: usize| {
            let height = starts.len();
            // An instruction that takes several rows is filled up with the last.
            let sums = Sums::new(b, ty, height.next_multiple_of(problem.step.span()), vectors);
            let left = |b: &mut Builder, row: usize, depth: &Size| {
                let row = row.min(height - 1);
                b.load(Type::vector(problem.step.lane(), together), rows[row].0, &starts[row] + depth)
            };
            if let Some(lists) = workspace.split_off {
                let is_first = b.size_less(&slab.number, 1);
                b.when(is_first, |b| {
                    for vector in 0..vectors {
                        let column = &place.column + vector * ty.lanes;
                        lists.each(b, ty, (&workspace.matrix, &column), |b, step, weights| {
                            let depth = problem.step_offset(&step);
                            sums.column(vector).step(
                                b,
                                problem.step,
                                |b, row| left(b, row, &depth),
                                |_, _| weights,
                            );
                        });
                    }
                });
            }

            let (runs, run_steps, block) = (self.slabs.runs, self.slabs.steps.clone(), self.blocking.block);
            let mut add = |b: &mut Builder, run: &Size, step: Size, in_round: usize| {
                let offset = problem.run_offset(&(&slab.first_run + run));
                let depth = problem.step.start(&(&slab.first_step + &step)) * &problem.stride + offset;
                let in_slab = run * &run_steps + &step;
                let right = |b: &mut Builder, n: usize, vector: usize| match workspace.staged {
                    Some(staged) => b.load(ty, staged, (&in_slab + n) * width + vector * ty.lanes),
                    None => {
                        let column = &place.column + vector * ty.lanes;
                        let at = self.corner(workspace, slab, run, &(&step + n), column);
                        self.weights(b, workspace, &at)
                    }
                };
                sums.steps(b, problem.step, together, |b, row| left(b, row, &depth), right);
                if let Some(prefetch) = &prefetch {
                    let due = (0..together).filter(|n| (in_round + n).is_multiple_of(prefetch.period));
                    due.for_each(|n| prefetch.step(b, &(&in_slab + n)));
                }
            };
            sums.in_blocks(b, (&(&run_steps * runs), block), |b, blocks| {
                blocks.repeat(b, runs, &run_steps, |b, run| {
                    each_step(b, blocks, &slab.steps, stride, (unroll, together), |b, step, in_round| {
                        add(b, &run, step, in_round)
                    });
                });
            });
            let sums = sums.into_rows(b, problem.step, height);
            if problem.step.centres {
                self.undo_centring(b, workspace, slab, &place.column, &sums);
            }
            // Each slab is summed from zero, so that it rounds as a short sum does.
            let resumes = b.size_less(0, &slab.number);
            b.when(resumes, |b| sums.add_stored(b, workspace.sums, &place.kept, width));
            if !self.blocking.concludes_in_registers {
                return sums.store(b, workspace.sums, &place.kept, width);
            }
            let numbers: Vec<Size> =
                (0..height).map(|row| b.index(&place.row + row, &problem.rows)).collect();
            for (row, vector, sum) in sums.all() {
                let sum = b.read(sum);
                self.conclude_vector(b, workspace, sum, &numbers[row], &place.column + vector * ty.lanes);
            }
        };
        tile::specialise(b, &used, &widths, &mut |b, vectors| {
            cover.specialise(b, &place.height, |b, height| {
                b.routine(|b| multiply(b, &starts[..height], vectors));
            });
        });
    }

    /// Adds to the sums of the first slab what centring the left operand takes from the whole depth.
    fn undo_centring(&self, b: &mut Builder, workspace: &Workspace, slab: &Slab, column: &Size, sums: &Sums) {
        let panels = workspace.panels.expect("only packed weights are multiplied so");
        let (matrix, step) = (&workspace.matrix, self.problem.run_steps() * self.problem.runs);
        let is_first = b.size_less(&slab.number, 1);
        b.when(is_first, |b| {
            for (_, vector, sum) in sums.all() {
                let column = column + vector * self.ty.lanes;
                let at = Corner { matrix: matrix.clone(), step: step.clone(), column };
                let lost = panels.load(b, &at, self.ty.lanes);
                b.update(sum, |b, so_far| b.add(so_far, lost));
            }
        });
    }

    /// Carries a tile's sums into their totals, if that is due after `slab`.
    pub(super) fn carry(&self, b: &mut Builder, workspace: &Workspace, slab: &Slab, place: &Place) {
        let Some(totals) = workspace.totals else { return };
        totals.when_due(b, (&slab.number, &self.slabs.count), |b, carry| {
            let shape = [place.height.clone(), self.vectors_at(&place.column)];
            index::nest(b, &shape, &mut |b, at| {
                let address = &place.kept + &at[0] * self.width + &at[1] * self.ty.lanes;
                let sum = b.load(self.ty, workspace.sums, &address);
                let rest = carry.take(b, sum, &address, None);
                b.store(workspace.sums, address, rest);
            });
        });
    }

    /// Takes a tile's sums through the epilogue.
    pub(super) fn conclude(&mut self, b: &mut Builder, workspace: &Workspace, place: &Place) {
        let (problem, ty, vectors) = (self.problem, self.ty, self.vectors_at(&place.column));
        b.repeat(&place.height, |b, local_row| {
            let row = b.index(&place.row + &local_row, &problem.rows);
            for vector in 0..self.blocking.tile.vectors {
                let exists = b.size_less(vector, &vectors);
                b.when(exists, |b| {
                    let sum =
                        b.load(ty, workspace.sums, &local_row * self.width + &place.kept + vector * ty.lanes);
                    self.conclude_vector(b, workspace, sum, &row, &place.column + vector * ty.lanes);
                });
            }
        });
    }

    fn conclude_vector(
        &mut self,
        b: &mut Builder,
        workspace: &Workspace,
        sum: Value,
        row: &Size,
        column: Size,
    ) {
        let lanes = Lanes::clipped(b, &self.problem.columns, column, self.ty.lanes);
        let at = self.problem.result_index(&workspace.matrix, row, lanes.position());
        self.frame.conclude(b, self.epilogue, sum, &at, &lanes);
    }
}

/// A loop over `steps`, with `unroll` of them to a round. `body` takes so many `together`, and is told
/// the first and which of its round that is. Where steps come in blocks it goes a block and a pair at a time, so that
/// scales are loaded once for a block and a byte of two codes once for a pair.
fn each_step(
    b: &mut Builder,
    blocks: &Blocks,
    steps: &Size,
    block: Option<usize>,
    (unroll, together): (usize, usize),
    mut body: impl FnMut(&mut Builder, Size, usize),
) {
    let mut rounds = |b: &mut Builder, first: Size, steps: &Size, unroll: usize| {
        blocks.repeat(b, steps.floor_div(unroll), unroll, |b, round| {
            (0..unroll).step_by(together).for_each(|n| body(b, &round * unroll + &first + n, n))
        });
    };
    match block {
        Some(block) => blocks
            .repeat(b, steps.floor_div(block), block, |b, outer| rounds(b, outer * block, &block.into(), 2)),
        None => rounds(b, 0.into(), steps, unroll.max(together)),
    }
}

/// The addresses of a tile's rows. Rows at even distances share one register.
fn row_starts(b: &mut Builder, rows: &[(Array, Size)]) -> Vec<Size> {
    let named = b.index(rows[0].1.clone(), UNBOUNDED);
    let start = |(_, address): &(Array, Size)| match address - &rows[0].1 {
        distance if distance.fixed().is_some() => &named + distance,
        _ => b.index(address.clone(), UNBOUNDED),
    };
    rows.iter().map(start).collect()
}
