//! Prints what a dispatch costs beyond its kernel's work, on the number of threads that is given.
#![allow(unsafe_code)]

#[path = "../tests/cpu/cc.rs"]
mod cc;

use std::error::Error;
use std::time::Instant;

use precast_cpu::CpuDevice;
use precast_device::{Code, CodeFormat, Command, Device, Launch, StreamMode};

const DISPATCHES: usize = 10_000;
const ROUNDS: usize = 15;

/// Each step waits for the last, so that every core takes the same time over them.
const KERNEL: &str = r#"KERNEL(idle) {
    uint64_t word = x;
    for (int64_t n = SCALAR(0); n > 0; n--) { word *= word; __asm__ volatile("" : "+r"(word)); }
}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let threads = std::env::args().nth(1).map(|threads| threads.parse()).transpose()?;
    let (device, alone) = (CpuDevice::new(threads), CpuDevice::new(1.try_into().ok()));
    let (image, entry_points) = (cc::build(KERNEL), ["idle".to_owned()]);
    let code = Code::new(CodeFormat::Elf, &image, &entry_points);
    // SAFETY: the kernel keeps to the ABI.
    let kernel = &unsafe { device.load(code) }?.kernels[0];

    let nanoseconds = |device: &CpuDevice, workgroups: usize, steps: i64| -> Result<f64, Box<dyn Error>> {
        let (mut list, mut stream) = (device.command_list()?, device.stream(StreamMode::Eager)?);
        let launch = Launch {
            kernel,
            bindings: &[],
            scalars: &[steps],
            grid: [workgroups as u32, 1, 1],
            workgroup: Default::default(),
            scratch_bytes: 0,
            site: 1,
            concurrent: false,
        };
        (0..DISPATCHES).try_for_each(|_| list.push(Command::Launch(launch)))?;
        let mut times = [(); ROUNDS].map(|()| {
            let start = Instant::now();
            // SAFETY: the kernel touches no memory.
            unsafe { stream.submit(&*list, &[]) };
            start.elapsed()
        });
        times.sort();
        stream.wait()?;
        Ok(times[ROUNDS / 2].as_nanos() as f64 / DISPATCHES as f64)
    };

    // A helper is too late for empty workgroups, so those of some hundreds of nanoseconds cost more.
    println!("workgroups a thread   steps a workgroup   ns a dispatch   ns beyond one thread's share");
    for (each, steps) in [(1, 0), (8, 0), (1, 1000), (8, 125)] {
        let shared = nanoseconds(&device, each * device.attributes().compute_units, steps)?;
        println!("{each:19} {steps:19} {shared:15.0} {:30.0}", shared - nanoseconds(&alone, each, steps)?);
    }
    Ok(())
}
