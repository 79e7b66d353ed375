//! Every failure is an error that has the API's own name for it, and leaks nothing.

use std::fs;
use std::time::{Duration, Instant};

use precast_device::CodeFormat::{self, OpenClC, Spirv};
use precast_device::{
    Buffer, Code, Command, Device, DeviceError, Driver, Launch, Location, OpenOptions, Result, Scope,
    Workgroup,
};

use crate::kernels::{Rig, SOURCE, SPIRV};
use crate::probe::{DRIVER, ZE, alone, open};
use crate::{cuda, opencl};

#[track_caller]
pub fn assert_says<T>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.err().expect("it fails").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// The kind has no device, and both its listing and opening one say why.
#[track_caller]
fn assert_missing(driver: &dyn Driver, words: &[&str]) {
    let [listing] = &driver.list()[..] else { panic!("there is one listing") };
    assert_eq!(listing.name, driver.kind());
    assert_says(listing.status.clone().map_err(DeviceError::Failed), words);
    assert_says(driver.open(&format!("{}:0", driver.kind()), &OpenOptions::default()), words);
}

#[test]
fn with_no_loader_the_reason_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "libze_loader.so.1", "libOpenCL.so.1"] {
        fs::write(folder.path().join(name), "not a library").unwrap();
    }
    alone(&[("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], || {
        assert_missing(&*cuda::DRIVER, &["CUDA_ERROR_NO_DEVICE", "libcuda.so.1", "nvidia-driver"]);
        assert_missing(&*DRIVER, &["ZE_RESULT_ERROR_UNINITIALIZED", "libze_loader.so.1", "libze1"]);
        assert_missing(&*opencl::DRIVER, &["CL_PLATFORM_NOT_FOUND_KHR", "libOpenCL.so.1", "ocl-icd"]);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn with_no_device_the_reason_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    let fault = ("ZE_TEST_FAULT", "zeInit:ZE_RESULT_ERROR_UNINITIALIZED");
    alone(&[fault, ("OCL_ICD_VENDORS", folder.path().to_str().unwrap())], || {
        assert_missing(&*DRIVER, &["zeInit gave ZE_RESULT_ERROR_UNINITIALIZED", "intel-opencl-icd"]);
        assert_missing(
            &*opencl::DRIVER,
            &["clGetPlatformIDs gave CL_PLATFORM_NOT_FOUND_KHR", "pocl-opencl-icd"],
        );
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_broken_driver_does_not_hide_the_other() {
    alone(&[("ZE_TEST_FAULT", "zeDeviceGetModuleProperties:ZE_RESULT_ERROR_DEVICE_LOST:0")], || {
        assert_eq!(DRIVER.list().len(), 1);
        assert!(open(0).attributes().description.starts_with("Test GPU D"));
    });
}

fn load(device: &dyn Device, format: CodeFormat, image: &[u8]) -> Result<()> {
    // SAFETY: nothing is run.
    unsafe { device.load(Code::new(format, image, &["add".to_owned()])) }.map(drop)
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn bad_indices_builds_and_sizes_are_named() {
    alone(&[], || {
        for index in ["4", "-1", "x", "", "0:0"] {
            let opened = DRIVER.open(&format!("level-zero:{index}"), &OpenOptions::default());
            assert_says(opened, &["ZE_RESULT_ERROR_INVALID_ARGUMENT", "level-zero:3 (Test GPU D"]);
        }
        assert_says(
            opencl::DRIVER.open("opencl:99", &OpenOptions::default()),
            &["CL_INVALID_DEVICE", "opencl:1 ("],
        );

        let (zero, pocl) = (open(0), opencl::devices(false).remove(0));
        let cut = &SPIRV[..24];
        assert_says(
            load(&*zero, Spirv, cut),
            &["zeModuleCreate gave ZE_RESULT_ERROR_MODULE_BUILD_FAILURE", "cannot be read"],
        );
        assert_says(
            load(&*zero, OpenClC, SOURCE.as_bytes()),
            &["OpenCL C, which level-zero:0 does not load"],
        );
        assert_says(load(&*pocl, Spirv, &SPIRV), &["SPIR-V, which opencl:"]);
        assert_says(
            load(&*pocl, OpenClC, b"kernel void add() { slip; }"),
            &["CL_BUILD_PROGRAM_FAILURE", "'slip'"],
        );
        let huge = b"kernel __attribute__((reqd_work_group_size(256, 256, 1))) void add() {}";
        assert_says(load(&*pocl, OpenClC, huge), &["65536 work-items"]);

        for (device, result) in [(zero, "ZE_RESULT_ERROR_UNSUPPORTED_SIZE"), (pocl, "CL_INVALID_BUFFER_SIZE")]
        {
            let refused = device.allocate(device.attributes().memory_bytes + 1, 64, Scope::Device);
            assert_says(refused, &["not enough memory", result, "one allocation"]);
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_launch_gives_the_workgroup_which_must_suit_the_kernel_and_the_device() {
    const COUNT: &str = "kernel void count(PRECAST_BINDING(n), PRECAST_DISPATCH) { atomic_inc(I32(n)); }\n";
    let mut rig = Rig::new(opencl::devices(false).remove(0)).unwrap();
    let (source, names) = (SOURCE.clone() + COUNT, ["count", "visit"].map(String::from));
    // SAFETY: they keep to the ABI.
    let kernels = unsafe { rig.device.load(Code::new(OpenClC, source.as_bytes(), &names)) }.unwrap().kernels;
    let mut run = |kernel, scalars, size, shared_bytes| {
        let (bindings, workgroup) = (&[Location { slot: 0, offset: 0 }], Workgroup { size, shared_bytes });
        let launch = Launch {
            kernel,
            bindings,
            scalars,
            grid: [2, 1, 1],
            workgroup,
            scratch_bytes: 1024,
            site: 1,
            concurrent: false,
        };
        let (mut list, slots) = (rig.device.command_list()?, [rig.upload(&[0, 0], Scope::Device)?]);
        list.push(Command::Launch(launch))?;
        rig.submit(&*list, &slots);
        rig.download(&slots[0])
    };
    assert_eq!(run(&kernels[0], &[], [3, 5, 1], 0), Ok(vec![30, 0]));
    assert_says(run(&kernels[0], &[], [256, 256, 1], 0), &["\"count\"", "65536 work-items"]);
    assert_says(run(&kernels[0], &[], [1; 3], 1 << 40), &["bytes of local memory"]);
    assert_says(run(&kernels[1], &[2, 1], [2, 1, 1], 0), &["workgroups of [4, 1, 1], not [2, 1, 1]"]);
}

/// Calls nearly every function that the device uses.
fn work() -> Result<()> {
    let mut rig = Rig::new(DRIVER.open("level-zero:0", &OpenOptions::default())?)?;
    let weights = rig.device.constant(vec![1, 0, 0, 0].into())?;
    let slots = [weights, rig.upload(&[2], Scope::Shared)?, rig.upload(&[0], Scope::Device)?];
    let (list, mut other) = (rig.list("add", 3, &[], 1), rig.device.stream(Default::default())?);
    rig.stream.start_timing();
    rig.submit(&*list, &slots);
    other.wait_for(&rig.stream.signal());
    let mut sum = [0; 4];
    // SAFETY: `sum` outlasts the wait.
    unsafe { other.copy(&slots[2], &Buffer::borrowed_mut(&mut sum)) };
    other.wait()?;
    let timings = rig.stream.finish_timing();
    rig.stream.wait()?;
    assert_eq!((sum, timings.len()), ([3, 0, 0, 0], 1));
    Ok(())
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn any_call_may_run_out_of_memory_or_lose_the_device() {
    // Nothing can be done about a failure to release, and the rest are done without.
    let is_optional = |call: &str| {
        ["Destroy", "Free", "Reset", "BuildLog", "GetStatus", "copy engine"]
            .iter()
            .any(|part| call.contains(part))
    };
    alone(&[("ZE_ENABLE_HANDLE_LIFETIME", "1")], || {
        work().unwrap();
        let calls = ZE.report_of(|| work().unwrap()).calls;
        assert!(calls.len() > 30, "{calls:?}");
        for (call, &count) in calls.iter().filter(|(call, _)| !is_optional(call)) {
            for (n, after) in [0, count / 2, count - 1].into_iter().enumerate().take(count as usize) {
                let is_lost = n == 1
                    || ["zeFenceHostSynchronize", "zeCommandQueueExecuteCommandLists"].contains(&&**call);
                let result = if is_lost {
                    "ZE_RESULT_ERROR_DEVICE_LOST"
                } else {
                    "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"
                };
                // A cached binary that is refused is built again from SPIR-V, so that must fail too.
                ZE.inject(&if call == "zeModuleCreate" {
                    format!("{call}:{result}")
                } else {
                    format!("{call}:{result}:{after}")
                });
                // Once the device is lost, an earlier piece of work may be the first to say so.
                assert_says(work(), &[result, if is_lost { "" } else { call }]);
                ZE.inject("");
                assert_eq!(ZE.report().live, [""; 0], "after {result} from call {after} of {call}");
            }
        }
        work().unwrap();
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_stream_outlives_a_lack_of_memory_and_a_lost_device_can_be_opened_again() {
    alone(&[], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let word = rig.upload(&[1], Scope::Device).unwrap();
        ZE.inject("zeMemAllocDevice:ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:0");
        assert!(matches!(rig.upload(&[2], Scope::Device), Err(DeviceError::OutOfMemory { .. })));
        ZE.inject("zeCommandQueueExecute:ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:0");
        assert_says(rig.download(&word), &["ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY"]);
        assert_eq!(rig.download(&word).unwrap(), [1]);

        for call in ["zeCommandQueueExecute", "zeFenceHostSynchronize"] {
            let word = rig.upload(&[1], Scope::Device).unwrap();
            ZE.inject(&format!("{call}:ZE_RESULT_ERROR_DEVICE_LOST:0"));
            for _ in 0..2 {
                assert_says(rig.download(&word), &["ZE_RESULT_ERROR_DEVICE_LOST"]);
            }
            assert!(rig.device.is_lost());
            rig = Rig::new(open(0)).unwrap();
        }
        work().unwrap();
    });
}

/// Waits for the thread that cleans up after a time-out.
pub fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(300));
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn work_that_times_out_leaves_the_callers_memory_alone_and_is_released_when_it_ends() {
    alone(&[("PRECAST_GPU_TIMEOUT", "0.01")], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let (word, mut buffer) = (rig.upload(&[5], Scope::Device).unwrap(), [0; 4]);
        ZE.stall(true);
        rig.copy(&word, &Buffer::borrowed_mut(&mut buffer));
        let words = ["ZE_RESULT_NOT_READY", "10ms", "PRECAST_GPU_TIMEOUT"];
        assert_says(rig.stream.wait(), &words);
        assert_says(rig.download(&word), &words);
        ZE.stall(false);
        until(|| rig.download(&word) == Ok(vec![5]));
        assert_eq!(buffer, [0; 4]);

        ZE.stall(true);
        assert_says(rig.download(&word), &words);
        drop((rig, word));
        assert!(!ZE.report().live.is_empty());
        ZE.stall(false);
        until(|| ZE.report().live.is_empty());
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn an_opencl_wait_times_out() {
    const SPIN: &str =
        "KERNEL(1) spin(PRECAST_BINDING(flag), PRECAST_DISPATCH) { while (!*(volatile global int *)flag); }";
    alone(&[("PRECAST_GPU_TIMEOUT", "0.01")], || {
        let device = opencl::devices(true).remove(0);
        let (flag, source) = (device.allocate(4, 64, Scope::Shared).unwrap(), SOURCE.clone() + SPIN);
        let word = flag.host_address().unwrap().cast::<i32>();
        let (mut list, mut stream) =
            (device.command_list().unwrap(), device.stream(Default::default()).unwrap());
        // SAFETY: the kernel only reads the word, which the host sets to end it.
        unsafe {
            word.write_volatile(0);
            let names = ["spin".to_owned()];
            let code = Code::new(OpenClC, source.as_bytes(), &names);
            let (kernel, bindings) =
                (&device.load(code).unwrap().kernels[0], &[Location { slot: 0, offset: 0 }]);
            let launch = Launch {
                kernel,
                bindings,
                scalars: &[],
                grid: [1; 3],
                workgroup: Default::default(),
                scratch_bytes: 0,
                site: 1,
                concurrent: false,
            };
            list.push(Command::Launch(launch)).unwrap();
            stream.submit(&*list, std::slice::from_ref(&flag));
            assert_says(stream.wait(), &["CL_COMPLETE", "PRECAST_GPU_TIMEOUT"]);
            word.write_volatile(1);
            until(|| {
                stream.fill(&flag, 1);
                stream.wait().is_ok()
            });
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_time_out_that_is_no_number_is_refused() {
    alone(&[("PRECAST_GPU_TIMEOUT", "soon")], || {
        assert_says(DRIVER.open("level-zero", &OpenOptions::default()), &["PRECAST_GPU_TIMEOUT", "\"soon\""]);
    });
}
