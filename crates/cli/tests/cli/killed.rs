//! A compile that is killed, at any moment and by any signal.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

use crate::sandbox::{Sandbox, eventually};

/// Starts `line`, and signals its whole group, as a terminal would, once `wait` has returned.
fn interrupt(sandbox: &Sandbox, line: &str, signal: i32, wait: impl FnOnce()) {
    let mut command = sandbox.shell(&format!("exec {line}"));
    command.env("TMPDIR", sandbox.path("tmp")).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    // Under `nohup` or in a script's background, the child would inherit that the signal is ignored.
    // SAFETY: `signal` may be called after a fork.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut child = command.spawn().unwrap();
    wait();
    // SAFETY: this call has no conditions. The group is there until its leader has been waited for.
    unsafe { libc::kill(-(child.id() as i32), signal) };
    child.wait().unwrap();
}

#[test]
fn ctrl_c_or_a_kill_while_the_c_compiler_runs_leaves_no_file_behind() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let started = sandbox.path("started");
    let stall = format!("case \"$*\" in *.o) : >{}; sleep 600;; esac", started.display());
    sandbox.write("slow-cc", format!("#!/bin/sh\n{stall}\nexec cc \"$@\"\n"));
    sandbox.ok("chmod +x slow-cc; precast compile chain.onnx -o out");
    let (old, files) = (sandbox.read("out"), sandbox.list(""));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL] {
        interrupt(&sandbox, "precast compile dense.onnx --cc ./slow-cc -o out", signal, || {
            eventually(|| started.exists(), || "the compiler never ran".to_owned());
            assert_eq!(sandbox.list("tmp").len(), 1);
        });
        eventually(|| sandbox.list("tmp").is_empty(), || format!("{:?} is left", sandbox.list("tmp")));
        fs::remove_file(&started).unwrap();
        assert!(sandbox.read("out") == old && sandbox.list("") == files);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_artifact_and_a_usable_cache() {
    const MOMENTS: u32 = 12;
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("tmp")).unwrap();
    sandbox.ok("precast compile chain.onnx -o old");
    let start = Instant::now();
    sandbox.ok("precast compile dense.onnx -o new");
    let (whole, artifacts) = (start.elapsed(), [sandbox.read("old"), sandbox.read("new")]);
    sandbox.save("x.npy", &[("", &precast_tensor::Tensor::from_vec(vec![1, 64], vec![1f32; 64]).unwrap())]);
    let expected = sandbox.ok("precast run --artifact new -i x.npy");
    for moment in 0..=MOMENTS {
        // The files are written near the end, so the moments crowd there.
        let wait = || thread::sleep(whole.mul_f32((moment as f32 / MOMENTS as f32).sqrt()));
        sandbox.write("out", &artifacts[0]);
        fs::remove_dir_all(sandbox.path("cache")).ok();
        interrupt(&sandbox, "precast compile dense.onnx -o out", libc::SIGKILL, wait);
        interrupt(&sandbox, "precast run dense.onnx -i x.npy", libc::SIGKILL, wait);
        assert!(artifacts.contains(&sandbox.read("out")));
        assert_eq!(sandbox.ok("precast run dense.onnx -i x.npy"), expected);
    }
}
