//! Matrix products and dense or grouped convolutions, tiled for registers and caches.
//!
//! ```text
//! workgroup:  for each slab of the depth
//!                 for each tile across       weights come from the cache or are staged there
//!                     for each tile down     the next weights are prefetched meanwhile
//!                         sums += rows × weights, and after the last slab, the epilogue
//! ```

mod blocking;
mod problem;

use std::ops::RangeInclusive;

use precast_graph::Op;
use precast_kernel::{Array, Builder, Type, Value};
use precast_tensor::Size;

use super::pack::{Corner, Packed, Panels};
use super::product::Product;
use super::tile::{self, Cover, Sums};
use super::{Context, Launch, by_count};
use crate::choices::Chooser;
use crate::frame::{Frame, Lanes};
use crate::fuse::Epilogue;

use blocking::Blocking;
use problem::Problem;

/// Up to this many rows make one tile, whose speed is that of the memory.
const FEW_ROWS: usize = 3;

/// The dispatches for a product with its epilogue, if its types are those that tiles take.
pub fn schedule(context: &Context, epilogue: &Epilogue, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let problem = Problem::new(context, epilogue.source)?;
    let packed = problem.packed();
    if problem.step != Product::Single {
        // Only a temporary has room to be read past its end, and only bytes there are sure to be harmless.
        let (_, storage, _) = context.locate(problem.left, &problem.row_index(&0.into(), &0.into()));
        let is_safe = !problem.step.reads_past(&problem.run) || storage.has_slack;
        (packed.is_some() && problem.stride.is(1) && is_safe).then_some(())?;
    }
    Some(by_count(&problem.rows, FEW_ROWS, |few| {
        let (blocking, rows) = match few {
            true => (Blocking::for_few_rows(&problem, context.target, FEW_ROWS, chooser), 1..=FEW_ROWS),
            false => (Blocking::for_many_rows(&problem, context.target, chooser), FEW_ROWS + 1..=usize::MAX),
        };
        Contraction::new(context, epilogue, &problem, packed.as_ref(), blocking, rows).write()
    }))
}

/// The depth, cut into slabs of whole runs or of equal parts of one.
struct Slabs {
    count: Size,
    runs: usize,
    parts: Size,
    steps: Size,
}

/// One of the slabs.
struct Slab {
    number: Size,
    first_run: Size,
    first_step: Size,
    steps: Size,
}

impl Slabs {
    fn new(problem: &Problem, most_steps: usize) -> Self {
        let run = problem.run_steps();
        let parts = run.ceil_div(most_steps).greater(1);
        // Whole blocks of quantised weights, and whole pairs of steps, stay in one slab.
        let steps = if run.fixed().is_some() {
            run.ceil_div(&parts).round_up(32).lesser(&run)
        } else {
            most_steps.into()
        };
        let parts = run.ceil_div(steps.greater(1)).greater(1);
        let fits = |&runs: &usize| problem.runs % runs == 0 && (&run * runs).known_at_most(most_steps);
        let runs = (1..=problem.runs).rfind(fits).unwrap_or(1);
        Self { count: &parts * (problem.runs / runs), runs, parts, steps }
    }

    /// Whether `count` divides the steps of every slab.
    fn are_multiples_of(&self, problem: &Problem, count: usize) -> bool {
        self.steps.modulo(count).is(0) && problem.run_steps().modulo(count).is(0)
    }

    fn nth(&self, problem: &Problem, number: Size) -> Slab {
        let (run, first_step) = (problem.run_steps(), number.modulo(&self.parts) * &self.steps);
        let steps = if &self.steps * &self.parts == run {
            self.steps.clone()
        } else {
            (run - &first_step).lesser(&self.steps)
        };
        Slab { first_run: number.floor_div(&self.parts) * self.runs, first_step, steps, number }
    }
}

/// One kernel, as it is written.
struct Contraction<'a> {
    frame: Frame<'a>,
    epilogue: &'a Epilogue,
    problem: &'a Problem<'a>,
    packed: Option<&'a Packed>,
    blocking: Blocking,
    cover: Cover,
    slabs: Slabs,
    /// The type of a vector of sums.
    ty: Type,
    /// How many columns a tile has.
    width: usize,
    name: &'static str,
}

/// Where the tiles of a workgroup find their weights and keep their sums.
struct Workspace<'a> {
    matrix: Size,
    panels: Option<Panels<'a>>,
    /// One slab of one tile across, where the weights cannot be used as they lie.
    staged: Option<Array>,
    sums: Array,
}

impl<'a> Contraction<'a> {
    fn new(
        context: &'a Context<'a>,
        epilogue: &'a Epilogue,
        problem: &'a Problem<'a>,
        packed: Option<&'a Packed>,
        mut blocking: Blocking,
        rows: RangeInclusive<usize>,
    ) -> Self {
        if packed.is_none() {
            blocking.steps = blocking.steps.min(256);
        }
        let slabs = Slabs::new(problem, blocking.steps);
        blocking.concludes_in_registers &= slabs.count.is(1) && problem.columns.fixed().is_some();
        Self {
            frame: Frame::new(context, Some(epilogue.end())),
            cover: Cover::new(&problem.rows, blocking.tile.rows, rows),
            slabs,
            ty: Type::vector(problem.dtype(), context.lanes()),
            width: blocking.tile.vectors * context.lanes(),
            name: if context.graph[epilogue.source].op == Op::MatMul { "matmul" } else { "conv" },
            epilogue,
            problem,
            packed,
            blocking,
        }
    }

    fn write(mut self) -> Launch {
        let Blocking { tiles_down, tiles_across, shares_weights, .. } = self.blocking;
        let problem = self.problem;
        let across = problem.columns.ceil_div(self.width);
        let blocks = [across.ceil_div(tiles_across), self.cover.tiles.ceil_div(tiles_down)];
        let order = if shares_weights { [1, 0] } else { [0, 1] };
        let grid = [blocks[order[0]].clone(), blocks[order[1]].clone(), problem.matrices.clone()];

        let mut builder = Builder::new(&grid);
        let b = &mut builder;
        let workgroup = b.workgroup();
        let (first_across, count_across) = share(b, &workgroup[order[0]], &blocks[0], &across, tiles_across);
        let down = share(b, &workgroup[order[1]], &blocks[1], &self.cover.tiles, tiles_down);

        // Widening narrow weights is worth doing once, where several tiles read them.
        let is_staged = self.packed.is_none_or(|packed| packed.is_narrow() && tiles_down > 2);
        let tile_size = self.cover.tallest() * self.width;
        let kept_tiles = if self.slabs.count.is(1) { 1 } else { tiles_across * tiles_down };
        let workspace = Workspace {
            matrix: workgroup[2].clone(),
            panels: self.packed.map(|packed| packed.bind(b, &mut self.frame)),
            staged: is_staged
                .then(|| b.local(self.ty.dtype, &self.slabs.steps * (self.slabs.runs * self.width))),
            sums: b.local(self.ty.dtype, kept_tiles * tile_size),
        };

        b.repeat(self.slabs.count.clone(), |b, slab| {
            let slab = self.slabs.nth(problem, slab);
            b.repeat(&count_across, |b, local_across| {
                let tile_across = b.index(&first_across + &local_across, &across);
                let column = &tile_across * self.width;
                // After the last tile across comes the next slab, and after that the next workgroup.
                let wraps = Size::from(1) - (&local_across + 1).less_than(&count_across);
                let has_next_slab = (&slab.number + 1).less_than(&self.slabs.count);
                let next_slab = (&slab.number + wraps.clone()).modulo(&self.slabs.count);
                let next_slab = self.slabs.nth(problem, b.index(next_slab, &self.slabs.count));
                let next_across = (wraps * has_next_slab).choose(&first_across, &tile_across + 1);
                let next_column = b.index(next_across, &across + 1) * self.width;
                let next = self.corner(&workspace, &next_slab, &0.into(), &0.into(), next_column);

                if let Some(staged) = workspace.staged {
                    self.stage(b, &workspace, staged, &slab, &column);
                }
                b.repeat(&down.1, |b, local_down| {
                    let kept = if kept_tiles == 1 {
                        0.into()
                    } else {
                        (&local_across * tiles_down + &local_down) * tile_size
                    };
                    let (row, height) = self.cover.place(b, &(&down.0 + &local_down));
                    let place = Place { row, height, column: column.clone(), kept, local_down };
                    self.accumulate(b, &workspace, &slab, &place, &next);
                    let is_last = b.size_less(&self.slabs.count - 2, &slab.number);
                    if !self.blocking.concludes_in_registers {
                        b.when(is_last, |b| self.conclude(b, &workspace, &place));
                    }
                });
            });
        });
        self.frame.finish(builder, self.name, grid)
    }

    /// The position in the weights of a step of one of a slab's runs.
    fn corner(&self, workspace: &Workspace, slab: &Slab, run: &Size, step: &Size, column: Size) -> Corner {
        let step = (&slab.first_run + run) * self.problem.run_steps() + &slab.first_step + step;
        Corner { matrix: workspace.matrix.clone(), step, column }
    }

    /// How many steps share their scales, if slabs are made of such blocks.
    fn block_steps(&self, workspace: &Workspace) -> Option<usize> {
        let block = workspace.panels?.block()?;
        (block % 2 == 0 && self.slabs.are_multiples_of(self.problem, block)).then_some(block)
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

    /// Copies one slab of one tile across into the form that tiles read.
    fn stage(&mut self, b: &mut Builder, workspace: &Workspace, staged: Array, slab: &Slab, column: &Size) {
        let (problem, lanes, vectors) = (self.problem, self.ty.lanes, self.vectors_at(column));
        let stride = self.block_steps(workspace);
        b.repeat(self.slabs.runs, |b, run| {
            each_step(b, &slab.steps, stride, 1, |b, step, _| {
                for vector in 0..self.blocking.tile.vectors {
                    let at = self.corner(workspace, slab, &run, &step, column + vector * lanes);
                    let exists = b.size_less(vector, &vectors);
                    b.branch(exists, |b, exists| {
                        let weights = match workspace.panels {
                            _ if !exists => b.constant(self.ty, 0),
                            Some(panels) => panels.load(b, &at, lanes),
                            None => {
                                let lanes = Lanes::clipped(b, &problem.columns, at.column.clone(), lanes);
                                let index = problem.right_index(&at.matrix, &at.step, lanes.position());
                                let element = self.frame.element(b, problem.right, &index, Some(&lanes));
                                b.splat(element, lanes.width)
                            }
                        };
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
    fn accumulate(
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
        let block = (&self.slabs.steps * self.slabs.runs, width);
        let prefetch = workspace.panels.filter(|_| self.blocking.prefetches);
        let prefetch = prefetch.map(|panels| {
            panels.share(b, next, (&block.0, block.1), &place.local_down, self.blocking.tiles_down)
        });
        let widths = tile::widths(&problem.columns.ceil_div(ty.lanes), self.blocking.tile.vectors);
        let rows: Vec<(Array, Size)> = (0..self.cover.tallest())
            .map(|row| {
                self.frame.locate(b, problem.left, &problem.row_index(&workspace.matrix, &(&place.row + row)))
            })
            .collect();

        let (cover, used) = (self.cover.clone(), self.vectors_at(&place.column));
        let mut multiply = |b: &mut Builder, starts: &[Size], vectors: usize| {
            let height = starts.len();
            let sums = Sums::new(b, ty, height, vectors);
            let resumes = b.size_less(0, &slab.number);
            b.when(resumes, |b| sums.load(b, ty, workspace.sums, &place.kept, width));

            b.repeat(self.slabs.runs, |b, run| {
                let offset = problem.run_offset(&(&slab.first_run + &run));
                each_step(b, &slab.steps, stride, unroll, |b, step, begins_round| {
                    let depth = problem.step.start(&(&slab.first_step + &step)) * &problem.stride + &offset;
                    let in_slab = &run * &self.slabs.steps + &step;
                    let left = |b: &mut Builder, row: usize| {
                        b.load(Type::scalar(problem.step.lane()), rows[row].0, &starts[row] + &depth)
                    };
                    let right = |b: &mut Builder, vector: usize| -> Value {
                        match (workspace.staged, workspace.panels) {
                            (Some(staged), _) => b.load(ty, staged, &in_slab * width + vector * ty.lanes),
                            (None, panels) => {
                                let at = self.corner(
                                    workspace,
                                    slab,
                                    &run,
                                    &step,
                                    &place.column + vector * ty.lanes,
                                );
                                panels.expect("weights that are not packed are staged").load(b, &at, ty.lanes)
                            }
                        }
                    };
                    sums.step(b, problem.step, left, right);
                    if let Some(prefetch) =
                        prefetch.as_ref().filter(|prefetch| begins_round || prefetch.outruns(unroll))
                    {
                        prefetch.step(b, &in_slab);
                    }
                });
            });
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
                let starts = row_starts(b, &rows[..height]);
                b.routine(|b| multiply(b, &starts, vectors));
            });
        });
    }

    /// Takes a tile's sums through the epilogue.
    fn conclude(&mut self, b: &mut Builder, workspace: &Workspace, place: &Place) {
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

/// A loop over `steps`, with `unroll` of them to a round. `body` is also told whether its step is
/// the first of a round. Where steps come in blocks it goes a block and a pair at a time, so that
/// scales are loaded once for a block and a byte of two codes once for a pair.
fn each_step(
    b: &mut Builder,
    steps: &Size,
    block: Option<usize>,
    unroll: usize,
    mut body: impl FnMut(&mut Builder, Size, bool),
) {
    let mut rounds = |b: &mut Builder, first: Size, steps: &Size, unroll: usize| {
        b.repeat(steps.floor_div(unroll), |b, round| {
            (0..unroll).for_each(|n| body(b, &round * unroll + &first + n, n == 0))
        });
    };
    match block {
        Some(block) => {
            b.repeat(steps.floor_div(block), |b, outer| rounds(b, outer * block, &block.into(), 2))
        }
        None => rounds(b, 0.into(), steps, unroll),
    }
}

/// One tile of the result.
struct Place {
    row: Size,
    height: Size,
    column: Size,
    /// Where its sums are kept.
    kept: Size,
    /// Its number among the workgroup's tiles down.
    local_down: Size,
}

/// The first and the number of the `total` tiles that fall to one of `blocks` equal blocks.
fn share(b: &mut Builder, block: &Size, blocks: &Size, total: &Size, most: usize) -> (Size, Size) {
    if most == 1 || blocks * most == *total {
        return (block * most, most.into());
    }
    let [first, end] = [0, 1].map(|next| ((block + next) * total).floor_div(blocks));
    (b.index(first.clone(), total), b.index(end - first, most + 1))
}

/// The addresses of a tile's rows. Rows at even distances share one register.
fn row_starts(b: &mut Builder, rows: &[(Array, Size)]) -> Vec<Size> {
    let named = b.index(rows[0].1.clone(), 1i64 << 40);
    let start = |(_, address): &(Array, Size)| match address - &rows[0].1 {
        distance if distance.fixed().is_some() => &named + distance,
        _ => b.index(address.clone(), 1i64 << 40),
    };
    rows.iter().map(start).collect()
}
