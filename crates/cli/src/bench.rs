//! `precast bench` times a model, and writes its profile, trace and page.

mod counters;
mod figures;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use figures::Figures;
use precast::{Files, Model, Source};

use crate::args::values::amount;
use crate::args::{Compiling, Job, Running, lend};
use crate::terminal;

const MOST_PROFILED_RUNS: usize = 15;

/// Time a model, from inputs in host memory to outputs in host memory
///
/// With no inputs given it uses random ones, of the sizes that --dim and --shape say.
#[derive(clap::Args)]
pub struct Args {
    /// An artifact named NAME.precast, or an ONNX or TFLite model, which is compiled through the cache
    file: PathBuf,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "2", value_parser = amount)]
    seconds: f64,
    /// Also show each kernel's time, GFLOP/s and GB/s, with the model's own node names
    #[arg(long)]
    profile: bool,
    /// Write one run's kernels as a trace that Perfetto opens
    #[arg(long, value_name = "OUT")]
    trace: Option<PathBuf>,
    /// Write a web page with each kernel's time against the device's limits, and the memory plan
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn bench(Args { file, seconds, profile, trace, html, json, running, compiling }: Args) -> Result<()> {
    let Job { inputs, compile, load, files } = running.job(&file, &compiling)?;
    [&trace, &html].into_iter().flatten().fold(files, Files::writing).check()?;
    compiling.check_use_on(&file, load.is_artifact(&file), inputs.is_none())?;
    let is_pipe = file.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    ensure!(html.is_none() || !is_pipe, "--html reads {} twice; save it as a file first", file.display());
    let model = Model::load_with(&file, &load)?;
    terminal::end_progress();
    if !load.is_artifact(&file) {
        precast_os::memory::forget_peak();
    }
    let tensors = match inputs {
        Some(inputs) => model.match_inputs(&inputs, &compile)?,
        None => model.seeded_inputs(&compile)?,
    };
    let inputs = lend(&tensors);
    let figures = Figures::measure(&model, &inputs, seconds)?;

    let (mut report, mut text) = (figures.json(&model), figures.table(&model));
    if profile || trace.is_some() || html.is_some() {
        let kernels = model.profile(&inputs, figures.runs.min(MOST_PROFILED_RUNS))?;
        if let Some(path) = trace {
            kernels.write_trace(path)?;
        }
        if let Some(path) = html {
            kernels.write_page(path, &Source::open(&file)?, &load)?;
        }
        if profile {
            (report["kernels"], text) = (kernels.to_json().parse()?, format!("{kernels}\n{text}"));
        }
    }
    if json { terminal::print_json(&report) } else { terminal::print(&text) }
}
