//! Each command's main job.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn the_example_reads_its_digits() {
    let sandbox = Sandbox::new();
    let shown = sandbox.ok("precast run model.onnx -i zero-to-nine.npy");
    assert!(
        shown.starts_with("digit: i64[10]\n  0  1  2  3  4  5  6  7  8  9\nprobabilities: f32[10, 10]\n"),
        "{shown}"
    );

    let expected = sandbox.output::<f32>("zero-to-nine-expected.npz", "probabilities");
    for set in ["out.npz", "out.safetensors", "out/"] {
        assert_eq!(sandbox.ok(&format!("precast run model.onnx -i image=zero-to-nine.npy -o {set}")), "");
        let found = sandbox.output::<f32>(set, "probabilities");
        assert!(
            found.len() == 100 && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5),
            "{set}"
        );
    }
}

#[test]
fn bench_times_profiles_and_traces() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(
        "precast bench model.onnx --dim batch=2 --seconds 0 --threads 1 --profile --json --trace t.json",
    );
    for field in ["load_ms", "first_ms", "median_ms", "peak_rss_mb"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{field}");
    }
    assert_eq!((&report["runs"], &report["threads"]), (&json!(1), &json!(1)));
    let kernels = report["kernels"].as_array().unwrap();
    let convolutions = 2 * 2 * 64 * 9 * (16 + 16 * 32);
    assert!(kernels.iter().map(|kernel| kernel["flops"].as_u64().unwrap()).sum::<u64>() >= convolutions);

    let trace: Value = serde_json::from_slice(&sandbox.read("t.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(
        events.len() as u64,
        kernels.iter().map(|kernel| kernel["calls"].as_u64().unwrap()).sum::<u64>()
    );
    assert!(events.iter().all(|event| event["ph"] == "X" && event["dur"].is_number()));

    let (shown, notes) = sandbox.ends_with(0, "precast bench lookup.onnx --seconds 0 --profile");
    assert_mentions(&shown, &["GFLOP/s", "GB/s", "look_up", "median"]);
    assert_mentions(&notes, &["random, n = 1"]);
}

#[test]
fn inspect_shows_a_model_and_its_artifact() {
    let sandbox = Sandbox::new();
    let model = sandbox.json("PATH= precast inspect model.onnx --json");
    assert_eq!(model["inputs"], json!([{ "name": "image", "type": "f32", "shape": ["batch", 1, 8, 8] }]));
    assert_eq!(model["variants"], json!([]));
    assert_mentions(&sandbox.ok("precast inspect unsupported.onnx"), &["com.acme.Warp", "2, refused"]);

    sandbox.ok("precast compile model.onnx --shape image=3x1x8x8 -o a.precast");
    let artifact = sandbox.json("precast inspect a.precast --json");
    assert_eq!(artifact["outputs"][1], json!({ "name": "probabilities", "type": "f32", "shape": [3, 10] }));
    assert_eq!(artifact["metadata"], model["metadata"]);
    assert!(artifact["arena_bytes"].as_u64().unwrap() > 0);
    assert_mentions(
        &sandbox.ok("precast inspect a.precast"),
        &["f32[3, 1, 8, 8]", "handwritten", "used on this CPU"],
    );
}

#[test]
fn a_size_that_an_artifact_has_no_use_for_is_not_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile lookup.onnx -o a.precast");
    for command in ["bench --seconds 0", "inspect --html page"] {
        let (_, notes) =
            sandbox.ends_with(0, &format!("precast {command} a.precast --dim n=2 --dim m=3 --shape z=1"));
        assert_mentions(&notes, &["--dim m changes nothing", "--shape z changes nothing"]);
        assert!(!notes.contains("--dim n"), "{notes}");
    }
}

#[test]
fn devices_lists_the_cpu() {
    let sandbox = Sandbox::new();
    let devices = sandbox.json("precast devices --json");
    assert_eq!((&devices[0]["name"], &devices[0]["available"]), (&json!("cpu"), &json!(true)));
    sandbox.refuses("precast run model.onnx -i seven.npy --device tpu", &["\"tpu\"", "precast devices"]);
}

#[test]
fn emit_writes_the_ir_and_the_code_even_when_the_cache_has_the_model() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast bench chain.onnx --seconds 0");
    sandbox.ok("precast bench chain.onnx --seconds 0 --emit made/here");
    assert_mentions(
        &sandbox.list("made/here").join(" "),
        &["00-import.ir 01-", ".c ", "kernels.ir", "kernels.so"],
    );
}

#[test]
fn wrong_usage_is_status_2() {
    let sandbox = Sandbox::new();
    let slips = ["", "fly", "compile model.onnx", "run", "run m --threads 0", "bench m --seconds nan"];
    let options = ["--dim batch", "--dim batch=-1", "--shape image=1xA", "--target pdp-11", "--const axes"];
    for slip in
        slips.map(String::from).into_iter().chain(options.map(|option| format!("compile m -o o {option}")))
    {
        sandbox.ends_with(2, &format!("precast {slip}"));
    }
    assert_mentions(&sandbox.ok("precast run --help"), &["--inputs", "--threads", "--dim"]);
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_device_is() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sandbox.shell("precast devices").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    sandbox.refuses("precast devices >/dev/full", &["No space left"]);
}
