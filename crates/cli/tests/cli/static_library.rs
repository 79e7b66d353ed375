//! `compile --static-library`. The C library's tests link and run what it writes.

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn the_data_is_an_artifact_that_is_described_and_not_run() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile dense.onnx --static-library lib --name dense --precision int8 --output y");
    assert_mentions(
        &sandbox.ok("precast inspect lib/dense.c.precast"),
        &["in a static library", "f32[1, 64]"],
    );
    let report = sandbox.json("precast inspect lib/dense.c.precast --json");
    assert_eq!(report["variants"][0]["format"], "linked");
    assert!(report["quantisation"].is_object());
    sandbox.refuses(
        "precast run lib/dense.c.precast",
        &["data of a static library", "precast_model_load_static"],
    );
}

#[test]
fn a_compile_replaces_the_last_and_keeps_the_users_files() {
    let sandbox = Sandbox::new();
    sandbox.ok("chmod 600 add.onnx; precast compile add.onnx --static-library lib --target x86-64 --debug");
    assert_mentions(&sandbox.list("lib/debug/x86-64").join(" "), &["kernels.so", "kernels_0.c"]);
    assert_eq!(sandbox.ok("find lib -type f ! -perm 600"), "");

    sandbox.write("lib/sum.c", "mine");
    let again = "precast compile add.onnx --static-library lib --target x86-64 --name";
    sandbox.refuses(&format!("{again} sum"), &["sum.c is in the way"]);
    assert!(sandbox.path("lib/model.c").exists());
    sandbox.ok(&format!("{again} add"));
    let files = ".precast-export CMakeLists.txt README.md add.c add.c.precast add.c.x86-64.bin add.h sum.c";
    assert_eq!(sandbox.ok("cd lib; find . -type f | cut -c3- | LC_ALL=C sort | xargs").trim(), files);
    assert_eq!(sandbox.read("lib/sum.c"), b"mine");
}

#[test]
fn what_cannot_be_linked_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let compile = "precast compile add.onnx --static-library lib";
    for target in ["spirv", "hexagon-v68", "cortex-m4"] {
        sandbox
            .refuses(&format!("{compile} --target host --target {target}"), &["CPUs, and not for", target]);
    }
    sandbox.refuses(&format!("{compile} --name 'a\"b'"), &["not a C identifier"]);
    sandbox.refuses(&format!("{compile} --name precast"), &["could clash"]);
    sandbox.refuses("precast compile add.onnx --static-library add.onnx", &["the model itself"]);
    sandbox.ends_with(2, &format!("{compile} -o add.precast"));
    sandbox.ends_with(2, "precast compile add.onnx -o add.precast --name add");
    assert!(!sandbox.path("lib").exists());
}
