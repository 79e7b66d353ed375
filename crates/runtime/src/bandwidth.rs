//! Measures a device's memory.
#![allow(unsafe_code)]

use precast_artifact::ALIGNMENT;
use precast_device::{Command, Device, DeviceError, Location, Scope, StreamMode};

/// More than a cache holds.
const BYTES: usize = 128 << 20;

/// The thousands of millions of bytes that a large copy reads and writes in a second, by the device's clock.
pub fn copy_rate(device: &dyn Device) -> Result<f64, DeviceError> {
    let bytes = BYTES.min(device.attributes().memory_bytes / 8);
    let slots = [device.allocate(2 * bytes, ALIGNMENT, Scope::Device)?];
    let (mut list, mut stream) = (device.command_list()?, device.stream(StreamMode::Eager)?);
    let [from, to] = [0, bytes].map(|offset| Location { slot: 0, offset });
    (0..4).try_for_each(|_| list.push(Command::Copy { from, to, bytes }))?;
    // SAFETY: the memory is new, and the copies are between its halves.
    unsafe {
        stream.fill(&slots[0], 1);
        stream.start_timing();
        stream.submit(&*list, &slots);
    }
    let least = stream.finish_timing().into_iter().map(|timing| timing.duration).min().unwrap_or_default();
    stream.wait().map(|()| 2.0 * bytes as f64 / least.as_nanos().max(1) as f64)
}
