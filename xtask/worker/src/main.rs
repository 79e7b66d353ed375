//! An engine called from native code, as a worker of the benchmark. `tools/bench/workers.py` says
//! what a worker is told and answers. ENGINE is one of these:
//!
//! - `precast`, through a session, or `shared`, through a model that threads share;
//! - `tiled@DEVICE`, `untiled@DEVICE` or `resident@DEVICE`, for precast on a GPU device;
//! - `onnxruntime@LIBRARY` or `openvino@LIBRARY`.

mod gpu;
mod onnx_runtime;
mod openvino;
mod orders;
mod ours;
mod tensors;

use std::env;
use std::path::Path;

use anyhow::{Result, bail};
use precast::Tensor;
use precast_tensor::file::{Role, read_set};

/// What the command line asks for.
struct Job {
    model: String,
    inputs: Vec<(String, Tensor)>,
    threads: usize,
    tokens: usize,
}

fn main() -> Result<()> {
    let Ok([_, engine, model, inputs, threads, tokens]) = <[_; 6]>::try_from(Vec::from_iter(env::args()))
    else {
        bail!("usage: bench-worker ENGINE MODEL INPUTS THREADS TOKENS");
    };
    let inputs = read_set(Path::new(&inputs), Role::Input)?.into_iter();
    let inputs =
        inputs.map(|stored| (stored.name.unwrap_or_default(), tensors::outer(&stored.tensor))).collect();
    let job = Job { model, inputs, threads: threads.parse()?, tokens: tokens.parse()? };
    match engine.split_once('@') {
        Some((lowering @ ("tiled" | "untiled"), device)) => gpu::serve(device, lowering == "tiled", &job),
        Some(("resident", device)) => gpu::serve_resident(device, &job),
        Some(("onnxruntime", library)) => onnx_runtime::serve(library, &job),
        Some(("openvino", library)) => openvino::serve(library, &job),
        None if engine == "precast" => ours::serve(&job),
        None if engine == "shared" => ours::serve_shared(&job),
        _ => bail!("no engine is called {engine}"),
    }
}
