//! What release 0.1.0 made, in `tests/release-0.1.0`, still works. Its code is for x86.
#![cfg(target_arch = "x86_64")]

mod artifacts;
mod coverage;
mod exports;
mod keys;
mod tuning;

use precast_driver::Difference;
use precast_tensor::Tensor;
use precast_tensor::file::{Role, read_set};

use crate::sandbox::Sandbox;

/// Each is a folder with a model, its artifact, and the inputs and outputs of some runs in a row.
const CASES: [&str; 4] = ["steps", "layers", "counter", "small"];

/// Those that have variants for every kind of device. `small` has none for GPUs, whose code is long.
const EVERYWHERE: &[&str] = CASES.split_at(3).0;

/// A sandbox with the release's files. Git keeps no permissions, so they are given those that they had.
fn sandbox() -> Sandbox {
    let (sandbox, folder) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release-0.1.0"));
    sandbox.ok(&format!("umask 022 && cp -R '{folder}'/. . && chmod -R go= keys"));
    sandbox
}

/// Named tensors, in the model's order.
type Set = Vec<(String, Tensor)>;

/// The inputs of each run, and the outputs that ONNX Runtime or TFLite Micro gave.
fn runs(sandbox: &Sandbox, case: &str) -> Vec<(Set, Set)> {
    let set = |name: String| -> Set {
        let stored = read_set(&sandbox.path(&name), Role::Input).unwrap();
        stored.into_iter().map(|stored| (stored.name.unwrap(), stored.tensor)).collect()
    };
    let count = sandbox.list(case).iter().filter(|name| name.starts_with("inputs-")).count();
    assert!(count > 0);
    (0..count)
        .map(|n| (set(format!("{case}/inputs-{n}.npz")), set(format!("{case}/expected-{n}.npz"))))
        .collect()
}

#[track_caller]
fn assert_agrees(found: &Tensor, expected: &Tensor, what: &str) {
    let difference = Difference::between(found, expected);
    assert!(
        matches!(difference, Difference::Steps(0) | Difference::Relative(..=1e-5)),
        "{what} is {difference}"
    );
}
