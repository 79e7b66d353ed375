"""Custom operators whose meanings are given as ONNX functions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from models import COMMANDS

import precast
import precast.onnxruntime as ours
from precast import _native

MODEL, FUNCTIONS = COMMANDS / "unsupported.onnx", COMMANDS / "functions.onnx"
FEED = {"x": np.array([1, 3], np.float32)}


def test_functions_are_given_by_paths_and_as_bytes() -> None:
    assert precast.load(MODEL, functions=FUNCTIONS).run(FEED)["y"].tolist() == [-4, -12]
    square = (COMMANDS / "square.function").read_bytes()
    assert precast.load(MODEL, functions=[str(FUNCTIONS), square]).run(FEED)["y"].tolist() == [-1, -81]
    with pytest.raises(precast.InputError, match="cannot take ONNX functions"):
        precast.load(MODEL, functions=square[:-3])


def test_the_stand_in_takes_them_in_place_of_a_library(tmp_path: Path) -> None:
    shutil.copy(FUNCTIONS, tmp_path / "libacme.so.onnx")
    for path in (FUNCTIONS, tmp_path / "libacme.so"):
        options = ours.SessionOptions()
        options.register_custom_ops_library(_native.__file__)
        options.register_custom_ops_library(str(path))
        assert ours.InferenceSession(MODEL, options).run(None, FEED)[0].tolist() == [-4, -12]
