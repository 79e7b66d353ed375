//! Tensors on an NVIDIA card, and the stream on which the calling thread uses them.

use std::cell::Cell;
use std::ffi::c_void;

use precast::{CudaStream, DeviceBuffer, DeviceTensor, RunOptions};

use crate::boundary::{Result, Status, bad_argument, guarded, needed};
use crate::model::Model;
use crate::ports::{Given, Slot, Tensors, check_count, cleared};
use crate::tensor::Owned;

thread_local! {
    static STREAM: Cell<CudaStream> = const { Cell::new(CudaStream::DEFAULT) };
}

/// This also keeps the code that follows it out of a library that is only for CPUs.
fn check_has_cuda() -> Result {
    cfg!(feature = "accelerators")
        .then_some(())
        .ok_or_else(|| bad_argument("this library was built without CUDA"))
}

/// # Safety
/// The bytes must be the caller's on that card, for as long as the buffer lasts.
pub unsafe fn import(card: i32, address: usize, bytes: usize) -> Result<DeviceBuffer> {
    check_has_cuda()?;
    let card = card.try_into().map_err(|_| bad_argument("its device_id is negative"))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { DeviceBuffer::from_cuda(card, address, bytes, STREAM.get()) }?)
}

/// The address of a result, whose memory is not reused while this thread's stream has work on it.
fn share(buffer: &DeviceBuffer) -> Option<usize> {
    // By the time that it is reused, any stream but the default one may be gone.
    let stream = if STREAM.get() == CudaStream::DEFAULT { CudaStream::DEFAULT } else { CudaStream::ANY };
    buffer.cuda_address(stream)
}

/// A result's memory. The thread that frees it may have another stream than the run had.
pub struct Exported(pub DeviceBuffer);

impl Drop for Exported {
    fn drop(&mut self) {
        share(&self.0);
    }
}

fn export(tensor: DeviceTensor) -> Result<Owned> {
    let place = tensor.buffer.cuda_card().zip(share(&tensor.buffer));
    let (card, address) =
        place.ok_or_else(|| bad_argument("the model is not on a CUDA device of this machine"))?;
    Ok(Owned::on_card(tensor, card, address))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_set_cuda_stream(stream: *mut c_void) {
    // SAFETY: the caller's promise.
    STREAM.set(unsafe { CudaStream::from_raw(stream.expose_provenance()) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_run_on_cuda(
    model: Option<&Model>,
    inputs: Tensors,
    input_count: usize,
    outputs: *mut Slot,
    output_count: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (slots, model) = (unsafe { cleared(outputs, output_count) }?, needed(model, "model")?);
        check_has_cuda()?;
        check_count(model.loaded.outputs(), output_count, "output")?;
        // SAFETY: the caller's promise.
        let given = unsafe { Given::new(model.takes.first(input_count), inputs, input_count, "input") }?;
        let tensors = model.loaded.run_on_device(&given.inputs(), &RunOptions::new())?;
        let results = tensors.into_iter().map(export).collect::<Result<Vec<_>>>()?;
        for (slot, result) in slots.iter_mut().zip(results) {
            slot.write(Some(Box::new(result)));
        }
        Ok(())
    })
}
