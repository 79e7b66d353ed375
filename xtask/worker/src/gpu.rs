//! precast on a GPU device, with its tiles or with the lowering that they replace.

use std::cell::RefCell;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use precast::{DeviceBuffer, LoadOptions, Output};
use precast_artifact::{Artifact, Interface, Variant};
use precast_compiler::{Options, compile};
use precast_emit::gpu::Module;
use precast_runtime::{Input, Model};
use precast_tensor::Tensor;

use crate::Job;
use crate::orders::answer;
use crate::tensors::{inner, outer};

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

    let tensors: Vec<Tensor> = job.inputs.iter().map(|(_, tensor)| inner(tensor)).collect();
    let inputs: Vec<_> =
        job.inputs.iter().zip(&tensors).map(|((name, _), tensor)| Input::new(name, tensor)).collect();
    let start = Instant::now();
    let mut session = Model::load(file.into(), device, &Default::default())?.session()?;
    answer(start, || Ok(session.run(&inputs)?), |outputs| Ok(outputs.iter().map(outer).collect()))
}

/// As [`serve`] with tiles, but the inputs and the outputs stay on the device.
pub fn serve_resident(device: &str, job: &Job) -> Result<()> {
    let start = Instant::now();
    let model = precast::Model::load_with(&job.model, &LoadOptions::new().device(device))?;
    let given: Vec<_> = job.inputs.iter().map(|(name, tensor)| precast::Input::new(name, tensor)).collect();
    let results = model.run(&given)?;
    let upload = |(_, tensor): &(String, precast::Tensor)| {
        let mut buffer = model.buffer(tensor.bytes().len())?;
        buffer.write(tensor.bytes()).map(|()| buffer)
    };
    let sources = job.inputs.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
    let inputs: Vec<_> = (job.inputs.iter().zip(&sources))
        .map(|((name, tensor), buffer)| {
            precast::Input::on_device(name, tensor.dtype(), tensor.shape(), buffer)
        })
        .collect();
    let buffers = results.iter().map(|result| model.buffer(result.bytes().len()));
    let (buffers, mut session) = (RefCell::new(buffers.collect::<Result<Vec<_>, _>>()?), model.session()?);
    let run = || {
        let mut buffers = buffers.borrow_mut();
        let ports = model.outputs().iter().zip(buffers.iter_mut());
        let mut outputs: Vec<_> = ports.map(|(port, buffer)| Output::on_device(&port.name, buffer)).collect();
        Ok(session.run_into(&inputs, &mut outputs)?)
    };
    let download = |(buffer, like): (&DeviceBuffer, &precast::Tensor)| {
        let mut bytes = vec![0; buffer.len()];
        buffer.read(&mut bytes)?;
        Ok(precast::Tensor::from_bytes(like.dtype(), like.shape(), bytes)?)
    };
    answer(start, run, |()| buffers.borrow().iter().zip(&results).map(download).collect())
}
