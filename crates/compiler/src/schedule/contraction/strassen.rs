//! One level of Strassen's method: seven products of halves in place of eight.
//!
//! The sums of quarters are formed as they are staged, so the weights stay as any product has them.
//! That trades arithmetic for traffic between the caches, which a target's description does not
//! price, so only tuning turns it on.

use precast_kernel::{Array, Builder, Type, Value};
use precast_tensor::{DType, Size};

use super::problem::Problem;
use super::share;
use crate::choices::Chooser;
use crate::frame::{Frame, Lanes};
use crate::fuse::Epilogue;
use crate::schedule::pack::{Corner, PANEL, Packed, Panels};
use crate::schedule::product::Product;
use crate::schedule::tile::{self, Cover, Sums, Tile};
use crate::schedule::{Context, Launch};

/// With fewer rows, summing the weights costs more than the eighth product.
const FEWEST_ROWS: usize = 128;

/// With a shorter depth, summing the results does.
const LEAST_DEPTH: usize = 256;

/// One quarter plus a multiple of another. Quarters count along the rows: top left is 0.
type Pair = (i64, i64, i64);

/// For each product: its left operand, its right operand, and the quarters of the result that get it.
const PRODUCTS: [[Pair; 3]; 7] = [
    [(0, 1, 3), (0, 1, 3), (0, 1, 3)],
    [(2, 1, 3), (0, 0, 0), (2, -1, 3)],
    [(0, 0, 0), (1, -1, 3), (1, 1, 3)],
    [(3, 0, 3), (2, -1, 0), (0, 1, 2)],
    [(0, 1, 1), (3, 0, 3), (1, -1, 0)],
    [(2, -1, 0), (0, 1, 1), (3, 0, 3)],
    [(1, -1, 3), (2, 1, 3), (0, 0, 0)],
];

/// The dispatch for a matrix product with its epilogue, if the method applies and is chosen.
pub fn schedule(
    context: &Context,
    epilogue: &Epilogue,
    problem: &Problem,
    packed: &Packed,
    chooser: &mut Chooser,
) -> Option<Launch> {
    // Rows are mixed, so they must not be the items of a batch, as those of a lone matrix often are.
    let product = &context.graph[epilogue.source];
    let [_, .., rows, _] = &product.ty.shape[..] else { return None };
    let [rows, depth, columns] =
        [rows, &problem.run, &problem.columns].map(|size| size.fixed().unwrap_or(0) as usize);
    let is_plain = product.op == precast_graph::Op::MatMul
        && problem.step == Product::Single
        && problem.matrices.is(1)
        && problem.stride.is(1);
    if context.options.direct
        || !is_plain
        || rows < FEWEST_ROWS
        || depth < LEAST_DEPTH
        || depth % (2 * PANEL) != 0
    {
        return None;
    }
    let ty = Type::vector(DType::F32, context.lanes());
    let divides = |tile: &Tile| {
        (2..=4).contains(&tile.vectors)
            && columns % (2 * (tile.vectors * ty.lanes).next_multiple_of(PANEL)) == 0
            && (tile.vectors * ty.lanes).is_multiple_of(PANEL)
    };
    let tile = Tile::candidates(context.target, Product::Single).filter(divides).last()?;
    chooser.flag("strassen", false).then_some(())?;

    let (half, width) = ([rows.div_ceil(2), depth / 2, columns / 2], tile.vectors * ty.lanes);
    let most_steps = chooser.pick("strassen_steps", 256, [128, 384]);
    let steps = (PANEL..=most_steps).step_by(PANEL).filter(|steps| half[1] % steps == 0).last()?;
    let block_columns = chooser.pick("strassen_columns", 192, [128, 256, 384]);
    let block_rows =
        chooser.pick("strassen_rows", context.target.l2_bytes() / (32 * block_columns), [96, 128, 256]);
    let cover = Cover::new(&half[0].into(), tile.rows, 1..=usize::MAX);
    let tiles = [block_rows / tile.rows, block_columns.div_ceil(width)];
    let frame = Frame::new(context, Some(epilogue.end()));
    Some(Strassen { frame, epilogue, problem, ty, rows, half, width, steps, cover, tiles }.write(packed))
}

struct Strassen<'a> {
    frame: Frame<'a>,
    epilogue: &'a Epilogue,
    problem: &'a Problem<'a>,
    ty: Type,
    /// The rows of one item of the batch.
    rows: usize,
    /// Half of the rows, of the depth and of the columns.
    half: [usize; 3],
    /// How many columns a tile has.
    width: usize,
    /// How much of the half depth is staged at a time.
    steps: usize,
    cover: Cover,
    /// The most tiles that a workgroup has down and across, in each quarter.
    tiles: [usize; 2],
}

/// A workgroup's part of each quarter of the result, and its scratch arrays.
struct Block {
    item: Size,
    first_row: Size,
    rows: Size,
    first_across: Size,
    across: Size,
    left: Array,
    right: Array,
    sums: Array,
}

/// A [`Pair`] of the product that is being computed.
struct Terms {
    quarters: [Size; 2],
    /// The multiple of the second quarter, plus one.
    raised_sign: Size,
}

impl Terms {
    fn of(b: &mut Builder, product: &Size, role: usize) -> Self {
        let mut look_up = |field: fn(Pair) -> i64, end: usize| {
            b.index((0..7).map(|n| product.equal_to(n) * field(PRODUCTS[n][role])).sum(), end)
        };
        Self {
            quarters: [look_up(|pair| pair.0, 4), look_up(|pair| pair.2, 4)],
            raised_sign: look_up(|pair| pair.1 + 1, 3),
        }
    }

    fn sign(&self, b: &mut Builder) -> Value {
        let sign = b.size(&self.raised_sign - 1);
        b.convert(sign, DType::F32)
    }

    /// Writes `body` for one quarter and for two, and runs the one that these terms have.
    fn by_count(&self, b: &mut Builder, mut body: impl FnMut(&mut Builder, &[Size])) {
        let raised_sign = b.size(&self.raised_sign);
        let is_single = b.equal(raised_sign, 1);
        b.branch(is_single, |b, single| body(b, &self.quarters[..if single { 1 } else { 2 }]));
    }

    /// The sum of the one or two quarters' values.
    fn sum(&self, b: &mut Builder, values: &[Value]) -> Value {
        let &[first, second] = values else { return values[0] };
        let sign = self.sign(b);
        b.mul_add(second, sign, first)
    }
}

impl Strassen<'_> {
    fn write(mut self, packed: &Packed) -> Launch {
        let (across, items) = (Size::from(self.half[2] / self.width), self.problem.rows.floor_div(self.rows));
        let grid =
            [across.ceil_div(self.tiles[1]), self.cover.tiles.ceil_div(self.tiles[0]).round_up(2), items];
        let mut builder = Builder::new(&grid);
        let b = &mut builder;
        let [x, y, item] = b.workgroup();
        let (first_across, across) = share(b, &x, &grid[0], &across, self.tiles[1]);
        let (first_down, down) = share(b, &y, &grid[1], &self.cover.tiles, self.tiles[0]);
        let [first_row, end_row] = [first_down.clone(), &first_down + &down]
            .map(|tile| b.index(self.cover.start(&tile), self.half[0] + 1));
        let panels = packed.bind(b, &mut self.frame);
        let block = Block {
            item,
            rows: end_row - &first_row,
            first_row,
            first_across,
            across,
            left: b.local(DType::F32, self.block_rows() * self.left_pitch()),
            right: b.local(DType::F32, self.steps * self.width),
            sums: b.local(DType::F32, 4 * self.tiles[1] * self.block_rows() * self.width),
        };

        let zero = b.constant(self.ty, 0);
        let all_sums = 4 * self.tiles[1] * self.block_rows() * self.width / self.ty.lanes;
        b.repeat(all_sums, |b, vector| b.store(block.sums, vector * self.ty.lanes, zero));
        b.repeat(self.half[1] / self.steps, |b, slab| {
            let first_step = slab * self.steps;
            b.repeat(PRODUCTS.len(), |b, product| {
                let [left, right, result] = [0, 1, 2].map(|role| Terms::of(b, &product, role));
                self.stage_left(b, &block, &left, &first_step);
                b.repeat(&block.across, |b, local| {
                    self.stage_right(b, &block, &right, panels, &first_step, &local);
                    b.repeat(&down, |b, tile| {
                        self.multiply(b, &block, &result, &(tile + &first_down), &local)
                    });
                });
            });
        });
        self.conclude(b, &block);
        self.frame.finish(builder, "strassen", grid)
    }

    fn block_rows(&self) -> usize {
        self.tiles[0] * self.cover.tallest()
    }

    fn left_pitch(&self) -> usize {
        self.steps + PANEL
    }

    /// Where a row of the sums of one of the block's tiles across starts.
    fn sums_at(&self, quarter: &Size, local: &Size, row: &Size) -> Size {
        ((quarter * self.tiles[1] + local) * self.block_rows() + row) * self.width
    }

    /// The row of an item that one of the block's rows is in a quarter. With an odd number of rows,
    /// the last one of the lower half does not exist.
    fn row_in(&self, block: &Block, quarter: &Size, row: &Size) -> Size {
        quarter.floor_div(2) * self.half[0] + &block.first_row + row
    }

    fn stage_left(&mut self, b: &mut Builder, block: &Block, terms: &Terms, first_step: &Size) {
        terms.by_count(b, |b, quarters| {
            b.repeat(&block.rows, |b, row| {
                let start = |quarter: &Size| {
                    let held = b.index(self.row_in(block, quarter, &row).lesser(self.rows - 1), self.rows);
                    let at = self.problem.row_index(&0.into(), &(&block.item * self.rows + held));
                    let (array, address) = self.frame.locate(b, self.problem.left, &at);
                    (array, address + quarter.modulo(2) * self.half[1] + first_step)
                };
                let starts: Vec<(Array, Size)> = quarters.iter().map(start).collect();
                b.repeat(self.steps / self.ty.lanes, |b, vector| {
                    let step = vector * self.ty.lanes;
                    let values: Vec<Value> =
                        starts.iter().map(|(array, start)| b.load(self.ty, *array, start + &step)).collect();
                    let sum = terms.sum(b, &values);
                    b.store(block.left, &row * self.left_pitch() + step, sum);
                });
            });
        });
    }

    fn stage_right(
        &self,
        b: &mut Builder,
        block: &Block,
        terms: &Terms,
        panels: Panels,
        first_step: &Size,
        local: &Size,
    ) {
        terms.by_count(b, |b, quarters| {
            let halves: Vec<[Size; 2]> = quarters
                .iter()
                .map(|quarter| [quarter.floor_div(2), quarter.modulo(2)].map(|half| b.index(half, 2)))
                .collect();
            b.repeat(self.steps, |b, step| {
                for column in (0..self.width).step_by(self.ty.lanes) {
                    let corner = |[down, right]: &[Size; 2]| Corner {
                        matrix: 0.into(),
                        step: down * self.half[1] + first_step + &step,
                        column: right * self.half[2] + (&block.first_across + local) * self.width + column,
                    };
                    let values: Vec<Value> =
                        halves.iter().map(|half| panels.load(b, &corner(half), self.ty.lanes)).collect();
                    let sum = terms.sum(b, &values);
                    b.store(block.right, &step * self.width + column, sum);
                }
            });
        });
    }

    /// Multiplies one tile of what is staged, and adds it to the quarters of the result that get it.
    fn multiply(&self, b: &mut Builder, block: &Block, terms: &Terms, tile: &Size, local: &Size) {
        let (ty, (first, height)) = (self.ty, self.cover.place(b, tile));
        let first = b.index(first - &block.first_row, self.block_rows());
        let product = |b: &mut Builder, height: usize| {
            let sums = Sums::new(b, ty, height, self.width / ty.lanes);
            tile::unrolled(b, &self.steps.into(), |b, step| {
                let left = |b: &mut Builder, row| {
                    b.load(Type::scalar(ty.dtype), block.left, (&first + row) * self.left_pitch() + &step)
                };
                let right =
                    |b: &mut Builder, vector| b.load(ty, block.right, &step * self.width + vector * ty.lanes);
                sums.step(b, Product::Single, left, right);
            });
            let add_to = |b: &mut Builder, quarter: &Size, sign: Value| {
                for (row, vector, sum) in sums.all() {
                    let address = self.sums_at(quarter, local, &(&first + row)) + vector * ty.lanes;
                    let (old, sum) = (b.load(ty, block.sums, &address), b.read(sum));
                    let new = b.mul_add(sum, sign, old);
                    b.store(block.sums, address, new);
                }
            };
            let (one, raised_sign) = (b.operand(1.0, ty), b.size(&terms.raised_sign));
            add_to(b, &terms.quarters[0], one);
            let is_single = b.equal(raised_sign, 1);
            b.branch(is_single, |b, single| {
                if !single {
                    let sign = terms.sign(b);
                    add_to(b, &terms.quarters[1], sign);
                }
            });
        };
        self.cover.specialise(b, &height, |b, height| b.routine(|b| product(b, height)));
    }

    fn conclude(&mut self, b: &mut Builder, block: &Block) {
        b.repeat(4, |b, quarter| {
            let existing =
                (Size::from(self.rows) - self.row_in(block, &quarter, &0.into())).lesser(&block.rows);
            let side = b.index(quarter.modulo(2), 2);
            b.repeat(existing, |b, local_row| {
                let row =
                    &block.item * self.rows + b.index(self.row_in(block, &quarter, &local_row), self.rows);
                b.repeat(&block.across, |b, local| {
                    for column in (0..self.width).step_by(self.ty.lanes) {
                        let sum =
                            b.load(self.ty, block.sums, self.sums_at(&quarter, &local, &local_row) + column);
                        let column =
                            &side * self.half[2] + (&block.first_across + &local) * self.width + column;
                        let lanes = Lanes::new(b, &self.problem.columns, column, self.ty.lanes);
                        let at = self.problem.result_index(&0.into(), &row, lanes.position());
                        self.frame.conclude(b, self.epilogue, sum, &at, &lanes);
                    }
                });
            });
        });
    }
}
