//! Builds a few lines of C into a kernel library.

use std::fs;
use std::process::Command;

/// The library for `source`, in which `KERNEL(name)` begins a kernel, `I32(n)` is a binding and
/// `SCALAR(n)` a scalar.
pub fn build(source: &str) -> Vec<u8> {
    build_with(source, &[])
}

pub fn build_with(source: &str, more_flags: &[&str]) -> Vec<u8> {
    let words = "
#define KERNEL(name) void name(const struct precast_dispatch *d, void *scratch, uint32_t x, uint32_t y, uint32_t z)
#define I32(n) ((int32_t *)d->bindings[n])
#define SCALAR(n) d->scalars[n]
";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernels.c"), [precast_artifact::KERNEL_ABI_HEADER, words, source].concat())
        .unwrap();
    let flags = ["-O1", "-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-fno-stack-protector"];
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(flags).args(more_flags).args(["kernels.c", "-o", "kernels.so"]);
    assert!(cc.status().expect("the tests need a C compiler called `cc`").success());
    fs::read(folder.path().join("kernels.so")).unwrap()
}
