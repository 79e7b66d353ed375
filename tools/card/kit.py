"""A folder with all that a run needs but Python's packages, so that it can go to a machine with no Rust."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import folder
from command import execute

from . import weightless

# The test programs that each suite runs.
TESTS = {
    "conformance": ["gpu"],
    "emitters": ["emit"],
    "schedules": ["compiler"],
    "onnx": ["onnx_cases"],
    "tflite": ["tflite"],
}
PROGRAMS = ["precast", "bench-worker"]
# All but the first are for the Python package's tests.
SOURCES = ["tools", "crates/python", "crates/cli/tests/models", "examples/digits"]

RUN = """#!/bin/sh
# Takes the arguments of `cargo xtask card`.
kit=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$kit/tools" ZOO="$kit/zoo" ORT_DISABLE_TELEMETRY=1
exec "${PYTHON:-python3}" -m card --kit "$kit" "$@"
"""


def cargo_build(*arguments: str) -> dict[str, Path]:
    """The files that it made, by the names of their targets."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *arguments]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    built = [line for line in map(json.loads, said.splitlines()) if line["reason"] == "compiler-artifact"]
    wanted = (line for line in built if line["executable"] or "cdylib" in line["target"]["kind"])
    return {line["target"]["name"]: Path(line["executable"] or line["filenames"][0]) for line in wanted}


@dataclass
class Kit:
    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def add_program(self, source: Path, name: str) -> None:
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        execute("strip", "-o", self / name, source)

    def add_sources(self, name: str) -> None:
        shutil.copytree(name, self / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))

    def build(self, profile: str, suites: Sequence[str]) -> None:
        """The current folder is the repository's root."""
        shutil.rmtree(self.folder, ignore_errors=True)
        built = cargo_build(f"--profile={profile}", "--package=precast-cli", "--package=bench-worker")
        for name in PROGRAMS:
            self.add_program(built[name], name)
        if tests := [name for suite in suites for name in TESTS.get(suite, [])]:
            built = cargo_build("--workspace", *(f"--test={name}" for name in tests))
            for name in tests:
                self.add_program(built[name], f"tests/{name}")
        for name in SOURCES:
            self.add_sources(name)
        shutil.copy("pyproject.toml", self.folder)
        if "python" in suites:
            module = cargo_build("--package=precast-python")["_native"]
            self.add_program(module, "crates/python/python/precast/_native.abi3.so")
        if "onnx" in suites:
            (self / "onnx-cases").symlink_to(os.environ["PRECAST_TEST_CASES"])
        if "tflite" in suites:
            (self / "tflite-cases").mkdir()
            execute(os.environ["PRECAST_TEST_PYTHON"], "-m", "tflite_cases", self / "tflite-cases")
        (self / "commit").write_text(execute("git", "describe", "--always", "--dirty").stdout.strip())

    def pack(self, archive: Path, models: Sequence[str]) -> None:
        for model in models:
            # It is kept in the zoo, since reading every weight takes a while.
            stripped = folder(model) / "weightless"
            if not (stripped / weightless.INPUTS).exists():
                weightless.strip(folder(model), stripped)
            shutil.copytree(stripped, self / "weightless" / model)
        (self / "run").write_text(RUN)
        (self / "run").chmod(0o755)
        # The programs have much of their code in common, which a long window finds.
        options = [
            "--dereference",
            "--sort=name",
            "--use-compress-program=zstd -6 --long",
            "--exclude=__pycache__",
        ]
        execute("tar", "-cf", archive, *options, "-C", self.folder.parent, self.folder.name)
        print(
            f"{archive} has {archive.stat().st_size / 1e6:.0f} MB. Unpack it, and run {self.folder.name}/run."
        )

    def has_seeded_weights(self) -> bool:
        return (self / "weightless").exists()

    def model(self, name: str) -> Path:
        """The model's folder in the zoo, which is made unless it is there."""
        if self.has_seeded_weights():
            execute(sys.executable, "-m", "card.weightless", self / "weightless" / name)
        return folder(name)
