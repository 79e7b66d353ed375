//! A device that is written outside precast serves its Rust API as one that is built in does.
#![allow(unsafe_code)]

use std::sync::Arc;

use precast::{Input, LoadOptions, Model, Tensor};
use precast_device::{
    Attributes, Buffer, Bytes, Code, CommandList, Device, Driver, Listing, Module, OpenOptions, Result,
    Scope, Stream, StreamMode,
};

use crate::sandbox::Sandbox;

/// The CPU, as a device whose memory is its own.
#[derive(Clone)]
struct Board {
    cpu: Arc<dyn Device>,
    attributes: Attributes,
}

impl Driver for Board {
    fn kind(&self) -> &str {
        "board"
    }

    fn list(&self) -> Vec<Listing> {
        vec![Listing { name: self.attributes.name.clone(), status: Ok(self.attributes.clone()) }]
    }

    fn open(&self, _: &str, _: &OpenOptions) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Device for Board {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        self.cpu.allocate(bytes, alignment, scope)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        self.cpu.constant(data)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        // SAFETY: the caller's promise.
        unsafe { self.cpu.load(code) }
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        self.cpu.command_list()
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        self.cpu.stream(mode)
    }

    fn synchronize(&self) -> Result<()> {
        self.cpu.synchronize()
    }
}

#[test]
fn a_registered_device_is_listed_and_runs_a_model() {
    let cpu = precast_runtime::devices().open("cpu", &OpenOptions::default()).unwrap();
    let attributes =
        Attributes { name: "board:0".into(), shares_host_memory: false, ..cpu.attributes().clone() };
    precast_runtime::devices().register(Arc::new(Board { cpu, attributes }));
    assert!(precast::devices().iter().any(|device| device.name == "board:0" && device.available));

    let sandbox = Sandbox::new();
    sandbox.ok("precast compile model.onnx -o a.precast");
    let model = Model::load_with(sandbox.path("a.precast"), &LoadOptions::new().device("board:0")).unwrap();
    let seven = Tensor::read(sandbox.path("seven.npy")).unwrap();
    assert_eq!(*model.run(&[Input::new("image", &seven)]).unwrap()[0].values::<i64>().unwrap(), [7]);
    assert!(format!("{:?}", model.buffer(1).unwrap()).contains("board:0"));
}
