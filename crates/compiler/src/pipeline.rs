//! The whole order of compilation.

use precast_artifact::Target;
use precast_graph::{Graph, Model};

use crate::passes::{self, Pass};
use crate::{Compiled, Error, Options, lower};

const PASSES: &[(&str, Pass)] = &[
    ("fold_constants", passes::fold_constants),
    ("simplify", passes::simplify),
    ("choose_layouts", passes::choose_layouts),
    // Changing layouts leaves transposes of constants behind.
    ("fold_constants", passes::fold_constants),
];

/// Compiles `model` for `target`. `dump` sees the graph after each pass, with that pass's name.
pub fn compile(
    model: &Model,
    target: &Target,
    options: &Options,
    dump: &mut dyn FnMut(&str, &Graph),
) -> Result<Compiled, Error> {
    let mut model = model.clone();
    for &(name, pass) in PASSES {
        model.graph = passes::run(pass, &model.graph);
        dump(name, &model.graph);
        check(name, || precast_graph::verify(&model.graph))?;
    }

    // Fuses each graph into groups, places their results in memory, and schedules them.
    let (assembly, observed) = lower::lower(&model, target, options);
    for kernel in &assembly.kernels {
        check(&kernel.name, || precast_kernel::verify(kernel))?;
    }
    Ok(Compiled {
        program: assembly.program,
        kernels: assembly.kernels,
        constants: assembly.constants,
        model,
        observed,
    })
}

/// Runs a verifier, in debug builds.
fn check<E: ToString>(stage: &str, verify: impl FnOnce() -> Result<(), E>) -> Result<(), Error> {
    let verdict = if cfg!(debug_assertions) { verify() } else { Ok(()) };
    verdict.map_err(|fault| Error { stage: stage.to_owned(), fault: fault.to_string() })
}
