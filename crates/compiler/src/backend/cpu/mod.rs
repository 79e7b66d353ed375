//! The back end for x86-64 and 64-bit Arm: register tiles over packed weights, sized for the caches.

mod attention;
mod contraction;
mod depthwise;
mod reduction;
mod tile;
mod winograd;

use precast_artifact::{Feature, Target};
use precast_kernel::TargetOp;

use super::interface::{Backend, Schedules};
use crate::codegen::Context;
use crate::fuse::Priorities;
use crate::machine::{Machine, MatrixInstruction};
use crate::options::Options;
use crate::passes::{Pass, passes};
use crate::schedule::site::with_choices;

/// A CPU that runs the runtime itself.
pub struct Cpu {
    machine: Machine,
}

impl Cpu {
    pub fn new(target: &Target) -> Self {
        let has_fma = target.has_fma();
        let mut matrix_instructions = vec![
            // Where the product and the sum are two instructions, the product needs a register.
            MatrixInstruction { temporaries: if has_fma { 1 } else { 2 }, ..MatrixInstruction::MUL_ADD },
            MatrixInstruction { temporaries: if has_fma { 1 } else { 2 }, ..MatrixInstruction::BFLOAT_PAIR },
            MatrixInstruction::HALF_PAIR,
        ];
        if target.has(Feature::Vnni) || target.has(Feature::DotProd) {
            matrix_instructions.push(MatrixInstruction::BYTE_QUAD);
        } else {
            matrix_instructions.extend(target.has(Feature::V3).then_some(MatrixInstruction::SHORT_BYTE_QUAD));
            matrix_instructions.push(MatrixInstruction::BYTE_PAIR);
        }
        let mut operations = vec![TargetOp::MulHigh, TargetOp::MulUpper];
        operations.extend(target.has(Feature::Bf16).then_some(TargetOp::DotBf16));
        let machine = Machine {
            lanes: target.vector_bytes() / 4,
            registers: target.vector_registers(),
            l2_bytes: if target.has(Feature::V4) { 1 << 20 } else { 512 << 10 },
            counts_threads: true,
            operations,
            matrix_instructions,
            ..Machine::SCALAR
        };
        Self { machine }
    }
}

impl Backend for Cpu {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn passes(&self, options: &Options) -> Vec<Pass> {
        passes![
            UNGROUP_CHANNELS,
            SIMPLIFY,
            CHOOSE_LAYOUTS,
            REDUCE_IMAGES_BY_ROWS,
            FOLD_QUANTISATION,
            QUANTISE_PARTS,
            MERGE_REQUANTISATION,
            FIT_BYTE_SUMS,
            MULTIPLY_IN_BF16 if options.multiplies_bf16(&self.machine),
            // Inside a loop, the results of single kernels cannot be observed.
            LOOP_OVER_ITEMS if !options.observe,
        ]
    }

    fn priorities(&self) -> Priorities {
        Priorities { whole_lines: true, ..Priorities::TIME }
    }

    fn schedules<'a>(&'a self, context: &'a Context<'a>) -> Schedules<'a> {
        let patches = winograd::choose_patches(context.graph, context.machine);
        Box::new(move |group, temporaries| {
            with_choices(context, group, |epilogue, chooser| match &group.attention {
                Some(attention) => {
                    Some(attention::schedule(context, attention, epilogue, temporaries, chooser))
                }
                None => depthwise::schedule(context, epilogue)
                    .or_else(|| winograd::schedule(context, epilogue, &patches, temporaries, chooser))
                    .or_else(|| contraction::schedule(context, epilogue, chooser)),
            })
            .or_else(|| reduction::schedule(context, group, temporaries))
        })
    }
}
