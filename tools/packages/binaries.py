"""Compiles the binaries so that they run on old systems, and name no folder of this machine."""

import shlex
from functools import cache
from pathlib import Path

from .host import (
    ARCH,
    CARGO_HOME,
    EXE,
    GLIBC,
    IS_LINUX,
    IS_WINDOWS,
    MACOS,
    MANYLINUX,
    ROOT,
    SYSROOT,
    TARGET,
    TARGET_FOLDER,
    TOOLS,
    ZIG,
    run,
)

# These builds have their own flags and linker, so they would displace those of the usual folder.
BUILD = TARGET_FOLDER / "packages"

# What stands for each folder in the messages of panics. Of two that match a file, the later one counts.
LOCAL_FOLDERS = {ROOT: "precast", BUILD: "target", CARGO_HOME: "cargo", SYSROOT: "rust", ZIG: "zig"}

FRONTS = ["-pprecast-cli", "-pprecast-capi"]
EXTENSION = ["-pprecast-python"]


@cache
def environment() -> dict[str, str]:
    """Every build runs under the same variables, or cargo would compile their crates again."""
    maps = [f"{folder}={name}" for folder, name in LOCAL_FOLDERS.items()]
    variables = {
        "CARGO_BUILD_TARGET": TARGET,
        "CARGO_TARGET_DIR": str(BUILD),
        "CARGO_PROFILE_RELEASE_STRIP": "symbols",
        # This also overrides any RUSTFLAGS that would tie the binaries to this CPU.
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(f"--remap-path-prefix={pair}" for pair in maps),
        "MACOSX_DEPLOYMENT_TARGET": MACOS,
    }
    if not IS_WINDOWS:
        flags = ["-g0", *(f"-ffile-prefix-map={pair}" for pair in maps)]
        variables |= {"CFLAGS": shlex.join(flags), "CC_SHELL_ESCAPED_FLAGS": "1"}
    if IS_LINUX:
        # zig brings an unwinder of its own. Python ends a daemon thread through the system's, and the
        # two cannot work on one stack, so the system's is linked instead.
        unwinder = [run("cc", "-print-file-name=libgcc_s.so.1").strip(), "-Wl,--allow-shlib-undefined"]
        variables[f"CARGO_TARGET_{TARGET.upper().replace('-', '_')}_LINKER"] = zig_cc("link", *unwinder)
        variables[f"CC_{TARGET.replace('-', '_')}"] = zig_cc("cc", "-fno-sanitize=all")
    return variables


def zig_cc(name: str, *flags: str) -> str:
    """A script that compiles or links for the oldest glibc. cargo-zigbuild turns rustc's flags into zig's.

    `maturin --zig` and `cargo zigbuild` each write their own, and cargo shares no crate between two linkers.
    """
    target = f"{ARCH}-linux-gnu.{GLIBC[0]}.{GLIBC[1]}"
    zig = f"CARGO_ZIGBUILD_ZIG_COMMAND={ZIG / 'zig'}"
    command = ["env", zig, str(TOOLS / "cargo-zigbuild"), "zig", "cc", "--", "-target", target]
    script = BUILD / f"zig-{name}-{target}"
    BUILD.mkdir(parents=True, exist_ok=True)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@" {shlex.join(flags)}\n')
    script.chmod(0o755)
    return str(script)


@cache
def fronts() -> Path:
    """The folder of the command and the full C library.

    The extension module is built too, so that the crates get its features and can serve the wheel.
    """
    run("cargo", "build", "--locked", "--release", *FRONTS, *EXTENSION, environment=environment())
    return BUILD / TARGET / "release"


def command() -> Path:
    return fronts() / f"precast{EXE}"


def install_library(prefix: Path, *options: str) -> None:
    run("sh", "crates/capi/install.sh", *options, prefix.as_posix(), environment=environment())


def wheel(folder: Path) -> Path:
    policy = ["--compatibility", MANYLINUX, "--auditwheel=check"] if IS_LINUX else []
    options = ["--locked", "--release", f"--target={TARGET}", f"--out={folder}", *policy]
    run(TOOLS / "maturin", "build", *options, environment=environment())
    (built,) = folder.glob("*.whl")
    return built
