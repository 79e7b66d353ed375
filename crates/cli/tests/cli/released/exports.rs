//! Firmware that was written for the release's C builds and runs with that C, with today's, and with both at once.

use precast_tensor::Tensor;

use super::{assert_agrees, runs, sandbox};
use crate::sandbox::{Sandbox, assert_mentions};

const CC: &str = "cc -std=c99 -Wall -Wextra -pedantic -Werror";

fn check_firmware(sandbox: &Sandbox, counter: &str, small: &str) {
    sandbox.ok(&format!(
        "rm -rf board && mkdir board && cp -R {counter} board/counter && cp -R {small} board/small"
    ));
    sandbox.ok(&format!("cp firmware.c board && {CC} board/*.c board/*/*.c -o firmware"));
    for case in ["counter", "small"] {
        let (inputs, expected): (Vec<_>, Vec<_>) = runs(sandbox, case).into_iter().unzip();
        sandbox.write(
            "in",
            inputs.concat().iter().flat_map(|(_, tensor)| tensor.bytes().to_vec()).collect::<Vec<_>>(),
        );
        for interface in ["direct", "executor", "microtvm"] {
            sandbox.ok(&format!("./firmware {case} {interface} <in >out"));
            let mut out = sandbox.read("out");
            for (name, expected) in expected.concat() {
                let bytes: Vec<_> = out.drain(..expected.bytes().len()).collect();
                let found =
                    Tensor::from_bytes(expected.dtype(), expected.shape().to_vec(), bytes.into()).unwrap();
                assert_agrees(
                    &found,
                    &expected,
                    &format!("{name} through {interface}, with {counter} and {small}"),
                );
            }
        }
    }
}

#[test]
fn the_exports_build_and_run() {
    let sandbox = sandbox();
    check_firmware(&sandbox, "counter/c", "small/c");
    assert_mentions(
        &sandbox.ok(&format!("{CC} small/c/*.c small/c/example/*.c -o test && ./test")),
        &["passed"],
    );
}

#[test]
fn a_new_export_takes_the_place_of_an_old_one() {
    let sandbox = sandbox();
    sandbox.ok("cp -R counter/c counter/new && cp -R small/c small/new");
    sandbox
        .ok("precast export-c counter/model.tflite --name counter --pool sram=1K --microtvm -o counter/new");
    sandbox.ok("precast export-c small/model.tflite --microtvm --field SOFTMAX_int8_8=scores -o small/new");
    for (counter, small) in
        [("counter/new", "small/new"), ("counter/c", "small/new"), ("counter/new", "small/c")]
    {
        check_firmware(&sandbox, counter, small);
    }
}
