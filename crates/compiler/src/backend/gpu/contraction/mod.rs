//! Matrix products and dense or grouped convolutions.

mod few_rows;
mod layers;
mod operands;
mod staged;
mod sums;
mod tiles;

use precast_graph::Op;
use precast_tensor::Size;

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

/// With stages it gets yet another beyond this many, or beyond twice the fewest.
const MANY_ROWS: usize = 2048;

/// The dispatches for a product with its epilogue, if its types are those that tiles take.
pub fn schedule(context: &Context, epilogue: &Epilogue, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let (problem, machine) = (Problem::new(context, epilogue.source)?, context.machine);
    let types = [problem.left, problem.right, epilogue.source].map(|value| context.graph[value].ty.dtype);
    let fragments =
        context.options.tensor_core(machine, types).and_then(|core| Some((problem.fragments(core)?, core)));
    let (packed, core) =
        fragments.map_or_else(|| (problem.packed(), None), |(packed, core)| (Some(packed), Some(core)));
    (problem.step.is_plain() || packed.is_some()).then_some(())?;
    let operands = Operands::new(context, &problem, epilogue, packed.as_ref());
    let is_matmul = context.graph[epilogue.source].op == Op::MatMul;
    let is_plain = is_matmul
        && problem.step.is_plain()
        && operands.steps.known_at_most(LONGEST_PLAIN_SUM)
        && !packed.as_ref().is_some_and(Packed::is_narrow);
    let is_copied = |packed: &&Packed| {
        machine.copies_ahead && types[0] == precast_tensor::DType::F32 && packed.grid.is_none()
    };
    let staged = packed.as_ref().filter(|packed| core.is_some() || is_copied(packed));

    // The rows where every symbol is 1. No kernel is needed for fewer.
    let fewest =
        problem.rows.substitute(&|_| Some(Size::from(1))).fixed().map_or(1, |rows| rows.max(1) as usize);
    let mut limits = vec![core.map_or(FEW_ROWS, |core| core.shape[0])];
    limits.extend(machine.is_wide().then_some(SOME_ROWS));
    limits.extend(staged.map(|_| MANY_ROWS.max(2 * fewest)));
    limits.retain(|&limit| limit >= fewest);
    let name = if is_matmul { "matmul" } else { "conv" };
    Some(by_ranges(&problem.rows, &limits, |rows| {
        let mut frame = Frame::new(context, Some(epilogue.end()));
        if *rows.end() == FEW_ROWS {
            let written = few_rows::write(&mut frame, &operands, machine.is_wide(), chooser);
            return written.finish(frame, &format!("{name}_rows"));
        }
        let usual_rows =
            fewest.max(if *rows.end() == usize::MAX { 4 * rows.start() } else { rows.end() / 2 });
        let written = match (staged, machine.register_file) {
            (Some(packed), _) => staged::write(&mut frame, &operands, (packed, core), usual_rows, chooser),
            (None, Some(register_file)) => {
                Layers::new(&operands, usual_rows, register_file, chooser).write(&mut frame, &operands)
            }
            (None, None) => Tiling::new(&problem, machine, is_plain, chooser).write(&mut frame, &operands),
        };
        written.finish(frame, &if core.is_some() { format!("{name}_cores") } else { name.into() })
    }))
}
