//! An engine called from native code, as a worker of the benchmark. `tools/bench/workers.py` says
//! what a worker is told and answers. ENGINE is `precast`, `tiled@DEVICE`, `untiled@DEVICE` or
//! `resident@DEVICE` for a GPU device, or the path of ONNX Runtime's library.

mod gpu;
mod onnx_runtime;
mod ours;

use std::path::Path;
use std::time::Instant;
use std::{env, io};

use anyhow::{Result, bail};
use precast::Tensor;
use precast_tensor::file::{Role, read_set, write_set};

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
    let inputs = inputs.map(|stored| (stored.name.unwrap_or_default(), stored.tensor.into())).collect();
    let job = Job { model, inputs, threads: threads.parse()?, tokens: tokens.parse()? };
    match engine.split_once('@') {
        Some((lowering @ ("tiled" | "untiled"), device)) => gpu::serve(device, lowering == "tiled", &job),
        Some(("resident", device)) => gpu::serve_resident(device, &job),
        _ if engine == "precast" => ours::serve(&job),
        _ => onnx_runtime::serve(&engine, &job),
    }
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// Answers orders until there are no more. Each run's result is held until the next has returned,
/// as a caller's would be, and `tensors` reads one.
fn answer<T>(
    load_start: Instant,
    mut run: impl FnMut() -> Result<T>,
    tensors: impl Fn(&T) -> Result<Vec<Tensor>>,
) -> Result<()> {
    println!("{}", milliseconds(load_start));
    let mut last = None;
    for order in io::stdin().lines() {
        match (order?.split_once(' '), &last) {
            (Some(("time", seconds)), _) => {
                let (limit, start, mut times) = (seconds.parse::<f64>()? * 1e3, Instant::now(), Vec::new());
                while times.is_empty() || milliseconds(start) < limit {
                    let start = Instant::now();
                    last = Some(run()?);
                    times.push(milliseconds(start));
                }
                let mut warm = times.split_off(usize::from(times.len() > 1));
                warm.sort_by(f64::total_cmp);
                println!("{}", (warm[(warm.len() - 1) / 2] + warm[warm.len() / 2]) / 2.0);
            }
            (Some(("save", path)), Some(last)) => {
                let tensors: Vec<_> =
                    tensors(last)?.into_iter().enumerate().map(|(n, x)| (n.to_string(), x.into())).collect();
                let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
                write_set(Path::new(path), Role::Output, &named)?;
                println!("0");
            }
            _ => bail!("the order is unknown, or comes before any run"),
        }
    }
    Ok(())
}
