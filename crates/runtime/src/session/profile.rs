//! Times each command of one run.

use std::time::Duration;

use precast_artifact::{Dispatch, Program};
use precast_device::Cancellation;
use precast_tensor::{Size, Tensor};

use super::{Result, Session};
use crate::Input;

/// One dispatch, copy or fill of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// The kernel's name, or `copy` or `fill`.
    pub entry_point: String,
    /// The source nodes that it computes.
    pub nodes: Vec<String>,
    /// When it began, from the start of the first.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The arithmetic of its nodes as the model states them, with a multiply-add as two.
    pub flops: u64,
    /// The bytes that it must read and write at least once.
    pub bytes: u64,
    /// How many workgroups shared its work.
    pub workgroups: u64,
    /// Whether it needs no barrier after the one before it. It is timed alone all the same.
    pub concurrent: bool,
}

impl ProfileEntry {
    pub(super) fn dispatch(program: &Program, dispatch: &Dispatch, symbols: &[i64]) -> Self {
        let cost = |size: &Size| size.evaluate(symbols).map_or(u64::MAX, |cost| cost.max(0) as u64);
        Self {
            entry_point: program.entry_points[dispatch.entry_point].clone(),
            nodes: dispatch.nodes.clone(),
            flops: cost(&dispatch.flops),
            bytes: cost(&dispatch.traffic_bytes),
            workgroups: dispatch.grid.iter().map(cost).product(),
            ..Self::default()
        }
    }

    pub(super) fn transfer(name: &str, bytes: u64) -> Self {
        Self { entry_point: name.to_owned(), bytes, workgroups: 1, ..Self::default() }
    }
}

impl Session {
    /// Runs the model once, drops its outputs, and returns what ran, in order, by the device's clock.
    pub fn profile(&mut self, inputs: &[Input<'_>]) -> Result<Vec<ProfileEntry>> {
        self.profile_with(inputs, None)
    }

    /// [`profile`](Self::profile), for a run that can be cancelled.
    pub fn profile_with(
        &mut self,
        inputs: &[Input<'_>],
        cancellation: Option<&Cancellation>,
    ) -> Result<Vec<ProfileEntry>> {
        self.profile = Some(Vec::new());
        self.queue.start_timing();
        let outcome = self.run_as::<Tensor>(inputs, cancellation);
        let (mut entries, timings) = (self.profile.take().unwrap_or_default(), self.queue.finish_timing());
        let origin = timings.first().map_or(Duration::ZERO, |first| first.start);
        for (entry, timing) in entries.iter_mut().zip(timings) {
            (entry.start, entry.duration) = (timing.start.saturating_sub(origin), timing.duration);
        }
        outcome.map(|_| entries)
    }
}
