"""The checkout, the system that the packages are for, and running its programs."""

import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"
EXE = ".exe" if IS_WINDOWS else ""

# The oldest systems that the packages run on. NumPy's wheels need the same glibc.
GLIBC = (2, 28)
MACOS = "11.0"

# Where `requirements-dist.txt` has put its programs, and the folder that has `zig`.
TOOLS = Path(sysconfig.get_path("scripts"))
ZIG = Path(str(files("ziglang")))


class Failure(Exception):
    """A package is not fit to ship."""


def run(*command: str | Path, folder: Path = ROOT, environment: Mapping[str, str] | None = None) -> str:
    """Gives a program's standard output. Its standard error is shown as it comes."""
    variables = os.environ | dict(environment or {})
    done = subprocess.run(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise Failure(f"`{' '.join(map(str, command))}` ended with status {done.returncode}\n{done.stdout}")
    return done.stdout


def path_with(*folders: Path) -> str:
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


TARGET = run("rustc", "-vV").partition("host: ")[2].split()[0]
SYSROOT = Path(run("rustc", "--print=sysroot").strip())
CARGO_HOME = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))

_METADATA = json.loads(
    run("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={TARGET}")
)
TARGET_FOLDER = Path(_METADATA["target_directory"])

# What cargo knows of each crate, by its name and version.
CRATES: dict[tuple[str, str], Any] = {(c["name"], c["version"]): c for c in _METADATA["packages"]}
VERSION = next(version for name, version in CRATES if name == "precast")

MANYLINUX = f"manylinux_{GLIBC[0]}_{GLIBC[1]}"
ARCH = TARGET.partition("-")[0]
