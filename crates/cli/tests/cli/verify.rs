//! `verify`, on right and on wrong results.

use precast_tensor::Tensor;
use serde_json::Value;

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn the_example_agrees_with_the_interpreter_and_with_onnx_runtime() {
    let sandbox = Sandbox::new();
    assert_mentions(
        &sandbox.ok("precast verify model.onnx"),
        &["agree with the interpreter", "only --expected"],
    );
    let line = "precast verify model.onnx -i zero-to-nine.npy --expected zero-to-nine-expected.npz";
    assert_mentions(&sandbox.ok(line), &["2 of 2 tensors agree"]);
    sandbox.refuses(&format!("{line} --tolerance 0"), &["first parts"]);
    sandbox.refuses("precast verify model.onnx --expected zero-to-nine-expected.npz", &["needs the inputs"]);
}

#[test]
fn a_miscompiled_kernel_is_named_with_its_nodes() {
    let sandbox = Sandbox::new();
    // This compiler is a faulty one: it subtracts where the generated code adds.
    sandbox.write("faulty-cc", FAULTY_CC);
    sandbox.ok("chmod +x faulty-cc");
    let (report, error) =
        sandbox.ends_with(1, "precast verify add.onnx --dim n=1 --dim m=1 --cc ./faulty-cc --json");
    assert_mentions(&error, &["first parts from the interpreter", "(nodes join)"]);
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(report["ok"] == false && report["kernels"][0]["nodes"][0] == "join", "{report}");
}

const FAULTY_CC: &str = r#"#!/bin/sh
case " $* " in *" -c "*) ;; *) exec cc "$@" ;; esac
for word; do object=$word; done
cc "$@" -S && sed 's/add\([sp]s\)/sub\1/; s/fadd/fsub/' "$object" >"$object.s" && cc -c "$object.s" -o "$object"
"#;

#[test]
fn the_first_intermediate_tensor_that_differs_is_named() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("x.npy", &[1f32, 3.0]);
    let [first, second, y] =
        [[2.0, 6.0], [2.0, 19.0], [-2.0, -19.0]].map(|values| Tensor::vector::<f64>(values.into()));
    sandbox.save("expected.npz", &[("y", &y), ("second", &second), ("first", &first)]);
    let (shown, error) = sandbox.ends_with(1, "precast verify chain.onnx -i x.npy --expected expected.npz");
    assert_mentions(&shown, &["1 of 3 tensors agree"]);
    assert_mentions(&error, &["where \"second\" is off by 5.2e-2"]);
    sandbox.save("expected.npz", &[("third", &y)]);
    sandbox
        .refuses("precast verify chain.onnx -i x.npy --expected expected.npz", &["\"third\"", "\"second\""]);
}
