//! Writing artifacts, choosing their variants, and refusing those that cannot run.

use precast_artifact::{Arch, Artifact, ArtifactFile, Target};

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn an_artifact_needs_no_model_compiler_or_writable_folder_and_is_reproducible() {
    let sandbox = Sandbox::new();
    let (_, said) = sandbox.ends_with(0, "precast compile model.onnx -o a.precast");
    assert_eq!(said.contains("--target portable"), !Target::host().features.is_empty(), "{said}");
    sandbox.ok("precast compile model.onnx -o b.precast && rm model.onnx");
    assert!(sandbox.read("a.precast") == sandbox.read("b.precast"));
    let shown = sandbox.ok("env -i TMPDIR=/dev/null/none precast run a.precast -i seven.npy");
    assert!(shown.starts_with("digit: i64[1]\n  7\n"), "{shown}");

    sandbox.refuses("precast run a.precast -i seven.npy --direct", &["already compiled"]);
    sandbox.refuses("precast compile a.precast -o c.precast", &["it is an artifact"]);
    sandbox.ok("precast bench a.precast --dim batch=3 --seconds 0");
}

#[test]
fn a_portable_artifact_runs_its_best_variant_or_the_one_asked_for() {
    let sandbox = Sandbox::new();
    let (_, said) = sandbox.ends_with(0, "precast compile model.onnx --target portable -o a.precast");
    assert!(!said.contains("needs"), "{said}");
    let host = Target::host();
    let runnable: Vec<_> =
        Target::portable(host.arch).into_iter().filter(|target| target.runs_on(&host)).collect();
    for target in &runnable {
        let shown = sandbox.ok(&format!("precast run a.precast -i zero-to-nine.npy --variant {target}"));
        assert_mentions(&shown, &["0  1  2  3  4  5  6  7  8  9"]);
    }
    let variant = |flag: &str| {
        sandbox.json(&format!("precast bench a.precast --seconds 0 --json {flag}"))["variant"].clone()
    };
    assert_eq!(variant(""), runnable.last().unwrap().to_string());
    assert_eq!(variant(&format!("--variant {}", runnable[0])), runnable[0].to_string());
    sandbox.refuses(
        "precast bench a.precast --variant x86-64-v4+bf16",
        &["no variant", &runnable[0].to_string()],
    );
}

#[test]
fn an_artifact_that_cannot_run_says_why() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile model.onnx -o a.precast");
    let whole = sandbox.read("a.precast");
    let refuses = |bytes: &[u8], phrase| {
        sandbox.write("bad.precast", bytes);
        sandbox.refuses("precast run bad.precast -i seven.npy", &["bad.precast", phrase]);
    };
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 0x10], &whole[at + 1..]].concat();
    refuses(&whole[..whole.len() / 2], "cut off");
    refuses(&flipped(0), "not a precast artifact");
    refuses(&flipped(8), "newer");
    refuses(&flipped(whole.len() - 1), "damaged");
    sandbox.refuses("precast inspect bad.precast", &["damaged"]);

    let file = ArtifactFile::parse(whole.clone().into()).unwrap();
    let other =
        Target::new(if Target::host().arch == Arch::X86_64 { Arch::Aarch64 } else { Arch::X86_64 }, &[]);
    for (target, os, phrase) in [(other, "linux", "architecture"), (Target::host(), "plan9", "is for plan9")]
    {
        let variant = precast_artifact::Variant { target, os: os.into(), ..file.variant(0, 1).unwrap() };
        let mut bytes = Vec::new();
        Artifact { interface: file.interface().clone(), variants: vec![variant] }.write(&mut bytes).unwrap();
        refuses(&bytes, phrase);
    }
}

#[test]
fn no_c_compiler_says_how_to_get_one() {
    let sandbox = Sandbox::new();
    sandbox.refuses("PATH=/nowhere precast compile add.onnx -o a.precast", &["C compiler", "apt install"]);
    sandbox.refuses("PRECAST_CC=/nowhere/cc precast compile add.onnx -o a.precast", &["/nowhere/cc"]);
    sandbox.ok("PRECAST_CC=/nowhere/cc precast compile add.onnx -o a.precast --cc cc");
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile model.onnx -o a.precast");
    sandbox.write("old.npz", "old");
    // This limit, like a full disk, stops precast's own writes part of the way. The C compiler is let off.
    sandbox.write("roomy-cc", "#!/bin/sh\nulimit -S -f unlimited\nexec cc \"$@\"\n");
    sandbox.ok("chmod +x roomy-cc");
    let (names, artifact) = (sandbox.list(""), sandbox.read("a.precast"));
    let blocks = artifact.len() / 512 - 1;
    sandbox.refuses(
        &format!("ulimit -S -f {blocks}; precast compile model.onnx -o a.precast --cc ./roomy-cc"),
        &["File too large"],
    );
    sandbox
        .refuses("ulimit -S -f 0; precast run a.precast -i zero-to-nine.npy -o old.npz", &["File too large"]);
    sandbox.refuses("precast compile unsupported.onnx -o a.precast", &[]);
    sandbox.refuses("precast compile add.onnx -o /dev/full", &["/dev/full", "No space left"]);
    sandbox.refuses("PATH= precast compile add.onnx -o none/a.precast", &["cannot write none/a.precast"]);
    sandbox.refuses("precast compile add.onnx -o ./add.onnx", &["the model itself"]);
    sandbox.refuses("precast run a.precast -i seven.npy -o out.csv", &[".npz"]);
    assert_eq!(sandbox.list(""), names);
    assert!(sandbox.read("a.precast") == artifact && sandbox.read("old.npz") == b"old");
}

#[test]
fn a_precision_that_no_target_has_is_never_silent() {
    let sandbox = Sandbox::new();
    let (_, said) =
        sandbox.ends_with(0, "precast compile add.onnx --target portable --precision bf16 -o a.precast");
    assert_mentions(&said, &["--precision bf16 changes nothing"]);
    let (_, said) = sandbox.ends_with(0, "precast compile add.onnx --precision f16 -o a.precast");
    assert_mentions(&said, &["--precision f16 changes nothing"]);
}
