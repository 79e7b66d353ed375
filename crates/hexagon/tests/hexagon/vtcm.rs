//! What the emulated device enforces and the emulator does not: VTCM's capacity, and alignment.

use precast_hexagon::Simulator;
use precast_kernel::{Builder, Kernel, Type};
use precast_tensor::DType::U8;

use crate::rig::{Rig, assert_says, kernel, library};

const VECTOR: Type = Type::vector(U8, 128);

/// Passes the first vector of its buffer to the second through the ends of two allocations.
fn relay(bytes: usize) -> Kernel {
    kernel("relay", [1; 3], |b| {
        let data = b.global(U8, true);
        let pass = |b: &mut Builder, from, to| {
            let ((from, source), (to, target)): ((_, usize), (_, usize)) = (from, to);
            let vector = b.load(VECTOR, from, source);
            b.store(to, target, vector);
        };
        b.vtcm(U8, 128, |b, outer| {
            pass(b, (data, 0), (outer, 0));
            b.vtcm(U8, bytes, |b, inner| {
                pass(b, (outer, 0), (inner, bytes - 128));
                pass(b, (inner, bytes - 128), (data, 128));
            });
        });
    })
}

#[test]
#[ignore = "needs cargo xtask test"]
fn what_fits_is_granted_and_what_does_not_names_its_kernel() {
    let (fitting, rig) =
        (library(&[relay((256 << 10) - 2048)], "hexagon-v66", true), Rig::emulated(Default::default()));
    let (kernel, mut data) = (rig.load(&fitting, "relay").unwrap(), [[7; 128], [0; 128]].concat());
    // The second run shows that the first gave it all back.
    (0..2).for_each(|_| rig.run(&kernel, &mut data, 0).unwrap());
    assert_eq!(data, [7; 256]);

    let crowded = Rig::emulated(Simulator { vtcm_bytes: Some(4096), ..Default::default() });
    let outcome = crowded.run(&crowded.load(&fitting, "relay").unwrap(), &mut data, 0);
    assert_says(outcome, &["kernel relay could not get its VTCM", "262144 bytes", "--vtcm"]);

    let excessive = library(&[relay((256 << 10) - 1920)], "hexagon-v66", false);
    assert_says(
        rig.run(&rig.load(&excessive, "relay").unwrap(), &mut data, 0),
        &["relay could not get its VTCM"],
    );
}

#[test]
#[ignore = "needs cargo xtask test"]
fn a_debugging_build_reports_a_misaligned_vector() {
    let trusting = kernel("trusting", [1; 3], |b| {
        let data = b.global(U8, true);
        b.assume_aligned(data, 128);
        let ones = b.constant(VECTOR, 1);
        b.store(data, 0, ones);
    });
    let rig = Rig::emulated(Default::default());
    let kernel = rig.load(&library(&[trusting], "hexagon-v68", true), "trusting").unwrap();
    let mut data = [0; 256];
    assert_says(rig.run(&kernel, &mut data, 64), &["kernel trusting", "not aligned to 128 bytes"]);
    rig.run(&kernel, &mut data, 128).unwrap();
    assert_eq!(data[..], [[0; 128], [1; 128]].concat());
}
