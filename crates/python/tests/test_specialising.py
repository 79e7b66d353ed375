"""Models that need shapes or values fixed run as in ONNX Runtime, with as few compiles as may be."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from models import COMMANDS, written
from processes import SECONDS

import precast
import precast.onnxruntime as ours


def ramp(*shape: int) -> np.ndarray:
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def of_any_rank() -> bytes:
    model = onnx.load_from_string(written("(float x) => (float y) { y = Softmax(x) }"))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


# How PyTorch exports `x.squeeze(0)`.
SQUEEZE_IF_ONE = """(float[m, n] x) => (float y) <int64[1] one = {1}, int64[1] first = {0}> {
    rows = Shape<end = 1>(x)
    is_one = Equal(rows, one)
    z = If(is_one) <
        then_branch = squeezed () => (float[n] a) { a = Squeeze(x, first) },
        else_branch = kept () => (float[m, n] b) { b = Identity(x) }
    >
    y = Neg(z)
}"""

# A model, the inputs of some runs, and how many compiles those take.
CASES: dict[str, tuple[bytes, list[list[Any]], int]] = {
    "an input is the axes": (
        written("(int64[1] axes, float[m, n] x) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }"),
        [[[0], ramp(2, 3)], [[1], ramp(2, 3)], [[0], ramp(1, 5)], [[1], ramp(4, 2)]],
        2,
    ),
    "the rank is open": (of_any_rank(), [[ramp(3)], [ramp(2, 3)], [ramp(4, 5)], [ramp(7)]], 2),
    "a symbolic size is a 1 that broadcasts": (
        (COMMANDS / "add.onnx").read_bytes(),
        [[ramp(3), ramp(3)], [ramp(3), ramp(1)], [ramp(5), ramp(1)], [ramp(1), ramp(2)]],
        1,
    ),
    "sizes of one name differ": (
        written("(float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }"),
        [[ramp(2), ramp(2)], [ramp(2), ramp(3)], [ramp(5), ramp(4)]],
        1,
    ),
    "a squeeze has no axes": (
        written("(float[m, n] x) => (float[?] y) { y = Squeeze(x) }"),
        [[ramp(1, 3)], [ramp(1, 9)], [ramp(2, 3)], [ramp(5, 4)]],
        1,
    ),
    "branches differ in rank": (
        written(SQUEEZE_IF_ONE),
        [[ramp(2, 3)], [ramp(1, 3)], [ramp(7, 5)], [ramp(1, 5)]],
        1,
    ),
    "a computed size is 1": (
        written("""(float[n] x) => (float[?] y) <int64[1] start = {1}, int64[1] end = {99}> {
            rest = Slice(x, start, end)
            y = Squeeze(rest)
        }"""),
        [[ramp(5)], [ramp(2)], [ramp(3)]],
        1,
    ),
    "symbolic sizes grow too complicated": (
        written(
            f"(float[{', '.join('?' * 15)}] x) => (float[?] y) {{ y = Pad(x, pads) }}",
            pads=np.repeat([1, 0], 15),
        ),
        [[ramp(*[1] * 14, 2)], [ramp(*[1] * 14, 3)]],
        1,
    ),
    "a size that a kernel computes is 1": (
        written("(float[4] x) => (int64[?] y) { places = NonZero(x) y = Squeeze(places) }"),
        [[[1, 0, 1, 1]], [[0, 0, 1, 0]], [[1, 1, 0, 0]]],
        1,
    ),
    "a size from an input is a 1 that broadcasts": (
        written("(float[4] x, int64[1] n) => (float[?] y) { ones = ConstantOfShape(n) y = Add(x, ones) }"),
        [[ramp(4), [4]], [ramp(4), [1]]],
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_model_is_compiled_for_what_it_is_given(
    case: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PRECAST_CACHE", str(tmp_path))
    model, runs, compiles = CASES[case]
    onnxruntime.set_default_logger_severity(3)
    theirs = onnxruntime.InferenceSession(model)
    # The second session finds everything in the cache, and so needs no compiler.
    for compiler in ("", "/bin/false"):
        monkeypatch.setenv("PRECAST_CC", compiler)
        session = ours.InferenceSession(model)
        for values in runs:
            inputs = {port.name: value for port, value in zip(session.get_inputs(), values, strict=True)}
            expected = theirs.run(None, inputs)[0]
            np.testing.assert_allclose(session.run(None, inputs)[0], expected, rtol=1e-5, strict=True)
    assert sum(b"ELF" in entry.read_bytes() for entry in tmp_path.iterdir()) == compiles


def test_inputs_that_suit_no_compile_are_refused() -> None:
    with pytest.raises(ours.InvalidArgument, match="join"):
        ours.InferenceSession(COMMANDS / "add.onnx").run(None, {"a": ramp(2), "b": ramp(3)})
    session = ours.InferenceSession(COMMANDS / "reduce.onnx")
    for inputs, words in [
        ({"x": ramp(2, 3)}, "axes"),
        ({"axes": [0], "x": ramp(3, 3)}, "wrong shape"),
        ({"axes": np.zeros(1), "x": ramp(2, 3)}, "wrong type"),
        ({"axes": [5], "x": ramp(2, 3)}, "axis 5"),
    ]:
        with pytest.raises(ours.InvalidArgument, match=words):
            session.run(None, inputs)  # type: ignore[arg-type]


def test_a_loaded_model_needs_no_option_and_an_artifact_does(tmp_path: Path) -> None:
    model = precast.load(of_any_rank())
    assert model.inputs[0].shape == ("...",)
    assert model.run({"x": [[1, 1], [2, 2]]})["y"].tolist() == [[0.5, 0.5]] * 2
    assert model.session().submit({"x": [3, 3]}).result()["y"].tolist() == [0.5, 0.5]
    with pytest.raises(precast.ModelError, match="--shape x"):
        precast.compile(of_any_rank(), tmp_path / "out.precast")


def test_a_session_keeps_what_is_fed_back_from_one_compile_to_the_next() -> None:
    text = """(float[2, 2] x, int64[1] axes, float[2] total, float[1] gain) => (float[2] sums) {
        part = ReduceSum<keepdims = 0>(x, axes)
        scaled = Mul(part, gain)
        sums = Add(total, scaled)
    }"""
    model = precast.load(written(text, gain=np.ones(1, np.float32)))
    assert [port.name for port in model.initialisers] == ["gain"]
    session = model.session()
    session.feed_back({"sums": "total"})
    for inputs, sums in [
        ({"axes": [0], "total": [0, 0]}, [4, 6]),
        ({"axes": [1]}, [7, 13]),
        ({"axes": [1], "gain": [10]}, [37, 83]),
        ({"axes": [1]}, [40, 90]),
        ({"axes": [0]}, [44, 96]),
    ]:
        with pytest.raises(precast.InputError, match="axis 2"):
            session.run({"x": ramp(2, 2), **inputs, "axes": [2]})
        session.run({"x": ramp(2, 2), **inputs})
        assert session.held("sums").tolist() == sums


def test_a_large_model_is_read_again_and_must_not_have_changed(tmp_path: Path) -> None:
    def save(number: float) -> None:
        text = "(int64[1] at, float[1] gain) => (float[1] y) { one = Gather(table, at) y = Mul(one, gain) }"
        model = written(text, gain=np.ones(1, np.float32), table=np.full(2**21, number, np.float32))
        onnx.save(onnx.load_from_string(model), tmp_path / "m.onnx", save_as_external_data=True, location="w")

    save(3)
    early, late = precast.load(tmp_path / "m.onnx"), precast.load(tmp_path / "m.onnx")
    assert early.run({"at": [0], "gain": [2]})["y"].tolist() == [6]
    (tmp_path / "w").unlink()
    save(4)
    assert early.run({"at": [0], "gain": [2]})["y"].tolist() == [6] and late.run({"at": [0]})[
        "y"
    ].tolist() == [3]
    with pytest.raises(precast.FileError, match="changed since it was loaded"):
        late.run({"at": [0], "gain": [2]})


def test_a_long_compile_within_a_run_shows_progress_and_hears_ctrl_c(tmp_path: Path) -> None:
    slow = tmp_path / "cc"
    slow.write_text('#!/bin/sh\ncase "$*" in *" -c "*) exec sleep 30;; esac\nexec cc "$@"\n')
    slow.chmod(0o755)
    script = """import sys, precast
precast.load(sys.argv[1], cc=sys.argv[2]).run({"axes": [0], "x": [[1] * 3] * 2})"""
    command, (screen, terminal) = (
        [sys.executable, "-c", script, str(COMMANDS / "reduce.onnx"), str(slow)],
        pty.openpty(),
    )
    with subprocess.Popen(
        command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, start_new_session=True
    ) as child:
        os.close(terminal)
        try:
            shown = b""
            while b"building kernels" not in shown:
                shown += os.read(screen, 4096)
            child.send_signal(signal.SIGINT)
            assert child.wait(min(SECONDS, 20)) == -signal.SIGINT
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            os.close(screen)
