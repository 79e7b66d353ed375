//! What may run as code, who can read what precast writes, and files that change while they are in use.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use precast::{Input, LoadOptions, Model, Tensor};

use crate::sandbox::{Sandbox, assert_mentions};

const STRANGER: u32 = 54321;

/// One in which `external.onnx` adds 2 to `x.npy`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("weights.bin", 2f32.to_le_bytes().repeat(4));
    sandbox.save_vector("x.npy", &[1f32; 4]);
    sandbox.ok("chmod 755 . && chmod 644 external.onnx weights.bin");
    sandbox
}

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    fs::metadata(sandbox.path(name)).unwrap().mode() & 0o777
}

/// The modes that the files in a folder have, each once.
fn modes(sandbox: &Sandbox, folder: &str) -> Vec<u32> {
    let names = sandbox.list(folder).into_iter().map(|name| format!("{folder}/{name}"));
    let mut modes: Vec<_> =
        names.filter(|name| sandbox.path(name).is_file()).map(|name| mode(sandbox, &name)).collect();
    modes.dedup();
    modes
}

/// Gives a file to another user, which only root can do.
fn give_away(sandbox: &Sandbox, name: &str) -> bool {
    chown(sandbox.path(name), Some(STRANGER), None).is_ok()
}

#[test]
fn only_a_name_or_a_flag_makes_a_file_code() {
    let sandbox = sandbox();
    sandbox.ok("precast compile external.onnx -o a.precast");
    sandbox.ok("cp 'a.precast' copy.onnx && cp copy.onnx a.precast.tflite && ln -s 'a.precast' link.onnx");
    for name in ["copy.onnx", "a.precast.tflite", "link.onnx", "/dev/stdin < a.precast"] {
        for command in ["run", "bench --seconds 0"] {
            sandbox.refuses(&format!("precast {command} -i x.npy {name}"), &["native code", "--artifact"]);
            sandbox.ok(&format!("precast {command} -i x.npy --artifact {name}"));
        }
        sandbox.refuses(&format!("precast verify {name}"), &["it is an artifact"]);
    }
    sandbox.refuses("cat 'a.precast' | precast run /dev/stdin -i x.npy", &["--artifact"]);
    sandbox.ok("cat 'a.precast' | precast run /dev/stdin -i x.npy --artifact");
    sandbox.refuses("precast run external.onnx -i x.npy --artifact", &["not a precast artifact"]);
    sandbox.refuses("precast run a.precast -i a.precast", &["is not a .npy"]);

    let refusal = Model::from_bytes(sandbox.read("a.precast"), &LoadOptions::new()).unwrap_err();
    assert_mentions(&refusal.to_string(), &["LoadOptions::artifact"]);
    Model::from_bytes(sandbox.read("a.precast"), &LoadOptions::new().artifact(true)).unwrap();

    sandbox.ok("chmod 666 a.precast");
    sandbox
        .refuses("precast run a.precast -i x.npy", &["a.precast can be written by every user", "--artifact"]);
    sandbox.ok("precast run a.precast -i x.npy --artifact && chmod 644 a.precast");
    if give_away(&sandbox, "a.precast") {
        sandbox.refuses("precast run a.precast -i x.npy", &["belongs to another user"]);
    }
}

#[test]
fn a_private_constant_makes_a_private_artifact() {
    let sandbox = sandbox();
    sandbox.ok("umask 022; chmod 600 x.npy; precast compile external.onnx --const x=x.npy -o a.precast");
    assert_eq!(mode(&sandbox, "a.precast"), 0o600);
}

#[test]
fn a_compile_for_the_values_of_a_run_is_private() {
    let sandbox = sandbox();
    sandbox.save("x.npy", &[("", &precast_tensor::Tensor::from_vec(vec![2, 3], vec![1f32; 6]).unwrap())]);
    sandbox.save_vector("axes.npy", &[1i64]);
    sandbox.ok("chmod 644 reduce.onnx x.npy axes.npy");
    // With no C compiler, the second run can only find what the first has stored.
    for prefix in ["", "PATH="] {
        sandbox.ok(&format!("umask 022; {prefix} precast run reduce.onnx -i x=x.npy -i axes=axes.npy"));
        assert_eq!(modes(&sandbox, "cache"), [0o600], "{prefix}");
    }
}

#[test]
fn what_is_made_of_a_model_is_no_more_readable_than_its_files() {
    let sandbox = sandbox();
    let make_all = || {
        sandbox.ok("umask 0; precast compile external.onnx -o a.precast --emit dump");
        sandbox.ok("umask 0; precast export-c external.onnx -o c");
        sandbox.ok("umask 0; precast run external.onnx -i x.npy");
        [
            vec![mode(&sandbox, "a.precast")],
            modes(&sandbox, "dump"),
            modes(&sandbox, "c"),
            modes(&sandbox, "cache"),
        ]
    };
    assert_eq!(make_all(), [[0o644]; 4]);
    assert_eq!(mode(&sandbox, "cache"), 0o755);
    sandbox.ok("chmod 640 external.onnx");
    assert_eq!(make_all(), [[0o640]; 4]);
    sandbox.ok("chmod 600 weights.bin");
    assert_eq!(make_all(), [[0o600]; 4]);

    sandbox.ok("chmod 644 external.onnx weights.bin && mkdir -m 700 closed && cp -p external.onnx weights.bin closed");
    for (model, expected) in [("external.onnx", 0o644), ("closed/external.onnx", 0o600)] {
        sandbox.ok(&format!("umask 022; PATH= precast run {model} -i x.npy"));
        assert_eq!(modes(&sandbox, "cache"), [expected], "{model}");
    }
    sandbox.ok("umask 0; cat add.onnx | precast compile /dev/stdin -o piped.precast");
    assert_eq!(mode(&sandbox, "piped.precast"), 0o600);
}

#[test]
fn a_cache_that_another_user_could_have_written_is_passed_over() {
    let sandbox = sandbox();
    let run = |prefix: &str| format!("{prefix} PRECAST_CACHE=above/cache precast run external.onnx -i x.npy");
    sandbox.ok(&run("umask 022;"));
    for (open, close) in [("777 above", "755 above"), ("1777 above/cache", "755 above/cache")] {
        sandbox.ok(&format!("chmod {open}"));
        sandbox
            .refuses(&run("PATH="), &["the cache is not used", "can be written by every user", "C compiler"]);
        sandbox.ok(&format!("chmod {close}"));
    }
    sandbox.ok(&run("chmod 1777 above; PATH="));
    sandbox.refuses(&run("chmod 666 above/cache/*; PATH="), &["C compiler"]);

    sandbox.ok(&run("rm above/cache/*; chmod 777 above/cache;"));
    assert!(sandbox.list("above/cache").is_empty());
    sandbox.ok(&run("chmod 755 above/cache;"));
    if give_away(&sandbox, "above/cache") {
        sandbox.refuses(&run("PATH="), &["belongs to another user"]);
    }
}

#[test]
fn the_key_is_of_the_bytes_and_the_compiler_that_were_used() {
    let sandbox = sandbox();
    let added = |prefix: &str| {
        sandbox.ok(&format!("{prefix} precast run external.onnx -i x.npy -o y.npz"));
        sandbox.output::<f32>("y.npz", "y")[0] - 1.0
    };
    // This compiler changes the weights in the middle of the compile.
    sandbox.ok("cp weights.bin two.bin");
    sandbox.write("five.bin", 5f32.to_le_bytes().repeat(4));
    let script = |flags: &str| {
        let change = format!("cd {:?} && cp five.bin weights.bin", sandbox.path(""));
        format!("#!/bin/sh\ncase \"$*\" in *' -c '*) ({change});; esac\nexec cc {flags} \"$@\"\n")
    };
    sandbox.write("my-cc", script(""));
    assert_eq!(added("chmod +x my-cc; PRECAST_CC=./my-cc"), 2.0);
    assert_eq!(added("PRECAST_CC=./my-cc"), 5.0);
    assert_eq!(added("cp two.bin weights.bin; PRECAST_CC=./my-cc"), 2.0);
    assert!(sandbox.read("weights.bin") == sandbox.read("two.bin"), "a hit compiles nothing");

    let entries = sandbox.list("cache").len();
    sandbox.write("my-cc", script("-fno-tree-vectorize"));
    assert_eq!(added("PRECAST_CC=./my-cc"), 2.0);
    assert_eq!(sandbox.list("cache").len(), entries + 1);
}

#[test]
fn what_was_loaded_is_unaffected_by_writes_to_its_files() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile model.onnx -o a.precast");
    let (model, image) =
        (Model::load(sandbox.path("a.precast")).unwrap(), Tensor::read(sandbox.path("seven.npy")).unwrap());
    let run = || model.run(&[Input::new("image", &image)]).unwrap();
    let before = run();
    for name in ["a.precast", "seven.npy"] {
        sandbox.write(name, vec![0x3f; sandbox.read(name).len()]);
        assert!(run() == before);
        sandbox.write(name, "");
        assert!(run() == before);
    }
}
