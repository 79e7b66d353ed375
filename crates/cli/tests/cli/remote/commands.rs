//! The commands, through a remote device.

use serde_json::json;

use super::server::Server;
use crate::sandbox::assert_mentions;

#[test]
fn run_bench_and_verify_work_and_a_second_load_uploads_nothing() {
    let server = Server::start("");
    let (sandbox, flags) = (&server.sandbox, server.flags());
    let cold = sandbox.json(&format!("precast bench model.onnx --seconds 0 --profile --json {flags}"));
    let warm = sandbox.json(&format!("precast bench model.onnx --seconds 0 --threads 3 --json {flags}"));
    for path in server.stored().into_iter().chain([server.sandbox.path("cache/served")]) {
        let mode = std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap());
        assert_eq!(mode & 0o077, 0, "{} is not private", path.display());
    }
    let uploaded = [&cold, &warm].map(|report| report["uploaded_bytes"].as_u64().unwrap());
    assert!(uploaded[0] > 20_000 && uploaded[1] < 2000, "{uploaded:?}");
    assert_eq!((&warm["round_trips"], &warm["threads"]), (&json!(1), &json!(3)));
    assert!(warm["network_ms"].as_f64() > Some(0.0) && warm["median_ms"].as_f64() > Some(0.0));
    assert!(cold["kernels"][0]["ms"].as_f64() > Some(0.0));

    sandbox.ok("precast run model.onnx -i zero-to-nine.npy -o here.npz");
    sandbox.ok(&format!("precast run model.onnx -i zero-to-nine.npy -o there.npz {flags}"));
    assert_eq!(
        sandbox.output::<f32>("there.npz", "probabilities"),
        sandbox.output::<f32>("here.npz", "probabilities")
    );
    assert_eq!(sandbox.json(&format!("precast verify chain.onnx --json {flags}"))["ok"], true);
}

#[test]
fn a_seed_gives_the_same_numbers_there_as_here() {
    let server = Server::start("");
    let (sandbox, flags) = (&server.sandbox, server.flags());
    sandbox.save_vector("x.npy", &[0f32; 3]);
    let run = |more: &str| sandbox.ok(&format!("precast run noise.onnx -i x.npy {more}"));
    assert_eq!(run(&format!("--seed 7 {flags}")), run("--seed 7"));
    assert_ne!(run(&flags), run(&flags));
}

#[test]
fn a_bad_index_names_its_node_and_is_logged() {
    let server = Server::start("");
    server.sandbox.save_vector("ids.npy", &[3]);
    server
        .sandbox
        .refuses(&format!("precast run lookup.onnx -i ids.npy {}", server.flags()), &["\"look_up\""]);
    server.await_log("failed: an index is out of range");
}

#[test]
fn devices_lists_the_servers_under_names_that_open_them() {
    let server = Server::start("");
    let (sandbox, address) = (&server.sandbox, &server.address);
    let (here, there) = (
        sandbox.json("precast devices --json"),
        sandbox.json(&format!("precast devices --json {}", server.flags())),
    );
    assert_eq!(
        (&there[0]["name"], &there[0]["target"]),
        (&json!(format!("remote://{address}/cpu")), &here[0]["target"])
    );
    for device in ["tpu".to_owned(), format!("remote://{address}/cpu")] {
        let line = format!("precast run model.onnx --device remote://{address}/{device} --keys keys");
        sandbox.refuses(&line, &[&device, "the server has only these kinds: cpu"]);
    }
}

#[test]
fn tuning_measures_on_the_server() {
    let server = Server::start("");
    let (_, notes) = server
        .sandbox
        .ends_with(0, &format!("precast compile dense.onnx --tune 600 -o a {}", server.flags()));
    assert_mentions(&notes, &["tuning made"]);
    assert!(server.stored().len() > 2, "each trial's code goes to the server");
}

#[test]
#[ignore = "needs qemu-user"]
#[cfg(target_arch = "x86_64")]
fn the_model_is_compiled_for_the_servers_target() {
    let server = Server::start_with("qemu-x86_64 -cpu Nehalem", "--timeout 60");
    let report = server.sandbox.json(&format!("precast verify dense.onnx --json {}", server.flags()));
    assert_eq!((&report["variant"], &report["ok"]), (&json!("x86-64"), &json!(true)));
}

#[test]
#[ignore = "needs the GPU drivers and the Hexagon tools of `cargo xtask test`"]
fn models_run_on_a_servers_gpu_and_dsp_and_their_counters_come_back() {
    let server = Server::start("");
    let flags = |device: &str| format!("--device remote://{}/{device} --keys keys --json", server.address);
    for device in ["level-zero:0", "hexagon-sim"] {
        assert_eq!(server.sandbox.json(&format!("precast verify dense.onnx {}", flags(device)))["ok"], true);
    }
    let packets = |flags: &str| {
        server.sandbox.json(&format!("precast bench dense.onnx --seconds 0 {flags}"))["packets"].as_u64()
    };
    assert_eq!(packets(&flags("hexagon-sim")).unwrap(), packets("--device hexagon-sim --json").unwrap());
}
