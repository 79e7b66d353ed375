//! What a device counts, such as round trips or packets, and the time by a server's own clock.

use std::time::Duration;

use precast::Model;

/// The nanoseconds that a server has worked.
const SERVER_TIME: &str = "server_ns";

/// A device's running totals at some moment.
pub struct Counters(Vec<(String, u64)>);

impl Counters {
    pub fn of(model: &Model) -> Self {
        Self(model.device().counters())
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|(other, _)| other == name).map(|&(_, count)| count)
    }

    fn since(&self, earlier: &Self, name: &str) -> Option<u64> {
        Some(self.get(name)?.saturating_sub(earlier.get(name).unwrap_or(0)))
    }

    /// How long a server has worked since `earlier`, if the device is on one.
    pub fn server_time(&self, earlier: &Self) -> Option<Duration> {
        self.since(earlier, SERVER_TIME).map(Duration::from_nanos)
    }

    /// Each of the other counts, for one of the `runs` since `earlier`.
    pub fn per_run(&self, earlier: &Self, runs: usize) -> Vec<(String, u64)> {
        let share = |name: &String| {
            Some((name.clone(), (self.since(earlier, name)? + runs as u64 / 2) / runs as u64))
        };
        self.0.iter().map(|(name, _)| name).filter(|name| *name != SERVER_TIME).filter_map(share).collect()
    }
}
