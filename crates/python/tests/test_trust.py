"""What may run as code, who can read what is written, and files that change while they are in use."""

import mmap
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import COMMANDS, written
from processes import python

import precast
import precast.backend
import precast.onnxruntime as ours
from precast import _native
from precast._compiling import Settings, as_file

ADDENDS = {"a": [1.0], "b": [2.0]}


def modes(*paths: Path) -> set[int]:
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def test_an_artifact_runs_only_by_its_name_or_on_the_word_of_the_caller(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    precast.compile(COMMANDS / "add.onnx", path)
    for source in (path, path.read_bytes()):
        for load in (precast.load, ours.InferenceSession, precast.backend.prepare):
            with pytest.raises(precast.ModelError, match="artifact=True"):
                load(source)
            load(source, artifact=True)
        # What `precast.ray.predict` ships to its workers.
        with pytest.raises(precast.ModelError, match="artifact=True"):
            _native.compile_cached(as_file(source), Settings.of({}))
        assert _native.compile_cached(as_file(source, True), Settings.of({})) == path.read_bytes()
        copy = pickle.loads(pickle.dumps(precast.load(source, artifact=True)))
        assert [y.tolist() for y in copy.run(ADDENDS).values()] == [[3]]

    with path.open("rb") as file:
        shared = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    assert [y.tolist() for y in precast.load(shared, artifact=True).run(ADDENDS).values()] == [[3]]

    named = path.rename(tmp_path / "model.precast")
    named.chmod(0o666)
    with pytest.raises(precast.ArtifactError, match="every user"):
        _native.compile_cached(as_file(named), Settings.of({}))


def test_what_is_made_of_bytes_or_of_a_private_file_is_private(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PRECAST_CACHE", str(tmp_path / "cache"))
    path, options = tmp_path / "model.onnx", ours.SessionOptions()
    path.write_bytes((COMMANDS / "add.onnx").read_bytes())
    path.chmod(0o600)
    options.optimized_model_filepath = os.fspath(tmp_path / "copy.onnx")
    precast.compile(path.read_bytes(), tmp_path / "model.precast")
    precast.load(path.read_bytes())
    ours.InferenceSession(path, options)
    assert modes(tmp_path / "model.precast", tmp_path / "copy.onnx", *tmp_path.glob("cache/*")) == {0o600}


def test_a_session_compiles_later_from_the_files_as_they_were(tmp_path: Path) -> None:
    text = """(int64[1] axes, float[2, 3] x) => (float[?, ?] y) {
        sums = ReduceSum<keepdims = 0>(x, axes)
        y = Mul(sums, w)
    }"""
    model = onnx.load_from_string(written(text, w=np.full((1, 1), 2, np.float32)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    session, prepared = (
        ours.InferenceSession(tmp_path / "m.onnx"),
        precast.backend.prepare(tmp_path / "m.onnx"),
    )
    (tmp_path / "m.onnx").write_bytes(b"")
    (tmp_path / "m.data").write_bytes(np.float32(7).tobytes())
    x = np.ones((2, 3), np.float32)
    assert session.run(None, {"axes": [1], "x": x})[0].tolist() == [[6, 6]]
    assert prepared.run({"axes": [0], "x": x})[0].tolist() == [[4, 4, 4]]


def test_a_server_does_not_fork_in_a_process_that_has_other_work() -> None:
    script = """
import sys, precast, precast.__main__
precast.load(sys.argv[1])
sys.argv[1:] = ["serve", "--keys", "absent"]
try:
    precast.__main__.main()
except precast.InputError as error:
    print(error)
"""
    assert "a process of its own" in python(script, COMMANDS / "add.onnx")
