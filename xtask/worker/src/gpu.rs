//! precast on a GPU device, with its tiles or with the lowering that they replace.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use precast_artifact::{Artifact, Interface, Variant};
use precast_compiler::{Options, compile};
use precast_emit::gpu::Module;
use precast_runtime::{Input, Model};
use precast_tensor::Tensor;

use crate::{Job, answer};

/// Compiles the job's model for `device`, and answers orders.
pub fn serve(device: &str, is_tiled: bool, job: &Job) -> Result<()> {
    let device = precast_runtime::devices().open(device, &Default::default())?;
    let model = precast_driver::Source::open(Path::new(&job.model))?.import(&Default::default(), &[])?.model;
    let (target, mut options) = (&device.attributes().target, Options::default());
    let mut compiled = compile(&model, target, &options, &mut |_, _| {})?;
    if !is_tiled {
        let untiled = |site: precast_compiler::Site| (site.key, [("tiled".to_owned(), 0)].into());
        options.choices = compiled.sites.into_iter().map(untiled).collect();
        compiled = compile(&model, target, &options, &mut |_, _| {})?;
    }
    let (module, interface) =
        (Module::new(&compiled.kernels, target), Interface::of(&compiled.program, Vec::new()));
    let variants =
        vec![Variant::new(module.target, module.code.into(), compiled.program, compiled.constants)];
    let mut file = Vec::new();
    Artifact { interface, variants }.write(&mut file)?;

    let tensors: Vec<Tensor> = job.inputs.iter().map(|(_, tensor)| tensor.clone().into()).collect();
    let inputs: Vec<_> =
        job.inputs.iter().zip(&tensors).map(|((name, _), tensor)| Input::new(name, tensor)).collect();
    let start = Instant::now();
    let mut session = Model::load(file.into(), device, &Default::default())?.session()?;
    answer(
        start,
        || Ok(session.run(&inputs)?),
        |outputs| Ok(outputs.iter().cloned().map(Into::into).collect()),
    )
}
