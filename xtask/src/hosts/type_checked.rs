//! The systems whose programs cannot be run from Linux.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::rust::{PRODUCTS, Rust};
use crate::setup;

#[derive(Clone, Copy)]
pub enum Part {
    /// The C library with no compiler, for the CPU alone. It holds all of `precast-os`.
    Runtime,
    /// That with the GPUs and Hexagon.
    Accelerators,
    /// The command, the whole C library and the extension module.
    Products,
}

pub fn clippy(sh: &Shell, target: &'static str, part: Part) -> Result<()> {
    let rust = Rust::install(sh, target)?;
    // Android's thread-local variables are made in another way, in which clippy misses a `const` that is there.
    let allowed = target.ends_with("android").then_some("--allow=clippy::missing_const_for_thread_local");
    let (clippy, runtime) = (rust.cargo(sh, "clippy")?, ["--package=precast-capi", "--no-default-features"]);
    let clippy = match part {
        Part::Runtime => clippy.args(runtime),
        Part::Accelerators => {
            with_c_compiler(sh, target, clippy)?.args(runtime).arg("--features=accelerators")
        }
        Part::Products => with_c_compiler(sh, target, clippy)?.args(PRODUCTS),
    };
    Ok(clippy.args(["--", "--deny=warnings"]).args(allowed).run()?)
}

/// Links the command against Zig's list of what macOS exports, so that a function
/// which macOS lacks is an error.
pub fn link_for_macos(sh: &Shell, target: &'static str) -> Result<()> {
    let rust = Rust::install(sh, target)?;
    let (sdk, system) = (rust.built()?.with_file_name("sdk"), zig(sh)?.join("lib/libc/darwin/libSystem.tbd"));
    // The list names an architecture that is newer than lld, which is given one that it knows and ignores.
    let system = sh.read_file(system)?.replace("arm64e.x1", "armv7");
    // On macOS the C and maths libraries are other names for the system's, and nothing here calls iconv.
    for name in ["System", "c", "m", "iconv"] {
        sh.write_file(sdk.join(format!("usr/lib/lib{name}.tbd")), &system)?;
    }
    let build = with_c_compiler(sh, target, rust.cargo(sh, "build")?)?;
    let build = build.env("SDKROOT", sdk).env(rust.setting("LINKER"), "rust-lld");
    Ok(build.arg("--package=precast-cli").run()?)
}

/// ring and blake3 have C and assembly, which their build scripts compile even for clippy.
fn with_c_compiler<'a>(sh: &Shell, target: &str, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    let (zig, cc) = (zig(sh)?.display().to_string(), format!("CC_{}", target.replace('-', "_")));
    if target.ends_with("msvc") {
        // Microsoft's headers cannot be installed, so the C is built against MinGW's.
        setup::debian(sh, &[setup::MINGW])?;
        return Ok(cargo.env(cc, setup::MINGW.0).env("TARGET_AR", format!("{zig}/zig lib")));
    }
    setup::debian(sh, &[("clang-22", "clang-22")])?;
    // Zig has Apple's headers. For Android, musl's stand in for Bionic's.
    let folders: &[_] =
        if target.contains("apple") { &["any-darwin-any"] } else { &["aarch64-linux-musl", "generic-musl"] };
    let headers: String =
        folders.iter().map(|name| format!(" -isystem {zig}/lib/libc/include/{name}")).collect();
    Ok(cargo
        .envs([(&*cc, "clang-22"), ("TARGET_AR", &format!("{zig}/zig ar"))])
        .env("TARGET_CFLAGS", format!("-nostdlibinc{headers}"))
        // Without an SDK, the build scripts would ask Xcode for one.
        .env("SDKROOT", format!("{zig}/lib/libc/darwin")))
}

/// The folder of the tests' Zig.
fn zig(sh: &Shell) -> Result<PathBuf> {
    let (python, script) = (setup::TESTS.python(sh)?, "import ziglang; print(ziglang.__path__[0])");
    Ok(cmd!(sh, "{python} -c {script}").quiet().read()?.into())
}
