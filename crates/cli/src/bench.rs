//! `precast bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use crate::args::{Compiling, Running, amount, is_artifact, lend};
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

pub fn bench(Args { file, seconds, profile, trace, json, running, compiling }: Args) -> Result<()> {
    compiling.check_use_on(&file, !running.has_inputs())?;
    let given = running.read_inputs()?;
    let model = running.load(&file, &given, &compiling)?;
    if !is_artifact(&file) {
        os::forget_peak_memory();
    }
    let tensors = running.given_or_seeded(given, model.as_ref().interface(), &compiling)?;
    let inputs = lend(&model, &tensors);

    let start = Instant::now();
    let mut session = model.session()?;
    session.run(&inputs)?;
    let first = start.elapsed();

    let (mut times, mut runs, start) = (Vec::new(), 0, Instant::now());
    while runs == 0 || start.elapsed().as_secs_f64() < seconds {
        let run = Instant::now();
        session.run(&inputs)?;
        match times.get_mut(runs % KEPT_TIMES) {
            Some(oldest) => *oldest = run.elapsed(),
            None => times.push(run.elapsed()),
        }
        runs += 1;
    }
    times.sort();
    let [least, median, slow] = [0, 50, 90].map(|percent| times[times.len() * percent / 100]);
    let (peak, arena) = (os::peak_memory_bytes(), session.arena_bytes());

    let kernels =
        (profile || trace.is_some()).then(|| Profile::take(&mut session, &inputs, runs)).transpose()?;
    if let (Some(kernels), Some(path)) = (&kernels, &trace) {
        kernels.write_trace(path)?;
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
        if let Some(kernels) = kernels {
            report["kernels"] = kernels.json();
        }
        return terminal::print_json(&report);
    }
    let [load, first, least, median, slow] =
        [model.load_time(), first, least, median, slow].map(terminal::time);
    let (peak, arena) = (peak.map_or("unknown".into(), terminal::bytes), terminal::bytes(arena as u64));
    let rows = [
        (
            "device",
            format!("{}, variant {}, threads: {}", device.name, model.variant(), device.compute_units),
        ),
        ("load", load),
        ("first run", first),
        ("median", format!("{median} in {runs} runs (least {least}, 90th percentile {slow})")),
        ("peak memory", format!("{peak}, of which the arena is {arena}")),
    ];
    let figures = terminal::table("<<", rows.map(|(label, text)| vec![label.into(), text]));
    terminal::print(&(kernels.map_or(String::new(), |kernels| kernels.table() + "\n") + &figures))
}
