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

#[test]
fn one_wrong_element_is_located_beside_an_outlier() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("a.npy", &[1e9f32, 1.0, 2.0, 3.0]);
    let line = "precast verify add.onnx -i a=a.npy -i b=a.npy --expected sum.npy --json";
    sandbox.save_vector("sum.npy", &[2.00001e9f32, 2.0, 4.0, 6.0]);
    let report = sandbox.json(line);
    assert!(report["imported"][0]["ok"] == true && report["expected"][0]["wrong_elements"] == 0, "{report}");
    for (spoiled, shown) in [(4.1f32, "4.1"), (f32::NAN, "NaN"), (f32::INFINITY, "inf")] {
        sandbox.save_vector("sum.npy", &[2e9, 2.0, spoiled, 6.0]);
        let (report, error) = sandbox.ends_with(1, line);
        assert_mentions(&error, &[&format!("element [2] is 4 and should be {shown}")]);
        let entry = &serde_json::from_str::<Value>(&report).unwrap()["expected"][0];
        assert!(entry["wrong_elements"] == 1 && entry["worst_element"]["index"][0] == 2, "{entry}");
    }

    // The faulty compiler's a - b is right for the outlier, to which nothing is added.
    sandbox.write("faulty-cc", FAULTY_CC);
    sandbox.save_vector("b.npy", &[0f32, 0.0, 0.0, 1.0]);
    let line = "chmod +x faulty-cc; precast verify add.onnx -i a=a.npy -i b=b.npy --cc ./faulty-cc";
    sandbox.refuses(line, &["(nodes join)", "element [3] is 2 and should be 4"]);
}

#[test]
fn branches_loops_state_and_codes_raise_no_alarm() {
    let sandbox = Sandbox::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release-0.1.0");
    for (case, model) in [("steps", "model.onnx"), ("counter", "model.tflite"), ("small", "model.tflite")] {
        let (_, said) = sandbox.ends_with(
            0,
            &format!("cd '{folder}/{case}' && precast verify {model} --inputs inputs-0.npz --expected expected-0.npz"),
        );
        assert_eq!(said, "");
    }
}
