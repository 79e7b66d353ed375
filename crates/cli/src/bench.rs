//! `precast bench`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use precast::{Model, Session};
use precast_artifact::ArtifactFile;
use precast_driver::{Limits, Source, compile_cached};
use serde_json::json;

use crate::args::{Compiling, Running, amount, is_artifact, lend};
use crate::counters::Counters;
use crate::page::{Measured, Page};
use crate::profile::Profile;
use crate::{os, terminal};

/// Time a model, from inputs in host memory to outputs in host memory
///
/// With no inputs given it uses random ones, of the sizes that --dim and --shape say.
#[derive(clap::Args)]
pub struct Args {
    /// An artifact, or an ONNX or TFLite model, which is compiled through the cache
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

/// So that the times of a model that takes a microsecond do not show in the peak memory.
const KEPT_TIMES: usize = 1 << 16;

/// How long a run took. On a server, that is by the server's clock, and the rest is the network's.
struct Time {
    device: Duration,
    network: Option<Duration>,
}

impl Time {
    fn of<T>(model: &Model, run: impl FnOnce() -> precast::Result<T>) -> Result<Self> {
        let (before, start) = (Counters::of(model), Instant::now());
        run()?;
        let (whole, server) = (start.elapsed(), Counters::of(model).server_time(&before));
        Ok(Self {
            device: server.unwrap_or(whole),
            network: server.map(|server| whole.saturating_sub(server)),
        })
    }
}

pub fn bench(Args { file, seconds, profile, trace, html, json, running, compiling }: Args) -> Result<()> {
    compiling.check_use_on(&file, !running.has_inputs())?;
    let given = running.read_inputs()?;
    let model = running.load(&file, &given, &compiling)?;
    if !is_artifact(&file) {
        os::forget_peak_memory();
    }
    let tensors = running.given_or_seeded(given, model.as_ref().interface(), &compiling)?;
    let inputs = lend(&model, &tensors);

    let uploaded = Counters::of(&model).get("sent_bytes");
    let start = Instant::now();
    let mut session = model.session()?;
    session.run(&inputs)?;
    let first = start.elapsed();

    let (mut times, mut runs, start, warm) = (Vec::new(), 0, Instant::now(), Counters::of(&model));
    while runs == 0 || start.elapsed().as_secs_f64() < seconds {
        let time = Time::of(&model, || session.run(&inputs))?;
        match times.get_mut(runs % KEPT_TIMES) {
            Some(oldest) => *oldest = time,
            None => times.push(time),
        }
        runs += 1;
    }
    let counts = Counters::of(&model).per_run(&warm, runs);
    times.sort_by_key(|time| time.network);
    let network = times[times.len() / 2].network;
    times.sort_by_key(|time| time.device);
    let [least, median, slow] = [0, 50, 90].map(|percent| times[times.len() * percent / 100].device);
    let (peak, arena) = (os::peak_memory_bytes(), session.arena_bytes());

    let kernels = (profile || trace.is_some() || html.is_some())
        .then(|| Profile::take(&mut session, &inputs, runs))
        .transpose()?;
    if let (Some(kernels), Some(path)) = (&kernels, &trace) {
        kernels.write_trace(path)?;
    }
    if let (Some(kernels), Some(path)) = (&kernels, &html) {
        write_page(path, &file, &compiling, (&model, &session), kernels, median)?;
    }
    let kernels = kernels.filter(|_| profile);

    let device = model.as_ref().device().attributes();
    if json {
        let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
        let mut report = json!({
            "device": device.name, "variant": model.variant(), "threads": device.compute_units, "runs": runs,
            "load_ms": ms(model.load_time()), "first_ms": ms(first),
            "min_ms": ms(least), "median_ms": ms(median), "p90_ms": ms(slow),
            "peak_rss_mb": peak.map(|bytes| bytes as f64 / 1e6), "arena_bytes": arena,
        });
        if let Some(network) = network {
            (report["network_ms"], report["uploaded_bytes"]) = (ms(network).into(), uploaded.into());
        }
        for (name, count) in counts {
            report[name] = count.into();
        }
        if let Some(kernels) = kernels {
            report["kernels"] = kernels.json();
        }
        return terminal::print_json(&report);
    }
    let [load, first, least, median, slow] =
        [model.load_time(), first, least, median, slow].map(terminal::time);
    let (peak, arena) = (peak.map_or("unknown".into(), terminal::bytes), terminal::bytes(arena as u64));
    let mut rows = vec![
        (
            "device",
            format!("{}, variant {}, threads: {}", device.name, model.variant(), device.compute_units),
        ),
        ("load", load),
        ("first run", first),
        ("median", format!("{median} in {runs} runs (least {least}, 90th percentile {slow})")),
        ("peak memory", format!("{peak}, of which the arena is {arena}")),
    ];
    if let (Some(network), Some(uploaded)) = (network.map(terminal::time), uploaded.map(terminal::bytes)) {
        rows.push(("network", format!("{network} a run beyond the server's time; loading sent {uploaded}")));
    }
    if !counts.is_empty() {
        let counts: Vec<_> =
            counts.iter().map(|(name, count)| format!("{}: {count}", name.replace('_', " "))).collect();
        rows.push(("each run", counts.join(", ")));
    }
    let figures = terminal::table("<<", rows.into_iter().map(|(label, text)| vec![label.into(), text]));
    terminal::print(&(kernels.map_or(String::new(), |kernels| kernels.table() + "\n") + &figures))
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
            "{} ({}, {} compute units)",
            attributes.name, attributes.description, attributes.compute_units
        ),
        median: terminal::time(median),
    };
    let variant = (position, &file.variant(position, 1)?.program);
    Page { name, file: &file, variant, symbols: session.as_ref().symbols(), measured: Some(measured) }
        .write(out)
}
