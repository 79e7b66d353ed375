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
    let before = sandbox.list("lib");
    sandbox.refuses(&format!("{again} {}", "n".repeat(250)), &["name too long"]);
    assert!(sandbox.list("lib") == before && sandbox.path("lib/model.c").exists());
    sandbox.ok(&format!("{again} add"));
    let files = ".precast-export CMakeLists.txt README.md add.c add.c.precast add.c.x86-64.bin add.h sum.c";
    assert_eq!(sandbox.ok("cd lib; find . -type f | cut -c3- | LC_ALL=C sort | xargs").trim(), files);
    assert_eq!(sandbox.read("lib/sum.c"), b"mine");
}

#[test]
fn a_file_that_was_made_private_stays_so() {
    let sandbox = Sandbox::new();
    let compile = "precast compile add.onnx --static-library lib";
    sandbox.ok(&format!("umask 022; chmod 644 add.onnx; {compile}"));
    sandbox.ok(&format!("chmod 600 lib/model.c.precast; {compile}"));
    assert_eq!(sandbox.ok("find lib -type f ! -perm 644"), "lib/model.c.precast\n");
}

#[test]
#[ignore = "needs gcc for x86-64, and binutils 2.38"]
fn kernels_that_need_a_loader_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("data.h", "static int calls __attribute__((used)) = 1;");
    sandbox.write("address.h", r#"__asm__(".text\nhere: pushq here@GOTPCREL(%rip)");"#);
    for (flags, reason) in [
        ("data.h", "writable data, in .data"),
        ("address.h", "have relocations"),
        ("address.h -Wl,-z,pack-relative-relocs", "have relocations"),
    ] {
        sandbox.write("gcc.sh", format!("#!/bin/sh\nexec gcc -include \"${{0%/*}}\"/{flags} \"$@\""));
        let compile = "precast compile add.onnx --static-library lib --cc \"$PWD/gcc.sh\"";
        sandbox.refuses(&format!("chmod 755 gcc.sh; {compile}"), &[reason]);
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_finds_the_lines_of_kernels_in_a_debug_build() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "int main(void) {}");
    sandbox.ok("precast compile add.onnx --static-library lib --debug && cc -g main.c lib/model.c -o main");
    let printed = sandbox.ok(
        "gdb -nx -batch -ex \"add-symbol-file $(echo lib/debug/*/kernels.so) -o (long)&precast_model_0\" \
         -ex 'info line *precast_model_0_map_0' main",
    );
    assert_mentions(&printed, &["kernels_0.c"]);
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
