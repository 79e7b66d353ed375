"""Packages from PyPI give the same results with precast in the place of ONNX Runtime."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from jobs import JOBS
from processes import OFFLINE, run

# These need no large library, so `cargo xtask test` has them too.
LIGHT = ("magika", "onnx_asr", "swift_f0")

# Fails unless precast compiled something, and ONNX Runtime's library was never loaded.
WITH_PRECAST = """
import os, runpy, sys, precast.onnxruntime
precast.onnxruntime.install()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
assert os.listdir(os.environ["PRECAST_CACHE"])
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


def downloads(package: str, folder: Path) -> list[Path]:
    """The model of a package that has its user fetch one."""
    if package not in ("piper", "fastembed"):
        return []
    from huggingface_hub import hf_hub_download

    if package == "piper":
        voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        return [Path(hf_hub_download("rhasspy/piper-voices", file)) for file in (voice, f"{voice}.json")]
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", file), folder)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder)
    return [folder]


def is_numbers(value: Any) -> bool:
    """Whether it is a float, or lists of them that make an array."""
    if not isinstance(value, list):
        return isinstance(value, float)
    return bool(value) and all(map(is_numbers, value)) and len({np.shape(item) for item in value}) == 1


def assert_agree(ours: Any, theirs: Any) -> None:
    if is_numbers(theirs):
        assert np.shape(ours) == np.shape(theirs)
        assert np.linalg.norm(np.subtract(ours, theirs)) <= 1e-3 * np.linalg.norm(theirs) + 1e-6
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_agree(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize(
    "package", [name if name in LIGHT else pytest.param(name, marks=pytest.mark.ecosystem) for name in JOBS]
)
def test_a_package_gives_the_same_results(package: str, tmp_path: Path) -> None:
    jobs, files, results = Path(__file__).with_name("jobs.py"), downloads(package, tmp_path), []
    for engine in (["-c", WITH_PRECAST], []):
        out = tmp_path / "results.json"
        run(*OFFLINE, sys.executable, *engine, jobs, package, out, *files, PRECAST_CACHE=tmp_path / "cache")
        results.append(json.loads(out.read_text()))
    assert_agree(*results)
