//! The tools that compare precast with its peers: on random models, and on a folder of models.

use std::env;
use std::process::Command;

use precast_tensor::Tensor;

use crate::sandbox::Sandbox;

#[test]
#[ignore = "needs cargo xtask test"]
fn random_models_agree_with_onnx_runtime_and_the_reference_evaluator() {
    let output =
        Command::new(env::var_os("PRECAST_TEST_PYTHON").expect("PRECAST_TEST_PYTHON names a Python"))
            .args([
                "-B",
                "-m",
                "tools.differential",
                "--count",
                "250",
                "--precast",
                env!("CARGO_BIN_EXE_precast"),
            ])
            // What is in question is the meaning of operators. ONNX's own cases go through the optimiser.
            .env("PRECAST_CC", concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/unoptimised-cc"))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
            .output()
            .unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("agree with onnxruntime and reference"), "{report}");
}

#[test]
#[ignore = "needs cargo xtask test"]
fn a_folder_of_models_is_sorted_by_outcome() {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir -p all/wrong all/refused && cp dense.onnx counter.tflite unsupported.onnx all");
    sandbox.ok("cp dense.onnx all/wrong/model.onnx && cp unsupported.onnx all/refused/model.onnx");
    for (file, value) in [("all/wrong/inputs.npz", 1f32), ("near.npz", 1.01)] {
        sandbox.save(file, &[("x", &Tensor::from_vec(vec![1, 64], vec![value; 64]).unwrap())]);
    }
    sandbox.ok("precast run dense.onnx --inputs near.npz -o all/wrong/expected.npz && cp all/wrong/*.npz all/refused");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/check_models.py");
    let line = format!(r#""$PRECAST_TEST_PYTHON" -B '{script}' --precast="$0" --folder all"#);
    let output = sandbox.shell(&line).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("2 passed, 1 refused, 1 wrong, 0 crashed, 1 not run by the peer"), "{report}");
    assert!(!output.status.success());
}
