"""Installs a package outside the checkout, and reads a handwritten digit with it."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from .host import EXE, IS_WINDOWS, ROOT, ZIG, Failure, path_with, run

READ_IN_PYTHON = """
import numpy, precast, precast.onnxruntime as ort
inputs = {"image": numpy.load("seven.npy")}
precast.compile("model.onnx", "model.precast")
model = precast.load("model.precast")
assert model.run(inputs)["digit"] == 7
assert ort.InferenceSession("model.onnx").run(["digit"], inputs) == [7]

# The interpreter must be able to exit under a thread that is still in the extension module.
import threading, time
def keep_running():
    while True:
        model.run(inputs)
threading.Thread(target=keep_running, daemon=True).start()
time.sleep(0.1)
"""


class Trial:
    """A user's folder, with the examples and an empty compile cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.copytree(ROOT / "examples/digits", folder)
        shutil.copytree(ROOT / "examples/c", folder / "c")
        self.environment = {
            "PATH": path_with(ZIG),
            "PRECAST_CACHE": str(folder / "cache"),
            "PYTHONPATH": "",
            "LD_LIBRARY_PATH": "",
        }

    def run(self, *command: str | Path, **environment: str) -> str:
        return run(*command, folder=self.folder, environment=self.environment | environment)

    def expect(self, start: str, *command: str | Path, **environment: str) -> None:
        if not (output := self.run(*command, **environment)).startswith(start):
            raise Failure(f"{command[0]} printed {output!r}, which does not begin with {start!r}")

    def compile(self, precast: Path, **environment: str) -> None:
        self.run(precast, "compile", "model.onnx", "-o", "model.precast", **environment)

    def read_with_command(self, precast: Path, **environment: str) -> None:
        self.compile(precast, **environment)
        self.expect("digit: i64[1]\n  7\n", precast, "run", "model.precast", "-i", "seven.npy", **environment)

    def pip_install(self, requirement: str, **environment: str) -> Path:
        """Gives the folder of programs of a new virtual environment."""
        self.run(sys.executable, "-m", "venv", "venv")
        programs = self.folder / "venv" / ("Scripts" if IS_WINDOWS else "bin")
        options = ["--quiet", "--disable-pip-version-check", "--no-cache-dir", "--no-compile"]
        self.run(programs / "pip", "install", *options, requirement, **environment)
        return programs

    def read_with_python(self, programs: Path, **environment: str) -> None:
        self.run(programs / "python", "-c", READ_IN_PYTHON, **environment)
        self.read_with_command(programs / "precast", **environment)

    def build_with_cmake(self, prefix: Path) -> list[Path]:
        """Gives the example, linked with the shared library and with the static one."""
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY_RELEASE={self.folder}"]
        self.run("cmake", "-S", "c", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", *options)
        self.run("cmake", "--build", "build", "--config", "Release")
        return [self.folder / f"read_digit{kind}{EXE}" for kind in ("", "_static")]

    def build_with_pkg_config(self, prefix: Path) -> Path:
        flags = self.run(
            "pkg-config", "--cflags", "--libs", "precast", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
        )
        program = self.folder / "read_digit_pkg_config"
        self.run("cc", "c/read_digit.c", *shlex.split(flags), f"-Wl,-rpath,{prefix}/lib", "-o", program)
        return program

    def read_with_library(self, prefix: Path, model: str) -> Path:
        """Gives one of the programs that did so."""
        # Windows looks for a DLL on the PATH.
        self.environment["PATH"] = path_with(prefix / "bin", ZIG)
        programs = self.build_with_cmake(prefix) + (
            [] if IS_WINDOWS else [self.build_with_pkg_config(prefix)]
        )
        for program in programs:
            self.expect("it is a 7,", program, model)
        return programs[-1]

    def expect_no_compiler(self, program: Path) -> None:
        done = subprocess.run([program, "model.onnx"], cwd=self.folder, capture_output=True, text=True)
        if "not a precast artifact" not in done.stderr:
            raise Failure(f"a library that should have no compiler did not refuse a model: {done.stderr}")
