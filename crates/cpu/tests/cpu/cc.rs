//! Builds a few lines of C into a kernel library.
//!
//! That is ELF on every system. Where `cc` and `ld` make something else, `PRECAST_TEST_CC` and
//! `PRECAST_TEST_LD` name other commands, such as `clang --target=x86_64-linux` and `ld.lld`.

use std::process::Command;
use std::{env, fs};

/// What lets a kernel run under every operating system.
const CONVENTION: &str = if cfg!(target_arch = "x86_64") { "-mno-red-zone" } else { "-ffixed-x18" };

/// The library for `source`, in which `KERNEL(name)` begins a kernel, `I32(n)` is a binding and
/// `SCALAR(n)` a scalar.
pub fn build(source: &str) -> Vec<u8> {
    build_with(source, &[])
}

pub fn build_with(source: &str, linker_flags: &[&str]) -> Vec<u8> {
    let words = "
#define KERNEL(name) void name(const struct precast_dispatch *d, void *scratch, uint32_t x, uint32_t y, uint32_t z)
#define I32(n) ((int32_t *)d->bindings[n])
#define SCALAR(n) d->scalars[n]
";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernels.c"), [precast_artifact::KERNEL_ABI_HEADER, words, source].concat())
        .unwrap();
    let run = |variable, usual: &str, flags: &str, more: &[&str]| {
        let line = env::var(variable).unwrap_or_else(|_| usual.to_owned());
        let mut words = line.split(' ').chain(flags.split(' '));
        let status = Command::new(words.next().unwrap()).args(words).args(more).current_dir(&folder).status();
        assert!(status.unwrap_or_else(|error| panic!("{line}, or {variable}: {error}")).success());
    };
    run("PRECAST_TEST_CC", "cc", "-O1 -fPIC -ffreestanding -fno-stack-protector -c kernels.c", &[CONVENTION]);
    run("PRECAST_TEST_LD", "ld", "-shared kernels.o -o kernels.so", linker_flags);
    fs::read(folder.path().join("kernels.so")).unwrap()
}
