"""Compiling, loading and running, and the exceptions of each."""

import gc
import pickle
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from models import COMMANDS, DIGITS, IMAGES, ROOT, written
from processes import run

import precast


def test_an_artifact_reads_digits_as_onnx_runtime_does(tmp_path: Path) -> None:
    precast.compile(DIGITS, tmp_path / "digits.precast", targets=["host"], dims={"batch": 10})
    expected = np.load(DIGITS.with_name("zero-to-nine-expected.npz"))
    contents = (tmp_path / "digits.precast").read_bytes()
    for source in (tmp_path / "digits.precast", contents, bytearray(contents)):
        model = precast.load(source, artifact=not isinstance(source, Path), device="cpu", threads=2)
        outputs = model.run(MappingProxyType({"image": IMAGES}))
        assert list(outputs) == ["digit", "probabilities"]
        assert outputs["digit"].tolist() == list(range(10))
        np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-5)
    assert model.inputs == (precast.Port("image", np.dtype("float32"), (10, 1, 8, 8)),)
    assert "handwritten" in model.metadata["description"]
    assert model.variant == precast.devices()[0].target


def test_options_fix_shapes_and_values() -> None:
    model = precast.load(COMMANDS / "reduce.onnx", constants={"axes": [1]}, targets="portable")
    assert model.run({"x": [[1, 2, 3], [4, 5, 6]]})["y"].tolist() == [6, 15]
    model = precast.load(COMMANDS / "add.onnx", shapes={"b": (1,)})
    assert model.run({"a": [1, 2], "b": [10]})["sum"].tolist() == [11, 12]


def test_a_session_keeps_a_tflite_models_state_and_a_model_does_not() -> None:
    model = precast.load(ROOT / "crates/tflite/tests/models/counter.tflite")
    ones = {port.name: np.ones(list(map(int, port.shape)), port.dtype) for port in model.inputs}
    session, name = model.session(), model.outputs[0].name
    first, second = (session.run(ones)[name].tolist() for _ in range(2))
    session.reset()
    assert second != first == session.run(ones)[name].tolist()
    assert [model.run(ones)[name].tolist() for _ in range(2)] == [first, first]


def test_a_session_grows_a_cache() -> None:
    session = precast.load(COMMANDS / "cache.onnx").session()
    session.feed_back({"present": "past"}, capacity=4)
    assert session.run({"past": [[]], "new": [[1, 2]]}) == {"total": 3}
    assert session.run({"new": [[4]]}) == {"total": 7}
    with pytest.raises(precast.InputError, match="capacity"):
        session.run({"new": [[1, 1]]})
    assert session.held("present").tolist() == [[1, 2, 4]]
    session.reset()
    with pytest.raises(precast.InputError, match="past"):
        session.run({"new": [[4]]})


def test_a_session_writes_into_the_callers_arrays() -> None:
    session, x = precast.load(COMMANDS / "add.onnx").session(), np.arange(3, dtype=np.float32)
    inputs, room = {"a": x, "b": x}, np.full(5, -1, np.float32)
    result = session.run_into(inputs, {"sum": room})["sum"]
    assert room.tolist() == [0, 2, 4, -1, -1] and result.shape == (3,) and np.shares_memory(result, room)
    refused: list[tuple[dict[str, object], str]] = [
        ({"sum": room[:2]}, "needs 12 bytes"),
        ({"sum": room[::2]}, "contiguous"),
        ({"sum": np.zeros(3)}, "wrong type"),
        ({"sum": np.frombuffer(bytes(12), np.float32)}, "read-only"),
        ({"sum": [0.0] * 3}, "not list"),
        ({"sum": x}, "shares memory"),
        ({"product": room}, "no output"),
    ]
    for rooms, words in refused:
        with pytest.raises(precast.InputError, match=words):
            session.run_into(inputs, rooms)


def test_outputs_are_the_callers_to_keep_and_to_change() -> None:
    model = precast.load(written("(float[2] x) => (float[2] x, float[2] w) {}", w=np.ones(2, np.float32)))
    x = np.zeros(2, np.float32)
    kept = [model.run({"x": x + n}) for n in range(8)]
    for output in model.run({"x": x}).values():
        output += 5
    assert x.tolist() == [0, 0] and model.run({"x": x})["w"].tolist() == [1, 1]
    del model
    gc.collect()
    assert [outputs["x"][0] for outputs in kept] == list(range(8))


def test_runs_leak_no_references() -> None:
    model = precast.load(DIGITS)
    watched = [IMAGES, model.outputs[1].dtype, model.outputs[1].name]
    counts = []
    for _ in range(2):
        for _ in range(50):
            model.run({"image": IMAGES})
        counts.append([sys.getrefcount(thing) for thing in watched])
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("source", "options", "kind", "words"),
    [
        ("absent.onnx", {}, FileNotFoundError, "absent.onnx"),
        (ROOT, {}, precast.FileError, "cannot read"),
        (b"", {}, precast.ModelError, "empty"),
        (DIGITS.read_bytes()[:999], {}, precast.ModelError, "cut off"),
        (COMMANDS / "unsupported.onnx", {}, precast.ModelError, "com.acme.Warp"),
        (DIGITS, {"signature": "serve"}, precast.InputError, "TFLite"),
        (DIGITS, {"cc": "/bin/false"}, precast.ToolchainError, "/bin/false"),
        (DIGITS, {"device": "abacus"}, precast.DeviceError, "abacus"),
        (DIGITS, {"targets": "z80"}, precast.InputError, "z80"),
        (DIGITS, {"dims": {"batch": -1}}, precast.InputError, "batch"),
        (DIGITS, {"shapes": {"image": [2**63]}}, precast.InputError, "image"),
        (DIGITS, {"threads": 1.5}, precast.InputError, "threads"),
        (DIGITS, {"precision": "f8"}, precast.InputError, "f8"),
        (DIGITS, {"tune": -1}, precast.InputError, "seconds"),
        (DIGITS, {"constants": {"image": "seven"}}, precast.InputError, "image"),
        (
            ROOT / "crates/cli/tests/release-0.1.0/small/model.precast",
            {"direct": True},
            ValueError,
            "already",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_loading_fails_with_a_typed_error(
    source: Any, options: Any, kind: type[Exception], words: str
) -> None:
    with pytest.raises(kind, match=words) as raised:
        precast.load(source, **options)
    assert isinstance(raised.value, precast.Error)
    # That is how it leaves a worker process.
    assert repr(pickle.loads(pickle.dumps(raised.value))) == repr(raised.value)


def test_a_failure_leaves_the_old_artifact_and_damage_is_found(tmp_path: Path) -> None:
    path = tmp_path / "model.precast"
    precast.compile((COMMANDS / "add.onnx").read_bytes(), path)
    old = path.read_bytes()
    with pytest.raises(precast.ModelError):
        precast.compile(COMMANDS / "unsupported.onnx", path)
    with pytest.raises(TypeError, match="'target'"):
        precast.compile(DIGITS, path, target="host")  # type: ignore[call-arg]
    assert path.read_bytes() == old
    with pytest.raises(precast.ArtifactError):
        precast.load(old[:-1], artifact=True)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, '"ids" .* is missing'),
        ({"id": [0]}, 'no input "id"; its inputs are: "ids"'),
        ([[0]], "by name"),
        ({0: [0]}, "by name"),
        ({"ids": np.zeros(1, np.int64)}, "it is int64, and the model takes int32"),
        ({"ids": [[0]]}, "wrong rank"),
        ({"ids": [0.5]}, "int32 cannot"),
        ({"ids": [2**32]}, "int32 cannot"),
        ({"ids": [[0], [0, 1]]}, "cannot be read"),
        ({"ids": ["zero"]}, "not a tensor"),
        ({"ids": None}, "not a tensor"),
        ({"ids": [3]}, 'out of range .* "look_up"'),
    ],
)
def test_a_bad_input_is_named_and_does_no_harm(inputs: Any, words: str) -> None:
    model = precast.load(COMMANDS / "lookup.onnx")
    with pytest.raises(precast.InputError, match=words):
        model.run(inputs)
    assert model.run({"ids": [2]})["found"] == [30]


def test_the_package_holds_the_command() -> None:
    command = [sys.executable, "-m", "precast"]
    assert "digit: i64[1]\n  7" in run(*command, "run", DIGITS, "-i", DIGITS.with_name("seven.npy"))
    assert run(*command, "--version") == f"precast {precast.__version__}\n"
    assert run(*command, "inspect", "absent.onnx", status=1).startswith("error: cannot read")
    assert "Usage: precast compile" in run(*command, "compile", status=2)


def test_a_signature_is_chosen_and_its_names_are_accepted(tmp_path: Path) -> None:
    precast.compile(
        ROOT / "crates/tflite/tests/models/signatures.tflite", tmp_path / "a.precast", signature="square"
    )
    model = precast.load(tmp_path / "a.precast")
    (x,), (y,) = model.inputs, model.outputs
    assert x.alias and y.alias and (x.name, y.name) == ("x", "squared")
    outputs = model.run({x.alias: [2, 3]})
    assert list(outputs) == ["squared"] and outputs[y.alias].tolist() == [4, 9]
    session = model.session()
    assert session.run_into({"x": [2, 3]}, {y.alias: np.empty(2, np.float32)})[y.alias].tolist() == [4, 9]
    session.feed_back({y.alias: x.alias})
    assert session.run({"x": [2, 3]}) == session.run({}) == {}
    assert session.held("squared").tolist() == [16, 81]


def test_a_message_about_many_inputs_is_short_and_begins_with_its_cause(tmp_path: Path) -> None:
    names = [f"past_key_values_{n}_decoder_key" for n in range(60)]
    inputs = ", ".join(f"float[batch, 6, past, 64] {name}" for name in names)
    (tmp_path / "m.onnx").write_bytes(written(f"({inputs}) => (float[?] y) {{ y = Neg({names[0]}) }}"))
    with pytest.raises(precast.InputError, match="^60 inputs are missing") as error:
        precast.load(tmp_path / "m.onnx").run({})
    command = [sys.executable, "-m", "precast", "run", str(tmp_path / "m.onnx")]
    shown = subprocess.run(command, capture_output=True, text=True).stderr
    assert shown.startswith("error: 60 inputs are missing")
    assert len(shown) < 700 and len(str(error.value)) < 500
