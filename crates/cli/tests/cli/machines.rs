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
fn kernels_leave_alone_what_other_systems_keep_for_themselves() {
    let sandbox = Sandbox::new();
    for cc in ["", "--cc clang"] {
        let code = |target: &str, objdump: &str| {
            sandbox.ok(&format!("precast compile model.onnx --target {target} {cc} --emit e -o a.precast"));
            let code =
                sandbox.ok(&format!("{objdump} -d --no-show-raw-insn $(find e -name '*.so'); rm -r e"));
            assert_mentions(&code, &["ret"]);
            code
        };
        let arm = code("aarch64", "aarch64-linux-gnu-objdump");
        let mut words = arm.split(|letter: char| !letter.is_alphanumeric());
        assert!(!words.any(|word| ["x18", "w18"].contains(&word)), "{cc}");

        let is_below_the_stack = |operand: &str| operand.starts_with("-0x") && operand.contains("(%rsp");
        assert!(!code("x86-64", "objdump").split([' ', ',']).any(is_below_the_stack), "{cc}");
    }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn gdb_stops_in_a_kernel_that_has_debug_information_and_knows_its_line() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile add.onnx --debug --emit e -o a.precast");
    let symbols = sandbox.ok("nm -D --defined-only $(find e -name '*.so')");
    let kernel = symbols.split_whitespace().nth(2).unwrap();
    let script = format!("-ex 'set breakpoint pending on' -ex 'break {kernel}' -ex run -ex backtrace");
    let said = sandbox.ok(&format!("gdb -nx -batch {script} --args precast bench a.precast --seconds 0"));
    assert_mentions(&said, &[&format!("#0  {kernel} ()"), "kernels_0.c:", "Replay"]);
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
