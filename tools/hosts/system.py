"""The emulated system, as `cargo xtask hosts` describes it in the environment."""

import os
from pathlib import Path

from command import Precast, execute

ROOT = Path(__file__).parents[2]
RUNNER, GCC = os.environ["PRECAST_TEST_RUNNER"], os.environ["PRECAST_TEST_THEIR_GCC"]
BUILT = Path(os.environ["PRECAST_TEST_THEIR_BUILD"])
IS_WINDOWS = RUNNER == "wine"
EXE = ".exe" if IS_WINDOWS else ""

# The command for this machine, and the one for that system.
ours = Precast([Path(os.environ["PRECAST_TEST_OUR_BUILD"], "precast")])
theirs = Precast([RUNNER, BUILT / f"precast{EXE}"])

# The least that its CPUs have, and a target with vector instructions beyond that.
BASELINE, WIDER = ("x86-64", "x86-64-v3") if IS_WINDOWS else ("aarch64", "aarch64+dotprod+i8mm")


def their_path(path: Path) -> str:
    return f"Z:{path}" if IS_WINDOWS else str(path)


def build_c(source: Path, folder: Path) -> Path:
    """A program in `folder` that uses the shared C library."""
    program, header = folder / (source.stem + EXE), ROOT / "crates/capi/include"
    if IS_WINDOWS:
        (folder / "precast_capi.dll").symlink_to(BUILT / "precast_capi.dll")
    else:
        (folder / "libprecast.so.1").symlink_to(BUILT / "libprecast_capi.so")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{header}", f"-L{BUILT}", f"-Wl,-rpath,{folder}"]
    execute(GCC, source, *flags, "-lprecast_capi", "-o", program)
    return program
