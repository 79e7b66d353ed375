//! The CPU device against the conformance suite, and what is its own: loading and its registry entry.
#![allow(unsafe_code)]

mod cc;
mod interleavings;
mod loading;

use std::num::NonZeroUsize;
use std::sync::Arc;

use precast_artifact::Source;
use precast_cpu::{CpuDevice, CpuDriver};
use precast_device::{
    Buffer, Code, CodeFormat, Command, Device, DeviceError, Driver, Kernel, Launch, Listing, Location,
    OpenOptions, Registry, Stream, StreamMode, conformance,
};

fn cpu(threads: usize) -> Arc<dyn Device> {
    Arc::new(CpuDevice::with_own_threads(NonZeroUsize::new(threads).unwrap()))
}

fn load(device: &dyn Device, body: &str, sources: &[Source]) -> Kernel {
    let image = cc::build(&format!("KERNEL(answer) {{ {body} }}"));
    let names = ["answer".to_owned()];
    let code = Code { sources, ..Code::new(CodeFormat::Elf, &image, &names) };
    // SAFETY: the kernel keeps to the ABI.
    unsafe { device.load(code) }.unwrap().kernels.remove(0)
}

/// A launch that has slot 0 as its binding.
fn launch<'a>(kernel: &'a Kernel, scalars: &'a [i64], workgroups: u32) -> Launch<'a> {
    Launch {
        kernel,
        bindings: &[Location { slot: 0, offset: 0 }],
        scalars,
        grid: [workgroups, 1, 1],
        workgroup: Default::default(),
        scratch_bytes: 0,
        site: 1,
        concurrent: false,
    }
}

/// What the launches make of `N` words of zeros.
fn run<const N: usize>(
    device: &dyn Device,
    stream: &mut dyn Stream,
    launches: &[Launch],
) -> Result<[i32; N], DeviceError> {
    let (mut list, mut words) = (device.command_list()?, [0; N]);
    launches.iter().try_for_each(|&launch| list.push(Command::Launch(launch)))?;
    // SAFETY: the kernels stay inside the words, which outlast the wait.
    unsafe { stream.submit(&*list, &[Buffer::borrowed_mut(bytemuck::cast_slice_mut(&mut words))]) };
    stream.wait().map(|()| words)
}

/// The word that each of `N` workgroups writes.
fn answers<const N: usize>(device: &dyn Device, kernel: &Kernel) -> [i32; N] {
    run(device, &mut *device.stream(StreamMode::Eager).unwrap(), &[launch(kernel, &[], N as u32)]).unwrap()
}

#[test]
fn the_cpu_conforms() {
    let image = cc::build(include_str!("conformance.c"));
    for threads in [1, 2, 5, 128] {
        // SAFETY: these are the suite's kernels.
        unsafe { conformance::run(&cpu(threads), CodeFormat::Elf, &image) };
    }
}

#[test]
fn concurrent_launches_have_no_barrier_between_them() {
    let device = cpu(3);
    // The first launch cannot end until the second has run.
    let body = "volatile int32_t *words = I32(0); if (SCALAR(0)) words[2] = 7; else { while (!words[2]) {} words[x] = 1; }";
    let (kernel, mut stream) = (load(&*device, body, &[]), device.stream(StreamMode::Eager).unwrap());
    let launches = [launch(&kernel, &[0], 2), Launch { concurrent: true, ..launch(&kernel, &[1], 1) }];
    assert_eq!(run(&*device, &mut *stream, &launches), Ok([1, 1, 7]));
}

#[test]
fn concurrent_launches_are_timed_alone_and_the_first_to_fault_is_blamed() {
    for threads in [1, 4] {
        let device = cpu(threads);
        let kernel = load(
            &*device,
            "I32(0)[3 * (d->site - 1) + x] += d->site; if (SCALAR(0)) *d->fault = d->site;",
            &[],
        );
        let launches = |faulty: &[u32]| -> Vec<_> {
            let scalars = |site| if faulty.contains(&site) { &[1] } else { &[0] };
            (1..=20)
                .map(|site| Launch { site, concurrent: true, ..launch(&kernel, scalars(site), 3) })
                .collect()
        };
        let mut stream = device.stream(StreamMode::Eager).unwrap();
        let sites = std::array::from_fn::<_, 60, _>(|word| word as i32 / 3 + 1);
        assert_eq!(run(&*device, &mut *stream, &launches(&[])), Ok(sites));
        assert_eq!(
            run::<60>(&*device, &mut *stream, &launches(&[11, 12, 16, 19])),
            Err(DeviceError::Fault(11))
        );
        stream.start_timing();
        assert_eq!(run(&*device, &mut *stream, &launches(&[])), Ok(sites));
        assert_eq!(stream.finish_timing().len(), 20);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn more_threads_than_cpus_make_a_finer_grid_and_no_more_threads() {
    let pinned = || {
        let mut here = rustix::thread::CpuSet::new();
        here.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &here).unwrap();
        assert_eq!(CpuDevice::new(None).attributes().compute_units, 1);
        let device = CpuDevice::new(NonZeroUsize::new(64));
        assert_eq!(device.attributes().compute_units, 64);
        // Only on one thread do the workgroups run in order.
        let kernel = load(
            &device,
            "for (volatile int n = 0; n < 200000; n++); I32(0)[x] = x ? I32(0)[x - 1] + 1 : 1;",
            &[],
        );
        assert_eq!(answers::<64>(&device, &kernel), std::array::from_fn(|n| n as i32 + 1));
    };
    std::thread::spawn(pinned).join().unwrap();
}

#[test]
fn libraries_with_the_same_names_stay_apart() {
    let device = cpu(1);
    let kept = load(&*device, "I32(0)[0] = 1;", &[]);
    for value in 2..5 {
        assert_eq!(answers(&*device, &load(&*device, &format!("I32(0)[0] = {value};"), &[])), [value]);
    }
    assert_eq!(answers(&*device, &kept), [1]);
}

#[test]
fn a_kernel_may_use_256_kib_of_stack() {
    let device = cpu(3);
    let body = "volatile char big[256 << 10]; for (int i = 0; i < 256 << 10; i += 64) big[i] = 7; I32(0)[x] = big[64];";
    assert_eq!(answers(&*device, &load(&*device, body, &[])), [7; 64]);
}

#[test]
#[cfg(target_os = "linux")]
fn code_with_sources_is_left_where_a_profiler_can_read_it() {
    let (device, text) = (cpu(1), format!("/* process {} */", std::process::id()));
    let sources = [Source { name: "../answer.c".to_owned(), text: text.clone().into() }];
    let kernel = load(&*device, &format!("I32(0)[0] = {};", std::process::id()), &sources);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let library = maps.lines().find(|line| line.contains("precast-debug")).expect("it is mapped from a file");
    let folder = std::path::Path::new(&library[library.find('/').unwrap()..]).parent().unwrap();
    drop(kernel);
    assert_eq!(std::fs::read_to_string(folder.join("answer.c")).unwrap(), text);
    assert!(folder.join("kernels.so").exists());
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn the_registry_shares_a_device_and_explains_a_missing_one() {
    struct Absent;
    impl Driver for Absent {
        fn kind(&self) -> &str {
            "absent"
        }
        fn list(&self) -> Vec<Listing> {
            vec![Listing { name: "absent".to_owned(), status: Err("install it".to_owned()) }]
        }
        fn open(&self, name: &str, _: &OpenOptions) -> Result<Arc<dyn Device>, DeviceError> {
            Err(DeviceError::Unavailable { name: name.to_owned(), reason: "install it".to_owned() })
        }
    }

    let registry = Registry::default();
    registry.register(Arc::new(CpuDriver));
    registry.register(Arc::new(Absent));
    let listed: Vec<_> =
        registry.list().into_iter().map(|found| (found.name, found.status.is_ok())).collect();
    assert_eq!(listed, [("cpu".to_owned(), true), ("absent".to_owned(), false)]);

    let open =
        |name, threads| registry.open(name, &OpenOptions { threads: NonZeroUsize::new(threads), keys: None });
    let (three, again, one) = (open("cpu", 3).unwrap(), open("cpu", 3).unwrap(), open("cpu", 1).unwrap());
    assert!(Arc::ptr_eq(&three, &again));
    assert_eq!([&three, &one].map(|device| device.attributes().compute_units), [3, 1]);
    let refusal = |name| open(name, 0).err().unwrap().to_string();
    assert_eq!(refusal("absent:0"), "the device \"absent:0\" is not available: install it");
    assert!(refusal("cpu:1").contains("one CPU device"));
    assert!(refusal("gpu").contains("no device called \"gpu\" (the kinds are: cpu, absent)"));
}
