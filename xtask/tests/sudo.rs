//! When a chore may install Debian packages. Every program that it could call is a script that logs the call.

#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// What `cargo xtask` calls and what it says, for the user `id` with no terminal and nothing installed.
fn calls_and_messages(id: u32, arguments: &[&str]) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let (log, pins) = (folder.path().join("log"), include_str!("../../tools/requirements.txt"));
    let logging = format!("echo \"${{0##*/}} $*\" >> '{}'; exit 1", log.display());
    let pins: String =
        pins.lines().filter(|line| line.contains("==")).map(|pin| format!(" '{pin}'")).collect();
    fs::create_dir_all(folder.path().join("onnx-venv/bin")).unwrap();
    for (name, body) in [
        ("onnx-venv/bin/python", format!("printf '%s\\n'{pins}")),
        ("id", format!("echo {id}")),
        ("apt-get", String::new()),
        ("sudo", logging.clone()),
        ("env", logging),
    ] {
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.args(arguments).env("PATH", folder.path()).env("XDG_CACHE_HOME", folder.path());
    let said = String::from_utf8(xtask.output().unwrap().stderr).unwrap();
    (fs::read_to_string(log).unwrap_or_default(), said)
}

#[test]
fn with_no_terminal_apt_get_runs_only_as_root_or_with_yes() {
    let (calls, said) = calls_and_messages(1000, &["test"]);
    assert_eq!(calls, "");
    assert!(said.contains("sudo apt-get install --no-install-recommends gcc clang"), "{said}");
    for (id, arguments, program) in
        [(1000, &["--yes", "test"][..], "sudo"), (1000, &["test", "--yes"], "sudo"), (0, &["test"], "env")]
    {
        let (calls, said) = calls_and_messages(id, arguments);
        assert!(calls.starts_with(program) && calls.contains("apt-get"), "{arguments:?}: {calls}{said}");
    }
}
