//! The whole order of compilation.

use precast_artifact::{Arch, Target};
use precast_graph::{Graph, Model};

use crate::passes::{self, Budget, Pass};
use crate::{Compiled, Error, Options, Precision, lower};

/// The passes over the graph, each with whether it is run. Most leave new work on constants behind,
/// so folding comes back.
fn graph_passes(target: &Target, options: &Options) -> impl Iterator<Item = (&'static str, Pass)> {
    let (is_cpu, is_small) = (target.is_cpu(), target.arch == Arch::Microcontroller);
    let wants_f16 = options.precision == Precision::F16 && target.arch == Arch::Gpu;
    macro_rules! in_order {
        ($($kind:ident($pass:ident) $(if $condition:expr)?),*) => {
            [$(Some((stringify!($pass), Pass::$kind(passes::$pass)))$(.filter(|_| $condition))?),*]
        };
    }
    let order = in_order![
        Fold(fold_constants),
        Rewrite(capture_constants),
        Rewrite(ungroup_channels) if is_cpu,
        Fold(fold_constants),
        Rewrite(simplify),
        Rewrite(choose_layouts),
        Rewrite(reduce_images_by_rows) if is_cpu,
        Rewrite(fold_quantisation) if !is_small,
        Rewrite(fold_float_quantisation) if is_small,
        Rewrite(quantise_parts),
        Fold(fold_dequantised),
        Rewrite(capture_constants),
        Rewrite(merge_requantisation),
        Fold(fold_dequantised) if is_small,
        Rewrite(requantise_in_fixed_point) if is_small,
        Rewrite(prune_channels) if is_small,
        Rewrite(multiply_in_bf16) if options.multiplies_bf16(target),
        Rewrite(multiply_in_f16) if wants_f16,
        Fold(fold_dequantised)
    ];
    order.into_iter().flatten()
}

/// Compiles `model` for `target`. `dump` sees the graph after each pass, with that pass's name.
pub fn compile(
    model: &Model,
    target: &Target,
    options: &Options,
    dump: &mut dyn FnMut(&str, &Graph),
) -> Result<Compiled, Error> {
    check("importing", precast_graph::verify(&model.graph))?;
    let (mut model, mut budget) = (model.clone(), Budget::of(&model.graph));
    for (name, pass) in graph_passes(target, options) {
        model.graph = passes::run(pass, &model.graph, &mut budget);
        dump(name, &model.graph);
        check(name, precast_graph::verify(&model.graph))?;
    }

    // Inside a loop, the results of single kernels cannot be observed.
    if target.is_cpu() && !options.observe && passes::loop_over_items(&mut model) {
        dump("loop_over_items", &model.graph);
        check("loop_over_items", precast_graph::verify(&model.graph))?;
    }

    // Fuses each graph into groups, places their results in memory, and schedules them.
    let (mut assembly, observed) = lower::lower(&model, target, options);
    check("lowering", assembly.verify())?;
    if target.arch == Arch::Hexagon {
        assembly.fit(target).map_err(Error::TooLarge)?;
    }
    for kernel in &assembly.kernels {
        check("scheduling", precast_kernel::verify(kernel))?;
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

/// Blames `stage` for what a verifier has found.
fn check(stage: &str, verdict: Result<(), impl ToString>) -> Result<(), Error> {
    verdict.map_err(|fault| Error::Internal(stage.to_owned(), fault.to_string()))
}
