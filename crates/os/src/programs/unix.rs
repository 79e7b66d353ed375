//! Linux, Android and macOS.

use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A program that has outlived this process may add a file while the folder is being emptied, and so the second attempt.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;

pub fn spellings(program: &Path) -> Vec<PathBuf> {
    vec![program.to_owned()]
}

pub fn permits_running(file: &Metadata) -> bool {
    file.permissions().mode() & 0o111 != 0
}

pub fn command(program: &Path) -> Command {
    Command::new(program)
}

pub fn janitor(folder: &Path) -> Command {
    let mut shell = Command::new("/bin/sh");
    // In a group of its own, it is spared what is sent to this one's.
    shell.args(["-c", JANITOR]).arg(folder).env("PATH", "/usr/bin:/bin").process_group(0);
    shell
}
