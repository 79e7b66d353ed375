//! Where a run's time goes: as a table, as JSON, and as a trace.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use precast_artifact::VariantSummary;
use precast_device::{Cancellation, Device};
use precast_runtime::{Input, Model, ProfileEntry};
use serde_json::{Value, json};

use super::text::{names, table, time};
use crate::Error;

/// Several runs of a model, timed step by step.
#[derive(Debug)]
pub struct Profile {
    pub(super) device: Arc<dyn Device>,
    pub(super) variant: VariantSummary,
    /// The number of the program that ran, and the value of each of its symbols.
    pub(super) program: usize,
    pub(super) symbols: Vec<i64>,
    /// The steps of the run that took the median time.
    steps: Vec<ProfileEntry>,
    /// Each kernel once for each set of nodes that it serves, the slowest first.
    rows: Vec<Row>,
}

/// A step with its median time over the runs, summed over the rounds of any loop around it.
#[derive(Debug)]
pub struct Row {
    pub total: ProfileEntry,
    calls: usize,
}

impl Row {
    /// Thousands of millions of `count` a second.
    pub fn rate(&self, count: u64) -> f64 {
        count as f64 / self.total.duration.as_nanos().max(1) as f64
    }

    pub fn name(&self) -> String {
        let (kernel, calls) = (&self.total.entry_point, self.calls);
        if calls == 1 { kernel.clone() } else { format!("{kernel} × {calls}") }
    }
}

impl Profile {
    /// Profiles `runs` runs, and at least one, after one that warms a new session.
    pub fn take(
        model: &Model,
        inputs: &[Input],
        runs: usize,
        cancellation: Option<&Cancellation>,
    ) -> Result<Self, Error> {
        let mut session = model.session()?;
        session.profile_with(inputs, cancellation)?;
        let mut runs = (0..runs.max(1))
            .map(|_| session.profile_with(inputs, cancellation))
            .collect::<Result<Vec<_>, _>>()?;
        runs.sort_by_key(|steps| steps.last().map(|last| last.start + last.duration));
        let steps = runs[runs.len() / 2].clone();

        let (mut rows, mut row_of) = (Vec::<Row>::new(), HashMap::new());
        for (n, step) in steps.iter().enumerate() {
            let mut times: Vec<_> = runs.iter().filter_map(|run| Some(run.get(n)?.duration)).collect();
            times.sort();
            let row = *row_of.entry((&step.entry_point, &step.nodes)).or_insert_with(|| {
                let mut total = step.clone();
                (total.duration, total.flops, total.bytes) = (Duration::ZERO, 0, 0);
                rows.push(Row { total, calls: 0 });
                rows.len() - 1
            });
            let Row { total, calls } = &mut rows[row];
            total.duration += times[times.len() / 2];
            total.flops = total.flops.saturating_add(step.flops);
            total.bytes = total.bytes.saturating_add(step.bytes);
            *calls += 1;
        }
        rows.sort_by_key(|row| Reverse(row.total.duration));
        let (device, variant) = (model.device().clone(), model.variant().clone());
        Ok(Self {
            device,
            variant,
            program: session.program_number(),
            symbols: session.symbols().map(|(_, value)| value).collect(),
            steps,
            rows,
        })
    }

    /// From the start of the first step to the end of the last, in the median run.
    pub(super) fn median(&self) -> Duration {
        self.steps.last().map_or(Duration::ZERO, |last| last.start + last.duration)
    }

    pub(super) fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// As `precast bench --profile` prints it.
    pub fn text(&self) -> String {
        let whole: Duration = self.rows.iter().map(|row| row.total.duration).sum();
        let line = |row: &Row| {
            let ProfileEntry { nodes, duration, flops, bytes, .. } = &row.total;
            vec![
                time(*duration),
                format!("{:.1}", 100.0 * duration.div_duration_f64(whole.max(Duration::from_nanos(1)))),
                format!("{:.1}", row.rate(*flops)),
                format!("{:.1}", row.rate(*bytes)),
                row.total.workgroups.to_string(),
                row.name(),
                names(nodes, 3),
            ]
        };
        let heading =
            ["time", "%", "GFLOP/s", "GB/s", "workgroups", "kernel", "nodes"].map(String::from).into();
        table(">>>>><<", [heading].into_iter().chain(self.rows.iter().map(line)))
    }

    /// The `kernels` of `precast bench --profile --json`.
    pub fn json(&self) -> Value {
        let kernel = |row: &Row| {
            let ProfileEntry { entry_point: kernel, nodes, duration, flops, bytes, workgroups, .. } =
                &row.total;
            json!({
                "name": kernel, "nodes": nodes, "calls": row.calls, "ms": duration.as_nanos() as f64 / 1e6,
                "flops": flops, "bytes": bytes, "gflop_per_s": row.rate(*flops), "gb_per_s": row.rate(*bytes),
                "workgroups": workgroups,
            })
        };
        self.rows.iter().map(kernel).collect()
    }

    /// Writes the Trace Event format, whose times are in microseconds.
    pub fn write_trace(&self, path: &Path) -> Result<(), Error> {
        let event = |step: &ProfileEntry| {
            let [start, duration] = [step.start, step.duration].map(|time| time.as_nanos() as f64 / 1e3);
            json!({
                "name": step.entry_point, "cat": "kernel", "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": duration,
                "args": { "nodes": step.nodes, "flops": step.flops, "bytes": step.bytes },
            })
        };
        let trace = json!({ "traceEvents": self.steps.iter().map(event).collect::<Value>() });
        super::write(path, &trace.to_string())
    }
}
