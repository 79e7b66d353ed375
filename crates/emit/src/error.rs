//! Why a library could not be built.

use std::io;
use std::path::PathBuf;

use precast_artifact::{Feature, Target};
use precast_os::programs::{INSTALLATION, TEMPORARY_FOLDER_VARIABLE};

/// Why a library could not be built. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The PATH has no C compiler.
    #[error(
        "compiling needs a C compiler, and there is no `gcc`, `cc`, `clang` or `zig` on the PATH\n\
         help: install one ({}, or with the Python package `pip install ziglang`), \
         or name one with --cc or PRECAST_CC; Hexagon targets need clang and lld ({})",
        INSTALLATION.compiler, INSTALLATION.clang_and_lld
    )]
    NoCompiler,
    /// The compiler builds only for macOS or Windows.
    #[error(
        "cannot use {} as the C compiler: kernels are ELF on every system, and {reason}\n\
         help: install one that builds ELF ({}, or with the Python package `pip install ziglang`), \
         or name zig, or a clang that has lld, with --cc or PRECAST_CC",
        program.display(), INSTALLATION.compiler
    )]
    NoElf { program: PathBuf, reason: &'static str },
    /// No compiler at hand builds for Hexagon.
    #[error(
        "{} does not compile for Hexagon, which takes clang {least} or later\n\
         help: install clang and lld ({}); --cc or PRECAST_CC names the one to use",
        program.display(), INSTALLATION.clang_and_lld
    )]
    NoHexagonCompiler { program: PathBuf, least: u32 },
    /// The linker that a flag or a variable asks for cannot be run.
    #[error("there is no linker for Hexagon: {setting}, and {reason}\nhelp: {help}")]
    NoLinker { setting: String, reason: String, help: String },
    /// The linker for Hexagon gave up, or made no library.
    #[error(
        "{linker} could not link the code for Hexagon: {problem}\n\
         help: -v shows how it was run; --linker or HEXAGON_TOOLCHAIN chooses another"
    )]
    LinkFailed { linker: String, problem: String },
    /// No compiler at hand builds for the target's architecture.
    #[error(
        "{} does not compile for {arch}\n\
         help: install {arch}-linux-gnu-gcc (on Debian, `apt install gcc-{}-linux-gnu`), or clang and lld ({}); \
         --cc or PRECAST_CC names the one to use",
        program.display(), arch.replace('_', "-"), INSTALLATION.clang_and_lld
    )]
    NoCrossCompiler { program: PathBuf, arch: &'static str },
    /// The program is missing, too old, or not a C compiler.
    #[error(
        "cannot use {} as the C compiler: {reason}\n\
         help: name gcc 11 or later, clang 12 or later, or zig, with --cc or PRECAST_CC",
        program.display()
    )]
    Unusable { program: PathBuf, reason: String },
    /// The compiler or its assembler does not know one of the target's features.
    #[error(
        "{} or its assembler is too old for {feature}\n\
         help: upgrade it and binutils, name another compiler with --cc or PRECAST_CC, \
         or compile with --target {lesser}",
        program.display()
    )]
    UnknownFeature { program: PathBuf, feature: Feature, lesser: Target },
    /// There is no room for the compiler's files.
    #[error(
        "the disk that holds {} is full\nhelp: free some space, or set {TEMPORARY_FOLDER_VARIABLE} to a folder on another disk",
        folder.display()
    )]
    DiskFull { folder: PathBuf },
    /// The temporary folder cannot be used.
    #[error(
        "cannot keep temporary files in {}: {cause}\nhelp: set {TEMPORARY_FOLDER_VARIABLE} to a folder that can be written",
        folder.display()
    )]
    TemporaryFolder { folder: PathBuf, cause: io::Error },
    /// A compiler that works has found fault with the generated code.
    #[error("precast generated invalid C, which {} rejects:\n{log}", program.display())]
    InvalidCode { program: PathBuf, log: String },
    /// The compiler or the linker does not work, or gave up for a reason of its own.
    #[error(
        "{} could not build the generated code ({status}):\n{log}\n\
         help: check that it can build a small C program, or name another compiler with --cc",
        program.display()
    )]
    Failed { program: PathBuf, status: String, log: String },
}
