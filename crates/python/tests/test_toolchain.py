"""The extra `toolchain` is all the C compiler that a machine needs."""

import sys
from pathlib import Path

import numpy as np
import pytest
from models import COMMANDS
from processes import run

import precast
from make_zoo import MODELS, make

# The command, with no other program to be found and nowhere to keep files.
BARE = ["env", "-i", f"PYTHONPATH={Path(precast.__file__).parents[1]}", sys.executable, "-m", "precast"]


def test_ziglang_builds_for_every_kind_of_cpu(tmp_path: Path) -> None:
    model, artifact, x = COMMANDS / "dense.onnx", tmp_path / "out.precast", np.ones((1, 64), np.float32)
    targets = ["host", "x86-64", "x86-64-v4+vnni+bf16", "aarch64+dotprod"]
    run(*BARE, "compile", model, "-o", artifact, *(f"--target={target}" for target in targets))
    found, expected = (precast.load(file).run({"x": x})["y"] for file in (artifact, model))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.ecosystem
@pytest.mark.parametrize("name", [name for name in MODELS if not name.endswith(("-inexact", "-any-batch"))])
def test_ziglang_builds_the_zoo(name: str, tmp_path: Path) -> None:
    folder, out = make(name), tmp_path / "outputs.npz"
    run(*BARE, "run", folder / "model.onnx", "--inputs", folder / "inputs.npz", "-o", out)
    found = np.load(out)
    if name.endswith("-int8"):
        # No two engines round alike, but two C compilers must.
        for output, x in precast.load(folder / "model.onnx").run(np.load(folder / "inputs.npz")).items():
            np.testing.assert_array_equal(found[output], x)
    else:
        for output, x in np.load(folder / "expected.npz").items():
            assert np.linalg.norm(found[output] - x) <= 1e-4 * np.linalg.norm(x)
