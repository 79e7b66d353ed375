//! Matrix products and dense or grouped convolutions, tiled through shared memory and registers.
//!
//! ```text
//! workgroup:  for each slab of the depth
//!                 all work-items copy the slab of both operands into shared memory
//!                 each adds it to its own tile of sums
//!             each takes its tile through the epilogue
//! ```

mod operands;
mod tiling;

use precast_graph::Op;
use precast_kernel::Type;

use super::grid::{Clamped, ITEMS, each_workgroup, sweep};
use super::team::Team;
use super::tile::{Along, Slab, Tile};
use crate::choices::Chooser;
use crate::frame::{Frame, Lanes};
use crate::fuse::Epilogue;
use crate::schedule::contraction::Problem;
use crate::schedule::pack::{PANEL, Packed};
use crate::schedule::product::Product;
use crate::schedule::{Context, Launch, by_count};
use operands::Operands;
use tiling::Tiling;

/// Up to this many rows, the speed is that of reading the weights, and a tile would be mostly empty.
const FEW_ROWS: usize = 3;

/// The dispatches for a product with its epilogue, if its types are those that tiles take.
pub fn schedule(context: &Context, epilogue: &Epilogue, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let problem = Problem::new(context, epilogue.source)?;
    let packed = problem.packed();
    (problem.step == Product::Single || problem.step == Product::ByteQuad && packed.is_some())
        .then_some(())?;
    let operands = Operands::new(context, &problem, packed.as_ref());
    let is_matmul = context.graph[epilogue.source].op == Op::MatMul;
    let is_plain =
        is_matmul && problem.step == Product::Single && !packed.as_ref().is_some_and(Packed::is_narrow);
    let name = if is_matmul { "matmul" } else { "conv" };
    Some(by_count(&problem.rows, FEW_ROWS, |few| {
        let frame = Frame::new(context, Some(epilogue.end()));
        match few {
            true => by_rows(frame, &operands, epilogue, chooser, name),
            false => by_tiles(frame, &operands, epilogue, Tiling::new(&problem, is_plain, chooser), name),
        }
    }))
}

fn by_tiles(
    mut frame: Frame,
    operands: &Operands,
    epilogue: &Epilogue,
    tiling: Tiling,
    name: &str,
) -> Launch {
    let (problem, Tiling { rows, lanes, across, down, steps }) = (operands.problem, tiling);
    let (height, width) = (rows * down, lanes * across);
    let groups = [problem.matrices.clone(), problem.rows.ceil_div(height), problem.columns.ceil_div(width)];
    let written = each_workgroup(&mut frame, &groups, [across, down], |frame, b, group, item| {
        let (matrix, top, edge) = (&group[0], &group[1] * height, &group[2] * width);
        let (dtype, weights) = (problem.step.lane(), operands.bind(frame, b));
        let (left, right) = (Slab::staggered(b, dtype, steps, height), Slab::new(b, dtype, steps, width));
        let tile = Tile::new(b, rows, Type::vector(problem.dtype(), lanes));
        b.repeat(operands.steps.ceil_div(steps), |b, slab| {
            left.fill(b, item, (Along::Steps, operands.left_width), |b, step, row| {
                let step = Clamped::new(b, &operands.steps, &(&slab * steps + step), operands.left_width);
                let row = Clamped::new(b, &problem.rows, &(&top + row), 1);
                let elements = operands.left(frame, b, matrix, &row.lanes.first, &step.lanes.first);
                step.or_zero(b, elements)
            });
            right.fill(b, item, operands.right_vectors, |b, step, column| {
                let step = Clamped::new(b, &operands.steps, &(&slab * steps + step), 1);
                let elements =
                    operands.right(frame, b, weights, (matrix, &step.lanes.first), &(&edge + column));
                step.or_zero(b, elements)
            });
            b.barrier();
            tile.add(b, problem.step, steps, [left.at(0, &item.y * rows), right.at(0, &item.x * lanes)]);
            b.barrier();
        });
        let corner = [top + &item.y * rows, edge + &item.x * lanes];
        tile.drain(b, corner, [&problem.rows, &problem.columns], |b, sums, row, columns| {
            frame.conclude(
                b,
                epilogue,
                sums,
                &problem.result_index(matrix, &row, columns.position()),
                columns,
            );
        });
    });
    written.finish(frame, name)
}

/// A workgroup takes a panel of columns for one row, and its work-items share the depth as well.
fn by_rows(
    mut frame: Frame,
    operands: &Operands,
    epilogue: &Epilogue,
    chooser: &mut Chooser,
    name: &str,
) -> Launch {
    let (problem, (_, lanes)) = (operands.problem, operands.right_vectors);
    let (across, usual) = (PANEL / lanes, ITEMS * lanes / PANEL);
    let down = chooser.pick(
        "shares",
        if operands.steps.known_at_most(32 * usual - 1) { usual } else { usual * 2 },
        [usual / 4, usual / 2, usual, usual * 2, usual * 4],
    );
    let groups = [problem.matrices.clone(), problem.columns.ceil_div(PANEL), problem.rows.clone()];
    let written = each_workgroup(&mut frame, &groups, [across, down], |frame, b, group, item| {
        let (matrix, column, row) = (&group[0], &group[1] * PANEL + &item.x * lanes, &group[2]);
        let (weights, zero) = (operands.bind(frame, b), b.constant(Type::vector(problem.dtype(), lanes), 0));
        let part = b.variable(zero);
        sweep(b, &operands.steps, (&item.y, down), operands.left_width, |b, steps| {
            let elements = operands.left(frame, b, matrix, row, &steps.first);
            for n in 0..steps.width {
                let left = b.extract(elements, n);
                let right = operands.right(frame, b, weights, (matrix, &(&steps.first + n)), &column);
                b.update(part, |b, sum| problem.step.add(b, sum, left, right));
            }
        });
        let part = b.read(part);
        let sums = Team::down(item).combine(b, part, |b, x, y| b.add(x, y));
        let (exists, leads) = (b.size_less(&column, &problem.columns), b.size_less(&item.y, 1));
        let concludes = b.and(exists, leads);
        b.when(concludes, |b| {
            let columns = Lanes::clipped(b, &problem.columns, column, lanes);
            frame.conclude(
                b,
                epilogue,
                sums,
                &problem.result_index(matrix, row, columns.position()),
                &columns,
            );
        });
    });
    written.finish(frame, &format!("{name}_rows"))
}
