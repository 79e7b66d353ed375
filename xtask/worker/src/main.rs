//! An engine called from native code, as a worker of the benchmark. `tools/bench/workers.py` says
//! what a worker is told and answers. ENGINE is one of these:
//!
//! - `precast`, through a session, or `shared`, through a model that threads share;
//! - `precast@DEVICE`, `tiled@DEVICE`, `untiled@DEVICE` or `resident@DEVICE`, for precast on a GPU device;
//! - `knobs@DEVICE`, which takes orders of its own;
//! - `onnxruntime@LIBRARY` or `openvino@LIBRARY`.
//!
//! `bench-worker launches ARTIFACT` is no worker: it prints what one run of the artifact launches.

mod gpu;
mod knobs;
mod launches;
mod onnx_runtime;
mod openvino;
mod orders;
mod ours;
mod resident;
mod tensors;

use std::env;
use std::path::Path;

use anyhow::{Result, bail};
use precast::{Input, Tensor};
use precast_tensor::file::{Role, read_set};

/// What the command line asks for.
struct Job {
    model: String,
    inputs: Vec<(String, Tensor)>,
    threads: usize,
    tokens: usize,
}

impl Job {
    fn inputs(&self) -> Vec<Input<'_>> {
        self.inputs.iter().map(|(name, tensor)| Input::new(name, tensor)).collect()
    }
}

fn main() -> Result<()> {
    match &Vec::from_iter(env::args())[1..] {
        [command, artifact] if command == "launches" => launches::print(Path::new(artifact)),
        [engine, model, inputs, threads, tokens] => {
            let inputs = read_set(Path::new(inputs), Role::Input)?.into_iter();
            let inputs = inputs
                .map(|stored| (stored.name.unwrap_or_default(), tensors::outer(&stored.tensor)))
                .collect();
            serve(
                engine,
                &Job { model: model.clone(), inputs, threads: threads.parse()?, tokens: tokens.parse()? },
            )
        }
        _ => bail!("usage: bench-worker ENGINE MODEL INPUTS THREADS TOKENS"),
    }
}

fn serve(engine: &str, job: &Job) -> Result<()> {
    match engine.split_once('@') {
        Some(("precast", device)) => ours::serve(device, job),
        Some((lowering @ ("tiled" | "untiled"), device)) => gpu::serve(device, lowering == "tiled", job),
        Some(("resident", device)) => resident::serve(device, job),
        Some(("knobs", device)) => knobs::serve(device, job),
        Some(("onnxruntime", library)) => onnx_runtime::serve(library, job),
        Some(("openvino", library)) => openvino::serve(library, job),
        None if engine == "precast" => ours::serve("cpu", job),
        None if engine == "shared" => ours::serve_shared(job),
        _ => bail!("no engine is called {engine}"),
    }
}
