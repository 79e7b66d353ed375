//! precast with its inputs and outputs left on the device.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::Result;
use precast::{DeviceBuffer, Input, LoadOptions, Model, Output, Session, Tensor};

use crate::Job;
use crate::orders::answer;

/// A job's inputs on a device, and room for its outputs.
pub struct Resident<'a> {
    job: &'a Job,
    inputs: Vec<DeviceBuffer>,
    outputs: Vec<DeviceBuffer>,
    /// Those of a run from host memory.
    pub results: Vec<Tensor>,
}

impl<'a> Resident<'a> {
    pub fn new(model: &Model, job: &'a Job) -> Result<Self> {
        let upload = |(_, tensor): &(String, Tensor)| {
            let mut buffer = model.buffer(tensor.bytes().len())?;
            buffer.write(tensor.bytes()).map(|()| buffer)
        };
        let results = model.run(&job.inputs())?;
        let inputs = job.inputs.iter().map(upload).collect::<Result<_, _>>()?;
        let outputs = results.iter().map(|result| model.buffer(result.bytes().len()));
        Ok(Self { job, inputs, outputs: outputs.collect::<Result<_, _>>()?, results })
    }

    pub fn run(&mut self, model: &Model, session: &mut Session) -> Result<()> {
        let inputs: Vec<_> = (self.job.inputs.iter().zip(&self.inputs))
            .map(|((name, tensor), buffer)| Input::on_device(name, tensor.dtype(), tensor.shape(), buffer))
            .collect();
        let ports = model.outputs().iter().zip(&mut self.outputs);
        let mut outputs: Vec<_> = ports.map(|(port, buffer)| Output::on_device(&port.name, buffer)).collect();
        Ok(session.run_into(&inputs, &mut outputs)?)
    }

    /// The outputs of the last run.
    pub fn download(&self) -> Result<Vec<Tensor>> {
        let download = |(buffer, like): (&DeviceBuffer, &Tensor)| {
            let mut bytes = vec![0; buffer.len()];
            buffer.read(&mut bytes)?;
            Ok(Tensor::from_bytes(like.dtype(), like.shape(), bytes)?)
        };
        self.outputs.iter().zip(&self.results).map(download).collect()
    }
}

pub fn serve(device: &str, job: &Job) -> Result<()> {
    let start = Instant::now();
    let model = Model::load_with(&job.model, &LoadOptions::new().device(device))?;
    let (resident, mut session) = (RefCell::new(Resident::new(&model, job)?), model.session()?);
    answer(start, || resident.borrow_mut().run(&model, &mut session), |()| resident.borrow().download())
}
