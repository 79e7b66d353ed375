//! A run whose results stay on an NVIDIA card.

use precast::{DeviceTensor, RunOptions};

use crate::boundary::{Result, Status, bad_argument, guarded, needed};
use crate::cuda_memory::{check_has_cuda, share};
use crate::model::Model;
use crate::ports::{Given, Slot, Tensors, check_count, cleared};
use crate::tensor::Owned;

fn export(tensor: DeviceTensor) -> Result<Owned> {
    let place = tensor.buffer.cuda_card().zip(share(&tensor.buffer));
    let (card, address) =
        place.ok_or_else(|| bad_argument("the model is not on a CUDA device of this machine"))?;
    Ok(Owned::on_card(tensor, card, address))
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
