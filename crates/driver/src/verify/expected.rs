//! The compiled model against the user's own results.

use std::sync::Arc;

use precast_device::Device;
use precast_tensor::Tensor;
use precast_tensor::file::Stored;

use super::{Comparison, run};
use crate::build::{build, to_bytes};
use crate::inputs::convert;
use crate::isolate::isolated;
use crate::{Error, Options, Source, compile_cached};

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
                let problem = "an expected tensor has no name, and it is not clear which output it is for; \
                               name it, as in `numpy.savez(file, OUTPUT=array)`";
                return Err(Error::Input(problem.into()));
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
