//! What the device asks of the test driver, by count, and what it does when a call fails.

use precast_device::{
    Buffer, CodeFormat, DeviceError, Driver, ForeignStream, OpenOptions, Result, Scope, conformance,
};

use super::{DRIVER, open};
use crate::faults::{assert_says, until};
use crate::kernels::{Rig, ptx};
use crate::probe::{CUDA, alone};

/// Adds `a` and `b` from host memory to host memory, through `slots`.
fn add(rig: &mut Rig, slots: &[Buffer], a: &[i32], b: &[i32]) {
    for (values, slot) in [a, b].into_iter().zip(slots) {
        rig.copy(&Buffer::borrowed(bytemuck::cast_slice(values)), slot);
    }
    rig.submit(&*rig.list("add", 3, &[], a.len() as u32), slots);
    let sums = rig.download(&slots[2].slice(0, size_of_val(a))).unwrap();
    assert!(sums.into_iter().eq(a.iter().zip(b).map(|(a, b)| a + b)));
}

fn slots(rig: &Rig) -> [Buffer; 3] {
    [64; 3].map(|bytes| rig.device.allocate(bytes, 64, Scope::Device).unwrap())
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn each_card_has_the_target_of_its_generation() {
    let target = |n| open(n).attributes().target.compute_capability();
    assert_eq!([0, 2, 3].map(target), [90, 80, 75].map(Some));
    assert_says(DRIVER.open("cuda:4", &OpenOptions::default()), &["CUDA_ERROR_INVALID_DEVICE", "cuda:3 ("]);
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn the_oldest_card_conforms() {
    // SAFETY: these are the suite's kernels.
    alone(&[], || unsafe { conformance::run(&open(3), CodeFormat::Ptx, ptx(false).as_bytes()) });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_run_is_one_graph_launch_with_programmatic_edges_where_kernels_start_early() {
    alone(&[], || {
        // The nodes are both uploads, the fill of a new stream's fault word, `add`, and the downloads.
        for (card, edges) in [(0, 3), (2, 0)] {
            let mut rig = Rig::new(open(card)).unwrap();
            let slots = slots(&rig);
            let mut run = || CUDA.report_of(|| add(&mut rig, &slots, &[1, 2], &[3, 4]));
            let first = run();
            assert_eq!(
                ["cuGraphAddKernelNode", "cuGraphAddDependencies"].map(|call| first.count(call)),
                [4, edges]
            );
            for _ in 0..6 {
                run();
            }
            let mut calls = run().calls;
            calls.retain(|call, _| !call.starts_with("cuCtx") && call != "cuEventQuery");
            assert!(
                calls.iter().map(|(call, &n)| (&**call, n)).eq([("cuEventRecord", 1), ("cuGraphLaunch", 1)]),
                "{calls:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn new_sizes_and_buffers_update_a_graph() {
    alone(&[], || {
        let mut rig = Rig::new(open(0)).unwrap();
        for count in 1..16 {
            let (slots, values) = (slots(&rig), Vec::from_iter(0..count));
            let report = CUDA.report_of(|| add(&mut rig, &slots, &values, &values));
            let costs = ["cuGraphLaunch", "cuGraphInstantiate", "cuGraphExecKernelNodeSetParams"];
            assert_eq!(costs.map(|call| report.count(call)), if count <= 5 { [1, 1, 0] } else { [1, 0, 3] });
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn long_uploads_go_in_pieces_and_cards_copy_between_each_other_in_one_call() {
    alone(&[], || {
        let (mut rig, values, mut source) = (Rig::new(open(0)).unwrap(), Vec::from_iter(0..700_000), None);
        let upload = CUDA.report_of(|| source = rig.upload(&values, Scope::Device).ok());
        assert_eq!(upload.count("cuMemcpyAsync"), 3);
        let (source, mut other) = (source.unwrap(), Rig::new(open(2)).unwrap());
        let destination = other.device.allocate(source.len(), 64, Scope::Device).unwrap();
        let slots = slots(&rig);
        let report = CUDA.report_of(|| {
            rig.copy(&source, &destination);
            add(&mut rig, &slots, &[1], &[2]);
        });
        assert_eq!(report.count("cuMemcpyAsync"), 1);
        assert!(other.download(&destination).unwrap() == values);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_long_download_follows_the_one_graph() {
    alone(&[], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let long = rig.upload(&vec![1; 300_000], Scope::Device).unwrap();
        let report = CUDA.report_of(|| {
            rig.submit(&*rig.list("add", 3, &[], 1), &[long.clone(), long.clone(), long.clone()]);
            assert_eq!(rig.download(&long).unwrap()[..2], [2, 1]);
        });
        assert_eq!(["cuGraphLaunch", "cuMemcpyAsync"].map(|call| report.count(call)), [1, 1]);
    });
}

/// Calls nearly every function that the device uses.
fn work() -> Result<()> {
    let mut rig = Rig::new(DRIVER.open("cuda:0", &OpenOptions::default())?)?;
    let weights = rig.device.constant(vec![1, 0, 0, 0].into())?;
    let slots = [weights, rig.upload(&[2], Scope::Shared)?, rig.upload(&[0; 8], Scope::Device)?];
    let (list, mut other) = (rig.list("add", 3, &[], 1), rig.device.stream(Default::default())?);
    for n in 0..7 {
        rig.submit(&*list, &[slots[0].clone(), slots[1].clone(), slots[2].slice(4 + 4 * n, 4)]);
        rig.stream.wait()?;
    }
    rig.stream.start_timing();
    rig.submit(&*list, &slots);
    other.wait_for(&rig.stream.signal());
    let mut sums = [0; 8];
    // SAFETY: `sums` outlasts the wait.
    unsafe { other.copy(&slots[2], &Buffer::borrowed_mut(bytemuck::cast_slice_mut(&mut sums))) };
    other.wait()?;
    let timings = rig.stream.finish_timing();
    rig.stream.wait()?;
    assert_eq!((sums, timings.len()), ([3; 8], 1));
    Ok(())
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn any_call_may_run_out_of_memory_or_meet_a_sticky_error() {
    // Nothing can be done about a failure to release, or to enter the context for that.
    let is_optional = |call: &str| {
        ["Destroy", "Free", "Unload", "Release", "cuCtxP"].iter().any(|part| call.contains(part))
    };
    alone(&[], || {
        work().unwrap();
        let calls = CUDA.report_of(|| work().unwrap()).calls;
        assert!(calls.len() > 25, "{calls:?}");
        for (call, &count) in calls.iter().filter(|(call, _)| !is_optional(call)) {
            let waits = call == "cuEventQuery";
            for (after, is_sticky) in [(0, waits), (count / 2, true), (count - 1, waits)] {
                let result = if is_sticky { "CUDA_ERROR_LAUNCH_FAILED" } else { "CUDA_ERROR_OUT_OF_MEMORY" };
                CUDA.inject(&format!("{call}:{result}:{after}"));
                assert_says(work(), &[result, if is_sticky { "" } else { call }]);
                CUDA.inject("");
                assert_eq!(CUDA.report().live, [""; 0], "after {result} from call {after} of {call}");
            }
        }
        work().unwrap();
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_stream_outlives_a_lack_of_memory_and_a_sticky_error_loses_the_device() {
    alone(&[], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let slots = slots(&rig);
        CUDA.inject("cuMemAlloc:CUDA_ERROR_OUT_OF_MEMORY:0");
        rig.submit(&*rig.list("add", 3, &[], 1), &slots);
        assert!(matches!(rig.stream.wait(), Err(DeviceError::OutOfMemory { .. })));
        add(&mut rig, &slots, &[1], &[2]);
        assert!(!rig.device.is_lost());

        CUDA.inject("cuGraphLaunch:CUDA_ERROR_ILLEGAL_ADDRESS:0");
        rig.submit(&*rig.list("add", 3, &[], 1), &slots);
        assert_says(rig.stream.wait(), &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
        assert!(rig.device.is_lost());
        assert_says(DRIVER.open("cuda:0", &OpenOptions::default()), &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_wait_can_time_out() {
    alone(&[("PRECAST_GPU_TIMEOUT", "0.05")], || {
        let mut rig = Rig::new(open(0)).unwrap();
        CUDA.stall(true);
        assert_says(rig.upload(&[1], Scope::Device), &["CUDA_ERROR_NOT_READY", "50ms"]);
        CUDA.stall(false);
        drop(rig);
        while !CUDA.report().live.is_empty() {
            std::thread::yield_now();
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn work_that_times_out_leaves_imported_memory_alone() {
    alone(&[("PRECAST_GPU_TIMEOUT", "0.05")], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let [from, between, theirs] = [5, 6, 7].map(|value| rig.upload(&[value], Scope::Device).unwrap());
        let address = rig.device.export(&theirs, ForeignStream::DEFAULT).unwrap();
        // SAFETY: `theirs` keeps it allocated.
        let imported = unsafe { rig.device.import(address, 4, ForeignStream::DEFAULT) }.unwrap();
        assert!(rig.device.may_outlast(&imported) && !rig.device.may_outlast(&theirs));

        CUDA.stall(true);
        rig.copy(&from, &between);
        rig.copy(&between, &imported);
        assert_says(rig.stream.wait(), &["CUDA_ERROR_NOT_READY", "50ms"]);
        CUDA.stall(false);
        until(|| rig.download(&between) == Ok(vec![5]));
        assert_eq!(rig.download(&theirs), Ok(vec![7]));

        rig.copy(&between, &imported);
        assert_eq!(rig.download(&theirs), Ok(vec![5]));
    });
}
