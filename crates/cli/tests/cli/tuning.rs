//! `--tune`. Which schedule wins is the machine's to say, so the tests rig the contest.

use crate::sandbox::{Sandbox, assert_mentions};

/// A C compiler that, until it has linked once, builds with `first`, and afterwards with `later`.
fn rigged(first: &str, later: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let linked = sandbox.path("linked").display().to_string();
    let script = format!(
        "#!/bin/sh\nfor word; do object=$word; done\ncase \" $* \" in\n\
         *' -c '*) if [ -e {linked} ]; then {later}; else {first}; fi ;;\n\
         *' -shared '*) touch {linked}; cc \"$@\" ;;\n*) cc \"$@\" ;;\nesac\n"
    );
    sandbox.write("rigged-cc", script);
    sandbox.ok("chmod +x rigged-cc");
    sandbox
}

const PLAIN: &str = r#"cc "$@""#;
const SLOW: &str = r#"cc "$@" -O0"#;
const WRONG: &str = r#"cc "$@" -S && sed 's/vfmadd/vfnmadd/; s/\taddps/\tsubps/; s/fmla/fmls/' "$object" >"$object.s" && cc -c "$object.s" -o "$object""#;
const TUNE: &str = "precast compile dense.onnx --cc ./rigged-cc --tune 600 -o tuned.precast";

#[test]
fn winners_are_used_now_and_in_later_compiles() {
    let sandbox = rigged(SLOW, PLAIN);
    sandbox.ok("precast bench dense.onnx --seconds 0");
    sandbox.ok("precast compile dense.onnx -o untuned.precast");
    assert_mentions(&sandbox.ends_with(0, TUNE).1, &["tuning made"]);
    sandbox.ok("precast compile dense.onnx -o later.precast");
    assert!(sandbox.read("later.precast") == sandbox.read("tuned.precast"));
    assert!(sandbox.read("tuned.precast") != sandbox.read("untuned.precast"));
    sandbox.refuses("PATH= precast bench dense.onnx", &["C compiler"]);
    sandbox.ok("precast verify dense.onnx");
    sandbox.ok("rm -r cache; precast compile dense.onnx -o later.precast");
    assert!(sandbox.read("later.precast") == sandbox.read("untuned.precast"));
}

#[test]
fn a_faster_trial_with_other_outputs_is_dropped() {
    let sandbox = rigged(SLOW, WRONG);
    assert_mentions(&sandbox.ends_with(0, TUNE).1, &["0.0 % off", "changed the outputs"]);
    assert!(!sandbox.path("cache").exists());
}

#[test]
fn tuning_that_cannot_happen_says_why() {
    let sandbox = Sandbox::new();
    assert_mentions(
        &sandbox.ends_with(0, "precast compile dense.onnx --tune 0 -o a").1,
        &["no time to tune"],
    );
    assert_mentions(
        &sandbox.ends_with(0, "precast compile chain.onnx --tune 9 -o a").1,
        &["no schedule to tune"],
    );
    let other = if cfg!(target_arch = "aarch64") { "x86-64" } else { "aarch64" };
    sandbox.refuses(
        &format!("precast compile dense.onnx --tune 9 --target {other} -o a"),
        &["none of the targets"],
    );
}
