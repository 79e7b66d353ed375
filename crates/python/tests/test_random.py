"""Random operators, and the seeds of the package and of the stand-in."""

import multiprocessing
import pickle

import numpy as np
import pytest
from models import COMMANDS, written
from processes import SECONDS

import precast
from precast import onnxruntime
from precast.onnxruntime import _seeds

NOISE = COMMANDS / "noise.onnx"
INPUTS = {"x": np.zeros(3, np.float32)}


def runs(model: precast.Model | precast.Session) -> list[tuple[float, ...]]:
    return [tuple(model.run(INPUTS)["y"]) for _ in range(3)]


def test_a_seed_repeats_a_sequence_of_runs() -> None:
    model = precast.load(NOISE, seed=0)
    sequence = runs(model)
    assert len({*sequence, *runs(model), *runs(precast.load(NOISE)), *runs(precast.load(NOISE))}) == 12
    assert runs(pickle.loads(pickle.dumps(model))) == sequence
    model.set_seed(0)
    assert runs(model.session()) == sequence
    for seed in (-1, 2**64, 0.5):
        with pytest.raises(precast.InputError, match="seed"):
            model.set_seed(seed)  # type: ignore[arg-type]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_draw_other_numbers() -> None:
    model, context = precast.load(NOISE), multiprocessing.get_context("fork")
    before, queue = runs(model), context.Queue()
    children = [context.Process(target=lambda: queue.put(runs(model)), daemon=True) for _ in range(2)]
    for child in children:
        child.start()
    assert len({*before, *queue.get(timeout=SECONDS), *queue.get(timeout=SECONDS), *runs(model)}) == 12


def test_the_stand_in_keeps_one_sequence_through_all_its_compiles(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_seeds, "_seed", None)
    # Each value of `axes` is compiled for.
    file = written("""(float[2, 2] x, int64[1] axes) => (float[?] sums, float[3] y) {
        sums = ReduceSum<keepdims = 0>(x, axes)
        y = RandomUniform<shape = [3]>()
    }""")

    def sequence(session: onnxruntime.InferenceSession) -> list[tuple[float, ...]]:
        x = np.zeros((2, 2), np.float32)
        return [tuple(session.run(["y"], {"x": x, "axes": np.array([axis])})[0]) for axis in (0, 1, 0)]

    earlier = onnxruntime.InferenceSession(file)
    unseeded = sequence(earlier)
    onnxruntime.set_seed(-5)
    seeded = sequence(onnxruntime.InferenceSession(file))
    assert len({*unseeded, *seeded}) == 6 and sequence(earlier) == seeded
