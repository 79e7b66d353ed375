//! Times whole runs of a model, and reports them as JSON or as a table.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::DecimalBytes;
use precast::{Input, Model};
use serde_json::{Value, json};

use super::counters::Counters;
use crate::terminal;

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

pub struct Figures {
    first: Duration,
    /// How many runs followed the first. The other times are theirs.
    pub runs: usize,
    least: Duration,
    pub median: Duration,
    ninetieth: Duration,
    /// For a remote device, a run's median time beyond the server's, and the bytes that loading sent.
    network: Option<(Duration, u64)>,
    /// What the device counts in one run.
    counts: Vec<(String, u64)>,
    peak_bytes: Option<u64>,
    arena_bytes: usize,
}

impl Figures {
    /// Runs a model that has just been loaded for `seconds`.
    pub fn measure(model: &Model, inputs: &[Input], seconds: f64) -> Result<Self> {
        let uploaded = Counters::of(model).get("sent_bytes");
        let first_run = || {
            let (start, mut session) = (Instant::now(), model.session()?);
            session.run(inputs).map(|_| (session, start.elapsed()))
        };
        let (mut session, mut first) = first_run()?;
        if model.specialisations() > 0 {
            // That run compiled the model, which is no part of these figures.
            drop(session);
            precast_os::memory::forget_peak();
            (session, first) = first_run()?;
        }

        let (mut times, mut runs, start, warm) = (Vec::new(), 0, Instant::now(), Counters::of(model));
        while runs == 0 || start.elapsed().as_secs_f64() < seconds {
            let time = Time::of(model, || session.run(inputs))?;
            match times.get_mut(runs % KEPT_TIMES) {
                Some(oldest) => *oldest = time,
                None => times.push(time),
            }
            runs += 1;
        }
        let counts = Counters::of(model).per_run(&warm, runs);
        times.sort_by_key(|time| time.network);
        let network = times[times.len() / 2].network.zip(uploaded);
        times.sort_by_key(|time| time.device);
        let [least, median, ninetieth] = [0, 50, 90].map(|percent| times[times.len() * percent / 100].device);
        let (peak_bytes, arena_bytes) = (precast_os::memory::peak_bytes(), session.arena_bytes());
        Ok(Self { first, runs, least, median, ninetieth, network, counts, peak_bytes, arena_bytes })
    }

    pub fn json(&self, model: &Model) -> Value {
        let device = model.device().info();
        let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
        let mut report = json!({
            "device": device.name, "variant": model.variant(), "threads": device.compute_units,
            "load_ms": ms(model.load_time()), "first_ms": ms(self.first), "runs": self.runs,
            "min_ms": ms(self.least), "median_ms": ms(self.median), "p90_ms": ms(self.ninetieth),
            "peak_rss_mb": self.peak_bytes.map(|bytes| bytes as f64 / 1e6), "arena_bytes": self.arena_bytes,
        });
        if let Some((network, uploaded)) = self.network {
            (report["network_ms"], report["uploaded_bytes"]) = (ms(network).into(), uploaded.into());
        }
        for (name, count) in &self.counts {
            report[name] = json!(count);
        }
        report
    }

    pub fn table(&self, model: &Model) -> String {
        let (device, runs) = (model.device().info(), self.runs);
        let plural = if runs == 1 { "" } else { "s" };
        let [load, first, least, median, ninetieth] =
            [model.load_time(), self.first, self.least, self.median, self.ninetieth].map(terminal::time);
        let peak = self.peak_bytes.map_or("unknown".into(), |bytes| DecimalBytes(bytes).to_string());
        let arena = DecimalBytes(self.arena_bytes as u64);
        let (name, variant, threads) = (&device.name, model.variant(), device.compute_units);
        let mut rows = vec![
            ("device", format!("{name}, variant {variant}, threads: {threads}")),
            ("load", load),
            ("first run", first),
            (
                "median",
                format!("{median} in {runs} run{plural} (least {least}, 90th percentile {ninetieth})"),
            ),
            ("peak memory", format!("{peak}, of which the arena is {arena}")),
        ];
        if let Some((network, uploaded)) = self.network {
            let (network, uploaded) = (terminal::time(network), DecimalBytes(uploaded));
            rows.push((
                "network",
                format!("{network} a run beyond the server's time; loading sent {uploaded}"),
            ));
        }
        if !self.counts.is_empty() {
            let spell = |(name, count): &(String, u64)| format!("{}: {count}", name.replace('_', " "));
            rows.push(("each run", self.counts.iter().map(spell).collect::<Vec<_>>().join(", ")));
        }
        rows.iter().map(|(label, text)| format!("{label:<11}  {text}\n")).collect()
    }
}
