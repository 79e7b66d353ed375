//! Artifacts for other machines than this one, and other compilers than the usual one.
#![cfg(target_arch = "x86_64")]

use crate::sandbox::{Sandbox, assert_mentions};

const DIGITS: &str = "0  1  2  3  4  5  6  7  8  9";

#[test]
#[ignore = "needs cargo xtask test"]
fn an_old_cpu_runs_a_portable_artifact_and_refuses_a_newer_one() {
    let sandbox = Sandbox::new();
    for target in ["portable", "x86-64-v3", "x86-64-v4"] {
        sandbox.ok(&format!("precast compile model.onnx --target {target} -o {target}.precast"));
    }
    let run = |cpu, file| format!("qemu-x86_64 -cpu {cpu} precast run {file} -i zero-to-nine.npy");
    for cpu in ["qemu64", "Nehalem", "SandyBridge", "Haswell"] {
        assert_mentions(&sandbox.ok(&run(cpu, "portable.precast")), &[DIGITS]);
        sandbox.refuses(&run(cpu, "x86-64-v4.precast"), &["x86-64-v4", "--target portable"]);
    }
    let laptop = run("Haswell", "portable.precast --variant x86-64-v3+avxvnni");
    sandbox.refuses(&laptop, &["needs AVX-VNNI"]);
    // Sandy Bridge has AVX, but neither AVX2 nor FMA.
    for cpu in ["Nehalem", "SandyBridge"] {
        sandbox.refuses(&run(cpu, "x86-64-v3.precast"), &["x86-64-v3", "--target portable"]);
    }
    assert_mentions(&sandbox.ok(&run("Haswell", "x86-64-v3.precast")), &[DIGITS]);
    assert_mentions(&sandbox.ok(&run("Nehalem", "model.onnx")), &[DIGITS]);
}

#[test]
fn a_compiler_that_is_too_old_for_a_feature_says_so_and_portable_does_without() {
    let sandbox = Sandbox::new();
    let script =
        "#!/bin/sh\ncase $* in *-mavxvnni*) echo unrecognized option >&2; exit 1; esac\nexec gcc \"$@\"\n";
    sandbox.write("draft", script);
    sandbox.ok("cp draft old-cc && chmod +x old-cc");
    let compile = |target| format!("precast compile add.onnx --cc ./old-cc --target {target} -o a.precast");
    sandbox.refuses(&compile("x86-64-v3+avxvnni"), &["too old for AVX-VNNI", "--target x86-64-v3\n"]);
    let (_, said) = sandbox.ends_with(0, &compile("portable"));
    assert_mentions(&said, &["x86-64-v3+avxvnni is left out"]);
    let shown = sandbox.ok("precast inspect a.precast");
    assert!(shown.contains("x86-64-v4+vnni") && !shown.contains("avxvnni"), "{shown}");
}

#[test]
#[ignore = "needs cargo xtask test"]
fn one_artifact_can_hold_two_architectures() {
    let sandbox = Sandbox::new();
    for cc in ["", "--cc clang"] {
        let targets = "--target aarch64 --target aarch64+dotprod --target x86-64";
        sandbox.ok(&format!("precast compile model.onnx {targets} {cc} -o both.precast"));
        assert_mentions(&sandbox.ok("precast inspect both.precast"), &["aarch64+dotprod", "x86-64"]);
        assert_mentions(&sandbox.ok("precast run both.precast -i zero-to-nine.npy"), &[DIGITS]);
    }
    let line = "precast compile model.onnx --target aarch64 --cc gcc -o arm.precast";
    sandbox.refuses(line, &["does not compile for aarch64", "aarch64-linux-gnu-gcc"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn the_number_of_cores_and_the_temporary_folder_change_no_byte() {
    let sandbox = Sandbox::new();
    let line = "precast compile model.onnx --debug --target portable -o";
    sandbox.ok(&format!("{line} a.precast"));
    let first_core = "$(taskset -pc $$ | sed 's/.*: //; s/[,-].*//')";
    sandbox.ok(&format!("rm -rf cache; mkdir 'a b'; TMPDIR='a b' taskset -c {first_core} {line} b.precast"));
    assert!(sandbox.read("a.precast") == sandbox.read("b.precast"));
    assert_eq!(sandbox.list("a b"), [""; 0]);
}
