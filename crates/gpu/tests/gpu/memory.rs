//! What goes beyond the conformance suite on every GPU: other devices' memory, and shared memory in kernels.

use precast_device::{DeviceError, Scope};

use crate::kernels::Rig;
use crate::opencl;
use crate::probe::{ZE, alone, open};

/// A device of each driver that there is.
fn rigs() -> Vec<Rig> {
    let devices = [open(0)].into_iter().chain(opencl::devices(true)).chain(opencl::devices(false));
    devices.map(|device| Rig::new(device).unwrap()).collect()
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn any_device_copies_between_any_two() {
    alone(&[], || {
        let mut rigs = rigs();
        rigs.extend([1, 2, 3].map(|n| Rig::new(open(n)).unwrap()));
        let (count, mut value) = (rigs.len(), 0);
        for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
            for (copier, scope) in
                [(from, Scope::Device), (to, Scope::Device), (0, Scope::Device), (to, Scope::Pinned)]
            {
                value += 1;
                let source = rigs[from].upload(&[0, value, -value], scope).unwrap();
                let destination = rigs[to].upload(&[7; 4], Scope::Device).unwrap();
                rigs[copier].copy(&source.slice(4, 8), &destination.slice(8, 8));
                rigs[copier].stream.wait().unwrap();
                assert_eq!(rigs[to].download(&destination).unwrap(), [7, 7, value, -value], "{from} to {to}");
            }
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn peers_copy_directly_and_others_in_pieces() {
    alone(&[], || {
        let values: Vec<_> = (0..5 << 20).collect();
        let mut first = Rig::new(open(0)).unwrap();
        let source = first.upload(&values, Scope::Device).unwrap();
        for (other, copies) in [(1, 1), (2, 4), (3, 4)] {
            let destination = open(other).allocate(source.len(), 64, Scope::Device).unwrap();
            let report = ZE.report_of(|| {
                first.copy(&source, &destination);
                first.stream.wait().unwrap();
            });
            assert_eq!(report.count("zeCommandListAppendMemoryCopy"), copies);
            assert!(first.download(&destination).unwrap() == values);
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn kernels_use_shared_memory_and_any_number_of_allocations_but_no_other_devices() {
    alone(&[], || {
        let foreign = open(1).allocate(4, 64, Scope::Device).unwrap();
        for mut rig in rigs() {
            // On OpenCL pinned memory stands for shared memory that kernels cannot reach.
            for scope in [Scope::Shared, Scope::Pinned] {
                let slots = [1, 2, 0].map(|value| rig.upload(&[value], scope).unwrap());
                rig.submit(&*rig.list("add", 3, &[], 1), &slots);
                rig.stream.wait().unwrap();
                // SAFETY: it is one aligned word, and no work is queued.
                assert_eq!(unsafe { slots[2].host_address().unwrap().cast::<i32>().read() }, 3);
            }

            let slots: Vec<_> =
                (0..301).map(|n| rig.upload(&[-1, n], Scope::Device).unwrap().slice(4, 4)).collect();
            rig.submit(&*rig.list("total", 301, &[1; 202], 1), &slots);
            assert_eq!(rig.download(&slots[0]).unwrap(), [45_150 + 202]);

            rig.submit(&*rig.list("add", 3, &[], 1), &[slots[0].clone(), slots[1].clone(), foreign.clone()]);
            assert_eq!(rig.stream.wait(), Err(DeviceError::foreign("buffer")));
            rig.submit(&*rig.list("add", 2, &[], 1), &slots);
            assert!(rig.stream.wait().unwrap_err().to_string().contains("takes 10 arguments, not 8"));
        }
    });
}
