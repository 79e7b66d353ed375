//! Loading, describing and running a model.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::Arc;

use precast::{LoadOptions, StaticLibrary};

use crate::boundary::{Out, Result, Status, Text, array, c_string, free, guarded, make, needed};
use crate::device::Device;
use crate::ports::{Given, Inputs, Port, Slot, Tensors, cleared, deliver};

pub struct Model {
    pub loaded: precast::Model,
    pub takes: Arc<Inputs>,
    /// One for each of those.
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    metadata: Vec<(String, CString)>,
}

impl Model {
    pub fn new(
        device: Option<&Device>,
        load: impl FnOnce(LoadOptions) -> precast::Result<precast::Model>,
    ) -> Result<Self> {
        let loaded = load(device.map_or_else(LoadOptions::new, |device| device.options.clone()))?;
        let takes = Arc::new(Inputs::of(&loaded));
        let [inputs, outputs] =
            [&takes.ports[..], loaded.outputs()].map(|ports| ports.iter().map(Port::from).collect());
        let metadata = loaded.metadata().iter().map(|(key, value)| (key.clone(), c_string(value))).collect();
        Ok(Self { loaded, takes, inputs, outputs, metadata })
    }
}

fn load(path: Text, device: Option<&Device>, is_artifact: bool) -> Result<Model> {
    let path = path.needed_path("path")?;
    Model::new(device, |options| precast::Model::load_with(path, &options.artifact(is_artifact)))
}

/// # Safety
/// The bytes must stay as they are for as long as the model or any of its sessions.
unsafe fn load_bytes(
    bytes: *const u8,
    size: usize,
    device: Option<&Device>,
    is_artifact: bool,
) -> Result<Model> {
    // SAFETY: the caller's promise.
    let bytes: &'static [u8] = unsafe { array(bytes, size, "bytes") }?;
    Model::new(device, |options| precast::Model::from_bytes(bytes, &options.artifact(is_artifact)))
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_load(path: Text, device: Option<&Device>, model: Out<Model>) -> Status {
    make(model, || load(path, device, false))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_load_bytes(
    bytes: *const u8,
    size: usize,
    device: Option<&Device>,
    model: Out<Model>,
) -> Status {
    // SAFETY: the caller's promise.
    make(model, || unsafe { load_bytes(bytes, size, device, false) })
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_load_artifact(path: Text, device: Option<&Device>, model: Out<Model>) -> Status {
    make(model, || load(path, device, true))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_load_artifact_bytes(
    bytes: *const u8,
    size: usize,
    device: Option<&Device>,
    model: Out<Model>,
) -> Status {
    // SAFETY: the caller's promise.
    make(model, || unsafe { load_bytes(bytes, size, device, true) })
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_load_static(
    library: Option<&'static StaticLibrary>,
    device: Option<&Device>,
    model: Out<Model>,
) -> Status {
    make(model, || {
        let library = needed(library, "library")?;
        Model::new(device, |options| precast::Model::load_static(library, &options))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_load_static_bytes(
    library: Option<&'static StaticLibrary>,
    bytes: *const u8,
    size: usize,
    device: Option<&Device>,
    model: Out<Model>,
) -> Status {
    make(model, || {
        // SAFETY: the caller's promise.
        let (library, bytes) = (needed(library, "library")?, unsafe { array(bytes, size, "bytes") }?);
        Model::new(device, |options| precast::Model::load_static_bytes(library, bytes, &options))
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_free(model: Option<Box<Model>>) {
    free(model);
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_input_count(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.takes.required)
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_initialiser_count(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.loaded.initialisers().len())
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_output_count(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.outputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_input(model: Option<&Model>, index: usize) -> Option<&Port> {
    model?.inputs.get(index)
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_output(model: Option<&Model>, index: usize) -> Option<&Port> {
    model?.outputs.get(index)
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_metadata(model: Option<&Model>, key: Text) -> *const c_char {
    let entry =
        model.and_then(|model| model.metadata.iter().find(|(own, _)| Some(own.as_bytes()) == key.bytes()));
    entry.map_or(ptr::null(), |(_, value)| value.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_set_seed(model: Option<&Model>, seed: u64) -> Status {
    guarded(|| needed(model, "model").map(|model| model.loaded.set_seed(seed)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_run(
    model: Option<&Model>,
    inputs: Tensors,
    input_count: usize,
    outputs: *mut Slot,
    output_count: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (slots, model) = (unsafe { cleared(outputs, output_count) }?, needed(model, "model")?);
        // SAFETY: the caller's promise.
        let given = unsafe { Given::new(model.takes.first(input_count), inputs, input_count, "input") }?;
        deliver(model.loaded.outputs(), &[], slots, || {
            model.loaded.run_with(&given.inputs(), &Default::default())
        })
    })
}
