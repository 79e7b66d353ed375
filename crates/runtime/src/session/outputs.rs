//! Decides where each output is computed, and hands it to the caller.

use precast_artifact::Port;
use precast_device::{Buffer, PooledBuffer};

use super::inputs::dense_bytes;
use super::writable::{Elements, WritableTensor};
use super::{Result, Session, Sizes, is_bindable, reserve};
use crate::executable::Executable;
use crate::{Output, RunError};

/// Where the caller wants an output.
#[derive(Default)]
enum Destination {
    #[default]
    Nowhere,
    Caller(Buffer),
    /// In a new tensor, whose memory is taken once its size is known.
    Tensor(Option<PooledBuffer>),
}

#[derive(Default)]
pub(super) struct OutputPort {
    destination: Destination,
    /// Whether kernels write to the destination itself.
    is_direct: bool,
    /// Whether it is fed back to an input.
    pub is_fed: bool,
    /// Whether the last run got far enough to find the shape and the length.
    is_measured: bool,
    pub shape: Vec<usize>,
    pub bytes: usize,
    /// The greatest length that it has had.
    pub most_bytes: usize,
    /// Memory for a value that kernels cannot write where it is wanted.
    pub staging: Buffer,
}

impl OutputPort {
    fn start(&mut self, destination: Destination) {
        (self.destination, self.is_measured) = (destination, false);
    }

    /// Forgets what a program that has refused the run did with it.
    pub fn restart(&mut self) {
        if let Destination::Tensor(pooled) = &mut self.destination {
            *pooled = None;
        }
        self.is_measured = false;
    }

    pub fn release(&mut self) {
        if let Destination::Caller(_) = self.destination {
            self.destination = Destination::Nowhere;
        }
    }

    /// The new tensor that it was delivered to, if it was.
    pub fn take_tensor(&mut self, port: &Port) -> Option<WritableTensor> {
        let Destination::Tensor(Some(pooled)) = std::mem::take(&mut self.destination) else { return None };
        Some(WritableTensor::new(port.dtype, self.shape.clone(), Elements(pooled, self.bytes)))
    }

    /// Works out the shape and the length from the symbols as they are now.
    pub fn measure(&mut self, executable: &Executable, port: &Port, sizes: &Sizes) -> Result {
        let owner = || format!("output {:?}", port.name);
        self.is_measured = false;
        self.shape.clear();
        for size in &port.shape {
            self.shape.push(sizes.length(executable, size, owner)?);
        }
        let overflow = || sizes.error(executable, format!("the size of {} overflows", owner()));
        self.bytes = dense_bytes(port.dtype, &self.shape).ok_or_else(overflow)?;
        self.is_measured = true;
        Ok(())
    }

    /// Checks that the caller's buffer, if that is where it goes, holds it as last measured.
    fn check_length(&self, port: &Port) -> Result {
        match &self.destination {
            Destination::Caller(buffer) if buffer.len() < self.bytes => Err(RunError::Argument(format!(
                "output {:?} is {}{:?}, which needs {} bytes, and its buffer is {} bytes",
                port.name,
                port.dtype,
                self.shape,
                self.bytes,
                buffer.len()
            ))),
            _ => Ok(()),
        }
    }
}

impl Session {
    /// The shape that the output called `name` had in the last run, unless that failed before it was known.
    pub fn output_shape(&self, name: &str) -> Option<&[usize]> {
        let output = &self.outputs[self.executable.find_output(name, 0).ok()?];
        output.is_measured.then_some(&output.shape)
    }

    pub(super) fn want_tensors(&mut self) {
        for output in &mut self.outputs {
            output.start(if output.is_fed { Destination::Nowhere } else { Destination::Tensor(None) });
        }
    }

    pub(super) fn want_outputs(&mut self, outputs: &[Output<'_>]) -> Result {
        self.outputs.iter_mut().for_each(|output| output.start(Destination::Nowhere));
        for (guess, Output { name, dtype, buffer, device, .. }) in outputs.iter().enumerate() {
            self.executable.check_plain(name)?;
            let n = self.executable.find_output(name, guess)?;
            self.executable.check_device("output", name, *device)?;
            let (port, output) = (&self.executable.program.outputs[n], &mut self.outputs[n]);
            let fault = match (&output.destination, dtype) {
                (Destination::Caller(_), _) => "is given two buffers".to_owned(),
                _ if output.is_fed => "is fed back to an input, so it stays in the session".to_owned(),
                (_, Some(dtype)) if *dtype != port.dtype => {
                    format!("is given a buffer for elements of type {dtype}")
                }
                _ => {
                    output.destination = Destination::Caller(buffer.clone());
                    continue;
                }
            };
            return Err(RunError::Argument(format!("output {} {fault}", self.executable.describe(port))));
        }
        Ok(())
    }

    /// Fills the slot of each output, but for those that are late or grow in place.
    pub(super) fn place_outputs(&mut self) -> Result {
        let executable = &*self.executable;
        let device = &*executable.device;
        for (port, output) in executable.program.outputs.iter().zip(&mut self.outputs) {
            let (buffer, slot) = (port.buffer.0 as usize, &mut self.slots[executable.slot(port)]);
            output.is_direct = false;
            if executable.is_late[buffer] || !slot.is_empty() {
                continue;
            }
            let bytes = self.sizes.buffer_length(executable, buffer, || format!("output {:?}", port.name))?;
            let direct = match &mut output.destination {
                Destination::Caller(given) if is_bindable(device, given, bytes, port.dtype.bytes()) => {
                    Some(given.clone())
                }
                Destination::Tensor(pooled) if device.attributes().shares_host_memory => {
                    Some(Buffer::clone(pooled.insert(self.tensors.take(bytes)?)))
                }
                _ => None,
            };
            output.is_direct = direct.is_some();
            if !output.is_direct {
                // Refusing now, where that is possible, leaves the session's state as it was.
                if !port.shape.iter().any(|size| executable.program.is_late(size)) {
                    output.measure(executable, port, &self.sizes)?;
                    output.check_length(port)?;
                }
                reserve(device, &mut output.staging, bytes)?;
            }
            *slot = direct.unwrap_or_else(|| output.staging.clone());
        }
        Ok(())
    }

    /// Finds each output's shape, and copies those that were not computed where they are wanted.
    pub(super) fn deliver_outputs(&mut self) -> Result {
        let executable = &*self.executable;
        for (port, output) in executable.program.outputs.iter().zip(&mut self.outputs) {
            output.measure(executable, port, &self.sizes)?;
            output.check_length(port)?;
            let bytes = output.bytes;
            if bytes > self.sizes.lengths[port.buffer.0 as usize].unwrap_or(0) {
                let message =
                    format!("output {:?} has shape {:?}, more than was computed", port.name, output.shape);
                return Err(self.sizes.error(executable, message));
            }
            output.most_bytes = output.most_bytes.max(bytes);
            let to = match &mut output.destination {
                Destination::Caller(buffer) if !output.is_direct => &*buffer,
                Destination::Tensor(pooled @ None) => pooled.insert(self.tensors.take(bytes)?),
                _ => continue,
            };
            self.queue.copy(&self.slots[executable.slot(port)].slice(0, bytes), to);
        }
        Ok(())
    }

    pub(super) fn take_tensors<T: From<WritableTensor>>(&mut self) -> Result<Vec<T>> {
        if self.executable.marshalling.is_some() {
            return Ok(self.take_marshalled()?.into_iter().map(T::from).collect());
        }
        let outputs = self.executable.program.outputs.iter().zip(&mut self.outputs);
        Ok(outputs.filter_map(|(port, output)| output.take_tensor(port).map(T::from)).collect())
    }
}
