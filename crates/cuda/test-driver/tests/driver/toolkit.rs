//! NVIDIA's compiler and headers, which `cargo xtask gpu-env` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("the test needs `cargo xtask gpu-env`").into()
}

/// Runs a command that must succeed, and gives what it printed.
pub fn run(command: &mut Command, folder: &Path) -> String {
    let output = command.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn ptx(source: &str) -> String {
    let (nvcc, work) = (folder("PRECAST_TEST_CUDA_BIN").join("nvcc"), tempfile::tempdir().unwrap());
    std::fs::write(work.path().join("source.cu"), source).unwrap();
    run(Command::new(nvcc).args(["-O3", "-arch=sm_90", "--ptx", "source.cu"]), work.path());
    std::fs::read_to_string(work.path().join("source.ptx")).unwrap()
}
