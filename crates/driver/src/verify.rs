//! Finds where a compiled model first parts from the reference interpreter, or from the user's results.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use precast_device::Device;
use precast_emit::Toolchain;
use precast_graph::interpret_observed;
use precast_runtime::{Input, LoadOptions, Model};
use precast_tensor::Tensor;
use precast_tensor::file::Stored;

use crate::build::{assemble, build, isolated, lower, package, to_bytes};
use crate::inputs::convert;
use crate::{Difference, Error, Options, Source, compile_cached};

/// A named tensor against its reference.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The name of the tensor, or of the kernel that computed it.
    pub name: String,
    /// How far it is from its reference.
    pub difference: Difference,
    /// Whether that is within the tolerance.
    pub agrees: bool,
}

impl Comparison {
    fn new(name: &str, found: &Tensor, reference: &Tensor, tolerance: f64) -> Self {
        let difference = Difference::between(found, reference);
        Self { name: name.into(), agrees: difference.is_within(tolerance, found.dtype()), difference }
    }
}

/// A kernel's result against the interpreter's on the same operands.
#[derive(Clone, Debug)]
pub struct KernelComparison {
    /// The kernel's name and its difference.
    pub comparison: Comparison,
    /// The source nodes that it computes.
    pub nodes: Vec<String>,
}

fn run(artifact: Bytes, device: &Arc<dyn Device>, inputs: &[Tensor]) -> Result<Vec<(String, Tensor)>, Error> {
    let model = Model::load(artifact, device.clone(), &LoadOptions::default())?;
    let interface = model.interface();
    let inputs: Vec<_> =
        interface.inputs.iter().zip(inputs).map(|(input, tensor)| Input::new(&input.name, tensor)).collect();
    Ok(interface.outputs.iter().map(|output| output.name.clone()).zip(model.run(&inputs)?).collect())
}

/// Compares every kernel with the interpreter, in the order in which they run. The interpreter goes
/// on from each kernel's own result, so one's error is not counted against the next.
///
/// Keeping every result changes the memory plan, so the ordinary build is run too: the last
/// comparisons are of its outputs.
pub fn verify_kernels(
    source: &Source,
    options: &Options,
    device: &Arc<dyn Device>,
    inputs: &[Tensor],
    tolerance: f64,
) -> Result<Vec<KernelComparison>, Error> {
    let ordinary = run(compile_cached(source, options)?, device, inputs)?;
    let options = &Options { emit: None, ..options.clone() };
    isolated(|| {
        let imported = source.import(options, &[])?;
        let mut targets = options.distinct_targets().into_iter();
        let (Some(target), None) = (targets.next(), targets.next()) else {
            return Err(Error::Input("one target can be verified at a time; name one with --target".into()));
        };
        let mut compiled = lower(&imported, &target, options, true)?;
        let (model, observed) = (std::mem::take(&mut compiled.model), std::mem::take(&mut compiled.observed));
        let variant = assemble(&Toolchain::find(options.cc.as_deref())?, compiled, target, options)?;
        let results =
            run(to_bytes(&package(&imported, vec![variant]))?, device, inputs)?.split_off(ordinary.len());
        let mut results: HashMap<_, _> = observed
            .iter()
            .zip(results)
            .map(|(kernel, (_, result))| (kernel.value, (kernel, result)))
            .collect();

        let mut comparisons = Vec::new();
        let outputs = interpret_observed(&model, inputs, &mut |value, reference| {
            let Some((kernel, result)) = results.remove(&value) else { return reference };
            let comparison = Comparison::new(&kernel.kernel, &result, &reference, tolerance);
            let can_stand_in = !matches!(comparison.difference, Difference::Type(_));
            comparisons.push(KernelComparison { comparison, nodes: kernel.nodes.clone() });
            options.progress.report("interpreting", comparisons.len(), observed.len());
            if can_stand_in { result } else { reference }
        });
        let outputs = match outputs {
            Ok(outputs) => outputs,
            // A wrong result can be a bad index for what follows, and is the better report.
            Err(_) if comparisons.iter().any(|kernel| !kernel.comparison.agrees) => Vec::new(),
            Err(error) => {
                return Err(Error::Internal(format!("the kernels ran, but the interpreter failed: {error}")));
            }
        };
        comparisons.extend(ordinary.iter().zip(&outputs).map(|((name, found), reference)| {
            KernelComparison {
                comparison: Comparison::new(&format!("output {name:?}"), found, reference, tolerance),
                nodes: Vec::new(),
            }
        }));
        Ok(comparisons)
    })
}

/// Compares the model's outputs, and those of its intermediate tensors that `expected` names, with
/// the user's own. The intermediate ones come first, in the order in which they are computed.
pub fn verify_outputs(
    source: &Source,
    options: &Options,
    device: &Arc<dyn Device>,
    inputs: &[Tensor],
    expected: &[Stored],
    tolerance: f64,
) -> Result<Vec<Comparison>, Error> {
    if expected.is_empty() {
        return Err(Error::Input("the set of expected tensors is empty".into()));
    }
    let compare = |(name, found): &(String, Tensor), stored: &Stored| {
        let reference = convert(&stored.tensor, found.dtype()).unwrap_or_else(|_| stored.tensor.clone());
        Comparison::new(name, found, &reference, tolerance)
    };
    let outputs = run(compile_cached(source, options)?, device, inputs)?;
    let (mut comparisons, mut inner) = (Vec::new(), Vec::new());
    for stored in expected {
        let name = stored.name.as_deref();
        let by_name = outputs.iter().find(|(output, _)| Some(output.as_str()) == name);
        let is_lone = expected.len() == 1 && outputs.len() == 1 && matches!(name, None | Some("arr_0"));
        match (by_name.or_else(|| outputs.get(stored.position.or(is_lone.then_some(0))?)), name) {
            (Some(output), _) => comparisons.push(compare(output, stored)),
            (None, Some(name)) => inner.push((name.to_owned(), stored)),
            (None, None) => {
                return Err(Error::Input("an expected tensor has no name, and matches no output".into()));
            }
        }
    }
    if inner.is_empty() {
        return Ok(comparisons);
    }

    // Asking for more outputs changes what is fused, so this is a build of its own.
    let names: Vec<_> = inner.iter().map(|(name, _)| name.clone()).collect();
    let options = &Options { emit: None, ..options.clone() };
    let (artifact, values) = isolated(|| {
        let imported = source.import(options, &names)?;
        Ok((to_bytes(&build(&imported, options)?)?, imported.model.graph.outputs))
    })?;
    let found = values.into_iter().zip(run(artifact, device, inputs)?).skip(outputs.len());
    let mut ordered: Vec<_> =
        found.zip(inner).map(|((value, found), (_, stored))| (value, compare(&found, stored))).collect();
    ordered.sort_by_key(|(value, _)| *value);
    Ok(ordered.into_iter().map(|(_, comparison)| comparison).chain(comparisons).collect())
}
