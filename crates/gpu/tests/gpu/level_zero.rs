//! The Level Zero device, through the real loader and its validation layer, on the test driver.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use precast_device::{CodeFormat, Driver, Registry, Scope, StreamMode, conformance};
use precast_level_zero::LevelZeroDriver;

use crate::kernels::{Rig, SPIRV};
use crate::probe::{DRIVER, Report, ZE, alone, child, open, printed};

fn conform(n: usize) {
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&open(n), CodeFormat::Spirv, &SPIRV) };
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn devices_conform_and_the_validation_layer_finds_no_leak() {
    // Device 2 has no copy engine.
    let Some(output) =
        child(&[("ZEL_ENABLE_BASIC_LEAK_CHECKER", "1")], || [0, 2].into_iter().for_each(conform))
    else {
        return;
    };
    let text = printed(&output);
    assert!(output.status.success() && text.contains("zeMemFree") && !text.contains("LEAK"), "{text}");
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn the_systems_older_loader_works_too() {
    let folder = tempfile::tempdir().unwrap();
    let ours = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap()).collect::<Vec<_>>();
    let cpp = ours.iter().map(|folder| folder.join("libstdc++.so.6")).find(|file| file.exists()).unwrap();
    std::os::unix::fs::symlink(cpp, folder.path().join("libstdc++.so.6")).unwrap();
    alone(&[("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], || {
        conform(3);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("gpu-drivers/lib/libze_loader"));
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn every_device_of_every_driver_is_listed() {
    alone(&[], || {
        let describe = |listing: precast_device::Listing| {
            let found = listing.status.unwrap();
            let driver = found.description.rsplit(' ').next().unwrap().trim_end_matches(')').to_owned();
            let has_f64 = found.target.has(precast_artifact::Feature::F64);
            format!("{} {} {driver} {has_f64}", listing.name, &found.description[..10])
        };
        let expected = [
            "level-zero:0 Test GPU A 1.0.0 true",
            "level-zero:1 Test GPU B 1.0.0 true",
            "level-zero:2 Test GPU C 1.0.0 false",
            "level-zero:3 Test GPU D 1.0.1 true",
        ];
        assert_eq!(DRIVER.list().into_iter().map(describe).collect::<Vec<_>>(), expected);
        let _all = [0, 1, 2, 3].map(open);
        assert_eq!(ZE.report().live, ["Context", "Context"]);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_list_is_recorded_once_for_each_set_of_buffers() {
    alone(&[], || {
        let mut rig = Rig::new(open(0)).unwrap();
        let [step, mut total, mut next] = [3, 0, 0].map(|value| rig.upload(&[value], Scope::Device).unwrap());
        let list = rig.list("add", 3, &[], 1);
        let report = ZE.report_of(|| {
            for _ in 0..10 {
                rig.submit(&*list, &[total.clone(), step.clone(), next.clone()]);
                rig.stream.wait().unwrap();
                std::mem::swap(&mut total, &mut next);
            }
        });
        let counts = ["zeCommandListAppendLaunchKernel", "zeCommandQueueExecute", "the copy engine"];
        assert_eq!(counts.map(|call| report.count(call)), [2, 10, 0]);
        let report = ZE.report_of(|| assert_eq!(rig.download(&total).unwrap(), [30]));
        assert_eq!(counts.map(|call| report.count(call)), [0, 1, 1]);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn the_device_orders_two_streams_while_the_host_goes_on() {
    alone(&[], || {
        for mode in [StreamMode::Eager, StreamMode::Asynchronous] {
            let (mut producer, mut consumer) = (Rig::new(open(0)).unwrap(), Rig::new(open(0)).unwrap());
            for rig in [&mut producer, &mut consumer] {
                rig.stream = rig.device.stream(mode).unwrap();
            }
            let slots = [1, 2, 0].map(|value| producer.upload(&[value], Scope::Device).unwrap());
            let copied = producer.upload(&[0], Scope::Device).unwrap();
            ZE.report();
            producer.submit(&*producer.list("add", 3, &[], 1), &slots);
            consumer.stream.wait_for(&producer.stream.signal());
            consumer.copy(&slots[2], &copied);
            let submitted = consumer.stream.signal();
            // An asynchronous stream has handed its work over once the device is asked about it.
            let mut seen = Report::default();
            while seen.count("zeFenceHostSynchronize") == 0 {
                submitted.wait(Some(Duration::ZERO)).unwrap_err();
                seen.calls.extend(ZE.report().calls);
            }
            // The test driver does nothing until the host waits, and nobody has.
            submitted.wait(Some(Duration::ZERO)).unwrap_err();
            assert_eq!(seen.count("zeCommandListAppendWaitOnEvents"), 1);
            assert_eq!(consumer.download(&copied).unwrap(), [3]);
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_native_binary_is_cached_and_a_damaged_one_is_not_used() {
    alone(&[], || {
        let builds_from_spirv = |n| {
            let report = ZE.report_of(|| {
                let mut rig = Rig::new(open(n)).unwrap();
                let word = rig.upload(&[21], Scope::Device).unwrap();
                rig.submit(&*rig.list("add", 3, &[], 1), &[word.clone(), word.clone(), word.clone()]);
                assert_eq!(rig.download(&word).unwrap(), [42]);
            });
            assert_eq!(report.count("zeModuleCreate"), 1);
            report.count("zeModuleGetNativeBinary") > 0
        };
        assert_eq!([0, 0, 3].map(builds_from_spirv), [true, false, true]);
        for entry in fs::read_dir(env::var_os("PRECAST_CACHE").unwrap()).unwrap().flatten() {
            let mut bytes = fs::read(entry.path()).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(entry.path(), bytes).unwrap();
        }
        assert_eq!([0, 0].map(builds_from_spirv), [true, false]);
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn synchronizing_waits_for_one_device_or_for_all() {
    alone(&[], || {
        let registry = Registry::default();
        registry.register(Arc::new(LevelZeroDriver::default()));
        let busy = [0, 1, 3].map(|n| {
            let device = registry.open(&format!("level-zero:{n}"), &Default::default()).unwrap();
            let mut stream = device.stream(StreamMode::Eager).unwrap();
            // SAFETY: the memory is new.
            unsafe { stream.fill(&device.allocate(4, 64, Scope::Device).unwrap(), 1) };
            (stream.signal(), stream, device)
        });
        let finished = || busy.each_ref().map(|(event, ..)| event.wait(Some(Duration::ZERO)).is_ok());
        busy[1].2.synchronize().unwrap();
        assert_eq!(finished(), [false, true, false]);
        registry.synchronize().unwrap();
        assert_eq!(finished(), [true; 3]);
    });
}
