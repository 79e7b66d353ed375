//! A quick share of the random models of `tools/differential`, through compiled kernels.

use std::env;
use std::process::Command;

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
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
            .output()
            .unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("agree with onnxruntime and reference"), "{report}");
}
