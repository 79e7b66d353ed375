//! Times commands by the device's own clock.

use std::time::Duration;

use precast_device::{Result, Timing};

use super::engine::Engine;
use crate::recording::Recording;
use crate::{Api, Properties};

impl<A: Api> Engine<A> {
    pub fn start_timing(&mut self) {
        self.attempt(Self::flush);
        self.timed = Some(Vec::new());
    }

    pub fn finish_timing(&mut self) -> Vec<Timing> {
        self.synchronize();
        let (timed, mut timings) = (self.timed.take().unwrap_or_default(), Vec::new());
        self.attempt(|engine| {
            let mut clock = Clock::new(&engine.hardware.properties);
            timed.iter().try_for_each(|recording| engine.read(recording, &mut clock, &mut timings))
        });
        timings
    }

    fn read(&self, recording: &Recording<A>, clock: &mut Clock, timings: &mut Vec<Timing>) -> Result<()> {
        let ticks = self.hardware.api.timestamps(&recording.list)?;
        for ticks in recording.positions.iter().filter_map(|&position| ticks.get(position)) {
            let [start, end] = [ticks.start, ticks.end].map(|tick| clock.read(tick));
            timings.push(Timing { start, duration: end - start });
        }
        Ok(())
    }
}

/// Turns timestamps, which are in order but wrap around, into the time since the first.
struct Clock {
    tick_ns: f64,
    mask: u64,
    last: Option<u64>,
    elapsed: u64,
}

impl Clock {
    fn new(properties: &Properties) -> Self {
        let mask = u64::MAX >> (64 - properties.timestamp_bits.clamp(1, 64));
        Self { tick_ns: properties.tick_ns, mask, last: None, elapsed: 0 }
    }

    fn read(&mut self, tick: u64) -> Duration {
        let step = tick.wrapping_sub(self.last.unwrap_or(tick)) & self.mask;
        // Two engines of a GPU can disagree by a few ticks, which is a step back and not a whole turn.
        if step <= self.mask / 2 {
            self.elapsed += step;
            self.last = Some(tick);
        }
        Duration::from_nanos((self.elapsed as f64 * self.tick_ns) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_goes_on_past_its_last_tick_and_never_back() {
        let mut clock = Clock { tick_ns: 2.5, mask: 0xff, last: None, elapsed: 0 };
        assert_eq!([250, 254, 2, 1, 6].map(|tick| clock.read(tick).as_nanos()), [0, 10, 20, 20, 30]);
    }
}
