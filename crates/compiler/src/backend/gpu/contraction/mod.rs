//! Matrix products and dense or grouped convolutions.

mod few_rows;
mod layers;
mod operands;
mod tiles;

use precast_graph::Op;

use super::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;
use crate::codegen::{Context, Frame, Launch, Packed, by_ranges};
use crate::fuse::Epilogue;
use crate::schedule::problem::Problem;
use layers::Layers;
use operands::Operands;
use tiles::Tiling;

/// Up to this many rows, the speed is that of reading the weights, and a tile would be mostly empty.
const FEW_ROWS: usize = 3;

/// On a wide GPU, a symbolic number of rows gets one kernel up to this many, and another beyond.
const SOME_ROWS: usize = 256;

/// The dispatches for a product with its epilogue, if its types are those that tiles take.
pub fn schedule(context: &Context, epilogue: &Epilogue, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let problem = Problem::new(context, epilogue.source)?;
    let packed = problem.packed();
    (problem.step.is_plain() || packed.is_some()).then_some(())?;
    let operands = Operands::new(context, &problem, epilogue, packed.as_ref());
    let is_matmul = context.graph[epilogue.source].op == Op::MatMul;
    let is_plain = is_matmul
        && problem.step.is_plain()
        && operands.steps.known_at_most(LONGEST_PLAIN_SUM)
        && !packed.as_ref().is_some_and(Packed::is_narrow);
    let (name, is_wide) = (if is_matmul { "matmul" } else { "conv" }, context.machine.is_wide());
    let limits: &[usize] = if is_wide { &[FEW_ROWS, SOME_ROWS] } else { &[FEW_ROWS] };
    Some(by_ranges(&problem.rows, limits, |rows| {
        let mut frame = Frame::new(context, Some(epilogue.end()));
        if *rows.end() == FEW_ROWS {
            let written = few_rows::write(&mut frame, &operands, is_wide, chooser);
            return written.finish(frame, &format!("{name}_rows"));
        }
        let written = match context.machine.register_file {
            Some(register_file) => {
                let usual_rows = if *rows.end() == SOME_ROWS { SOME_ROWS / 2 } else { SOME_ROWS * 4 };
                Layers::new(&operands, usual_rows, register_file, chooser).write(&mut frame, &operands)
            }
            None => Tiling::new(&problem, context.machine, is_plain, chooser).write(&mut frame, &operands),
        };
        written.finish(frame, name)
    }))
}
