//! The whole order of compilation.

use precast_artifact::{Arch, Feature, Target};
use precast_graph::{Graph, Model};
use precast_kernel::vtcm;

use crate::passes::{self, Pass};
use crate::{Compiled, Error, Options, Precision, lower};

/// The passes over the graph. Most leave new work on constants behind, so folding comes back.
fn graph_passes(target: &Target, options: &Options) -> Vec<(&'static str, Pass)> {
    macro_rules! named {
        ($($pass:ident),*) => { [$((stringify!($pass), passes::$pass as Pass)),*] };
    }
    let mut order =
        Vec::from(named![fold_constants, capture_constants, fold_constants, simplify, choose_layouts]);
    let is_small = target.arch == Arch::Microcontroller;
    order.extend(if is_small { named![fold_float_quantisation] } else { named![fold_quantisation] });
    order.extend(named![fold_dequantised, capture_constants, merge_requantisation]);
    if is_small {
        order.extend(named![fold_dequantised, requantise_in_fixed_point, prune_channels]);
    }
    // Without the instruction, rounding the operands would cost accuracy and gain nothing.
    if options.precision == Precision::Bf16 && target.has(Feature::Bf16) {
        order.extend(named![multiply_in_bf16]);
    }
    if options.precision == Precision::F16 && target.arch == Arch::Gpu {
        order.extend(named![multiply_in_f16]);
    }
    order.extend(named![fold_dequantised]);
    order
}

/// Compiles `model` for `target`. `dump` sees the graph after each pass, with that pass's name.
pub fn compile(
    model: &Model,
    target: &Target,
    options: &Options,
    dump: &mut dyn FnMut(&str, &Graph),
) -> Result<Compiled, Error> {
    let mut model = model.clone();
    for (name, pass) in graph_passes(target, options) {
        model.graph = passes::run(pass, &model.graph);
        dump(name, &model.graph);
        check(name, || precast_graph::verify(&model.graph))?;
    }

    // Inside a loop, the results of single kernels cannot be observed.
    if target.is_cpu() && !options.observe && passes::loop_over_items(&mut model) {
        dump("loop_over_items", &model.graph);
        check("loop_over_items", || precast_graph::verify(&model.graph))?;
    }

    // Fuses each graph into groups, places their results in memory, and schedules them.
    let (mut assembly, observed) = lower::lower(&model, target, options);
    if target.arch == Arch::Hexagon {
        assembly.excess(target).map_or(Ok(()), |reason| Err(Error::TooLarge(reason)))?;
        for kernel in &mut assembly.kernels {
            vtcm::lower(kernel, target.vtcm_bytes())
                .map_err(|overflow| Error::TooLarge(overflow.to_string()))?;
        }
    }
    for kernel in &assembly.kernels {
        check(&kernel.name, || precast_kernel::verify(kernel))?;
    }
    Ok(Compiled {
        program: assembly.program,
        kernels: assembly.kernels,
        constants: assembly.constants,
        model,
        observed,
        sites: assembly.sites.into_values().collect(),
    })
}

/// Runs a verifier, in debug builds.
fn check<E: ToString>(stage: &str, verify: impl FnOnce() -> Result<(), E>) -> Result<(), Error> {
    let verdict = if cfg!(debug_assertions) { verify() } else { Ok(()) };
    verdict.map_err(|fault| Error::Internal(stage.to_owned(), fault.to_string()))
}
