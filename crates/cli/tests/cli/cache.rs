//! The compile cache. With no PATH there is no C compiler, so only a hit can succeed.

use std::process::Stdio;

use crate::sandbox::Sandbox;

const MISS: &[&str] = &["C compiler"];

fn adds(sandbox: &Sandbox, weight: f32, prefix: &str) {
    sandbox.save_vector("x.npy", &[1f32; 4]);
    sandbox.ok(&format!("{prefix} precast run external.onnx -i x.npy -o y.npz"));
    assert_eq!(sandbox.output::<f32>("y.npz", "y"), [1.0 + weight; 4]);
}

fn with_weight(weight: f32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("weights.bin", weight.to_le_bytes().repeat(4));
    sandbox
}

#[test]
fn a_hit_needs_the_same_model_weights_and_options() {
    let sandbox = with_weight(2.0);
    adds(&sandbox, 2.0, "");
    adds(&sandbox, 2.0, "PATH=");
    for option in [
        "--direct",
        "--precision bf16",
        "--debug",
        "--shape x=4",
        "--const x=x.npy",
        "--target aarch64+dotprod",
    ] {
        sandbox.refuses(&format!("PATH= precast bench external.onnx {option}"), MISS);
    }
    sandbox.refuses("PATH= precast bench add.onnx", MISS);
    sandbox.write("weights.bin", 5f32.to_le_bytes().repeat(4));
    sandbox.refuses("PATH= precast bench external.onnx", MISS);
    adds(&sandbox, 5.0, "");
}

#[test]
fn a_damaged_entry_is_made_again() {
    let sandbox = with_weight(2.0);
    adds(&sandbox, 2.0, "");
    for name in sandbox.list("cache") {
        let name = format!("cache/{name}");
        let mut bytes = sandbox.read(&name);
        *bytes.last_mut().unwrap() ^= 1;
        sandbox.write(&name, bytes);
        adds(&sandbox, 2.0, "");
        adds(&sandbox, 2.0, "PATH=");
    }
}

#[test]
fn a_cache_that_can_keep_nothing_is_no_failure() {
    let sandbox = with_weight(2.0);
    adds(&sandbox, 2.0, "PRECAST_CACHE=/dev/null/cache");
    adds(&sandbox, 2.0, "unset PRECAST_CACHE XDG_CACHE_HOME HOME;");
    adds(&sandbox, 2.0, "PRECAST_CACHE_MB=0");
    assert!(sandbox.list("cache").is_empty());
}

#[test]
fn processes_can_fill_it_at_once() {
    let sandbox = with_weight(2.0);
    let start = |_| {
        sandbox
            .shell("precast verify external.onnx")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut process in (0..4).map(start).collect::<Vec<_>>() {
        assert!(process.wait().unwrap().success());
    }
    assert_eq!(sandbox.list("cache").len(), 2);
    adds(&sandbox, 2.0, "PATH=");
}
