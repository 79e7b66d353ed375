//! `precast bench` times a model, and writes its profile, trace and page.

mod counters;
mod figures;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use figures::Figures;
use precast::{Model, Session};
use precast_artifact::ArtifactFile;
use precast_driver::{Files, Limits, Source, compile_cached};

use crate::args::values::amount;
use crate::args::{Compiling, Running, lend};
use crate::page::{Measured, Page};
use crate::profile::Profile;
use crate::{os, terminal};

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

impl Args {
    pub fn files(&self) -> Result<Files> {
        Ok(self.running.add_files(self.compiling.files(&self.file)?).writing(&self.trace).writing(&self.html))
    }
}

pub fn bench(Args { file, seconds, profile, trace, html, json, running, compiling }: Args) -> Result<()> {
    compiling.check_use_on(&file, running.is_artifact(&file), !running.has_inputs())?;
    let is_pipe = file.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    ensure!(html.is_none() || !is_pipe, "--html reads {} twice; save it as a file first", file.display());
    let given = running.read_inputs()?;
    let model = running.load(&file, &given, &compiling)?;
    match running.is_artifact(&file) {
        true => compiling.note_idle_sizes(model.as_ref().interface()),
        false => os::forget_peak_memory(),
    }
    let tensors = running.given_or_seeded(given, model.as_ref().interface(), &compiling)?;
    let inputs = lend(&model, &tensors);
    let (figures, mut session) = Figures::measure(&model, &inputs, seconds)?;

    let mut kernels = None;
    if profile || trace.is_some() || html.is_some() {
        let taken = Profile::take(&mut session, &inputs, figures.runs)?;
        if let Some(path) = &trace {
            taken.write_trace(path)?;
        }
        if let Some(path) = &html {
            write_page(path, &file, &compiling, (&model, &session), &taken, figures.median)?;
        }
        kernels = profile.then_some(taken);
    }

    if json {
        let mut report = figures.json(&model);
        if let Some(kernels) = kernels {
            report["kernels"] = kernels.json();
        }
        return terminal::print_json(&report);
    }
    terminal::print(
        &(kernels.map_or(String::new(), |kernels| kernels.table() + "\n") + &figures.table(&model)),
    )
}

fn write_page(
    out: &Path,
    name: &Path,
    compiling: &Compiling,
    (model, session): (&Model, &Session),
    profile: &Profile,
    median: Duration,
) -> Result<()> {
    let (device, chosen) = (model.as_ref().device(), model.as_ref().variant());
    let target = chosen.target.clone().context("the variant that ran has a target")?;
    let mut options = compiling.options()?.as_ref().clone();
    (options.emit, options.tuning, options.device) = (None, None, Some(device.clone()));
    if options.targets.is_empty() {
        options.targets.push(target.clone());
    }
    // A model that is loaded keeps no steps, so they are read again, from the file or from the cache.
    let source = Source::open(name)?;
    let file = ArtifactFile::parse(if source.is_artifact() {
        source.bytes().clone()
    } else {
        compile_cached(&source, &options)?
    })?;
    let position = file.variants().iter().position(|variant| variant == chosen);
    let position = position.with_context(|| format!("{} has changed since it was loaded", name.display()))?;

    let attributes = device.attributes();
    let measured = Measured {
        profile,
        limits: Limits::measure(device, &target, &options)?,
        device: format!(
            "{} ({}, {})",
            attributes.name,
            attributes.description,
            terminal::count(attributes.compute_units, "compute unit")
        ),
        median: terminal::time(median),
    };
    let variant = (position, &file.variant(position, 1)?.program);
    let symbols: Vec<_> = session.symbols().into_iter().map(|(_, value)| value).collect();
    Page { name, file: &file, variant, symbols: &symbols, measured: Some(measured) }.write(out)
}
