//! The CPU device against the conformance suite, and what is its own: loading and its registry entry.
#![allow(unsafe_code)]

mod cc;

use std::num::NonZeroUsize;
use std::sync::Arc;

use precast_artifact::Source;
use precast_cpu::{CpuDevice, CpuDriver};
use precast_device::{
    Buffer, Code, CodeFormat, Command, Device, DeviceError, Driver, Kernel, Launch, Listing, Location,
    OpenOptions, Registry, StreamMode, conformance,
};

fn cpu(threads: usize) -> Arc<dyn Device> {
    Arc::new(CpuDevice::new(NonZeroUsize::new(threads)))
}

fn load(device: &dyn Device, body: &str, sources: &[Source]) -> Kernel {
    let image = cc::build(&format!("KERNEL(answer) {{ {body} }}"));
    let names = ["answer".to_owned()];
    let code = Code { sources, ..Code::new(CodeFormat::Elf, &image, &names) };
    // SAFETY: the kernel keeps to the ABI.
    unsafe { device.load(code) }.unwrap().kernels.remove(0)
}

/// The word that each of `N` workgroups writes.
fn answers<const N: usize>(device: &dyn Device, kernel: &Kernel) -> [i32; N] {
    let (mut list, mut stream) = (device.command_list().unwrap(), device.stream(StreamMode::Eager).unwrap());
    let bindings = &[Location { slot: 0, offset: 0 }];
    let launch = Launch {
        kernel,
        bindings,
        scalars: &[],
        grid: [N as u32, 1, 1],
        workgroup: Default::default(),
        scratch_bytes: 0,
        site: 1,
    };
    list.push(Command::Launch(launch)).unwrap();
    let mut words = [0; N];
    // SAFETY: each workgroup writes its own word, and they outlast the wait.
    unsafe { stream.submit(&*list, &[Buffer::borrowed_mut(bytemuck::cast_slice_mut(&mut words))]) };
    stream.wait().unwrap();
    words
}

#[test]
fn the_cpu_conforms() {
    let image = cc::build(include_str!("conformance.c"));
    for threads in [1, 2, 5] {
        // SAFETY: these are the suite's kernels.
        unsafe { conformance::run(&cpu(threads), CodeFormat::Elf, &image) };
    }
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
