"""Install the last commit in each way that users do, outside the checkout, and read a digit with each.

Each way is a release build, or with `--debug` a quicker one. They share one target folder:
`CARGO_TARGET_DIR`, or a temporary one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
URL = ROOT.resolve().as_uri()
PROFILE = "--profile=dev" if "--debug" in sys.argv else "--profile=release"

READ_IN_PYTHON = """
import numpy, precast, precast.onnxruntime as ort
inputs = {"image": numpy.load("seven.npy")}
precast.compile("model.onnx", "model.precast")
assert precast.load("model.precast").run(inputs)["digit"] == 7
assert ort.InferenceSession("model.onnx").run(["digit"], inputs) == [7]
"""


def run(*command: str | Path, **environment: str) -> str:
    print("$", *command, file=sys.stderr)
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def read_with_command(precast: Path, **environment: str) -> None:
    run(precast, "compile", "model.onnx", "-o", "model.precast", **environment)
    output = run(precast, "run", "model.precast", "-i", "seven.npy", **environment)
    assert output.startswith("digit: i64[1]\n  7\n"), output


def environment_with(name: str, requirement: str) -> Path:
    """The programs of a new virtual environment."""
    run(sys.executable, "-m", "venv", name)
    programs = Path(name, "bin").absolute()
    run(programs / "pip", "install", "--quiet", "--disable-pip-version-check", "--no-cache-dir", requirement)
    return programs


def read_with_package(programs: Path, **environment: str) -> None:
    run(programs / "python", "-c", READ_IN_PYTHON, **environment)
    read_with_command(programs / "precast", **environment)


def clone() -> Path:
    if not Path("clone").exists():
        run("git", "clone", "--quiet", URL, "clone")
    return Path("clone").absolute()


def cargo_git() -> None:
    """`cargo install --git`"""
    run("cargo", "install", "--quiet", "--locked", PROFILE, "--git", URL, "--root", "cargo", "precast-cli")
    read_with_command(Path("cargo/bin/precast"))


def pip_git() -> None:
    """`pip install git+URL`"""
    read_with_package(environment_with("from-git", f"git+{URL}"))


def wheel() -> None:
    """the source distribution, and its wheel with the extra `toolchain` and no other compiler"""
    maturin, out = environment_with("builder", "maturin") / "maturin", Path("dist").absolute()
    # With `--sdist` the wheel is built from the source distribution, as pip would build it.
    subprocess.run([maturin, "build", "--quiet", PROFILE, "--sdist", "--out", out], cwd=clone(), check=True)
    (built,) = out.glob("precast-*-cp310-abi3-*.whl")
    print(f"{built.name}: {built.stat().st_size / 1e6:.1f} MB", file=sys.stderr)
    read_with_package(environment_with("from-wheel", f"{built}[toolchain]"), PATH="", PRECAST_CACHE="bare")


def sdist() -> None:
    """`pip install` of the source distribution"""
    maturin, out = environment_with("builder", "maturin") / "maturin", Path("sources").absolute()
    subprocess.run([maturin, "sdist", "--out", out], cwd=clone(), check=True)
    read_with_package(environment_with("from-sdist", str(next(out.glob("*.tar.gz")))))


def crates() -> None:
    """`cargo package` of every published crate"""
    manifest = f"--manifest-path={clone()}/Cargo.toml"
    packages = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", manifest))["packages"]
    run("cargo", "package", "--quiet", manifest, *(f"-p{p['name']}" for p in packages if p["publish"] != []))


WAYS: dict[str, Callable[[], None]] = {
    way.__name__.replace("_", "-"): way for way in (cargo_git, pip_git, wheel, sdist, crates)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask installs", description=__doc__, allow_abbrev=False)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"some of {', '.join(WAYS)}, or else all")
    parser.add_argument("--debug", action="store_true")
    if set(names := parser.parse_args().ways) - set(WAYS):
        parser.error(f"the ways are {', '.join(WAYS)}")
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(os.environ.get("CARGO_TARGET_DIR", f"{scratch}/target")).absolute()
        os.environ.update(CARGO_TARGET_DIR=str(target), PRECAST_CACHE=f"{scratch}/cache")
        os.environ.update(MATURIN_PEP517_ARGS=PROFILE, PYTHONPATH="")
        os.chdir(scratch)
        for file in ("model.onnx", "seven.npy"):
            shutil.copy(ROOT / "examples/digits" / file, scratch)
        for name in names or WAYS:
            start = time.monotonic()
            WAYS[name]()
            print(f"{WAYS[name].__doc__}: works, in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
