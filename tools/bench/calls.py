"""What a call costs in Python, on models whose own work is next to nothing."""

import timeit
from collections.abc import Callable

import numpy as np
import onnx.parser
import onnxruntime

from make_zoo import Feeds, make

from .report import table
from .run import ONNX_RUNTIME, Bench
from .workers import Rounds

ROUNDS, CALLS = 31, 2000


def negations(count: int) -> tuple[bytes, Feeds]:
    inputs, outputs = (", ".join(f"float[1] {side}{n}" for n in range(count)) for side in "xy")
    nodes = " ".join(f"y{n} = Neg(x{n})" for n in range(count))
    text = f'<ir_version: 10, opset_import: ["" : 21]> calls ({inputs}) => ({outputs}) {{ {nodes} }}'
    feeds = {f"x{n}": np.ones(1, np.float32) for n in range(count)}
    return onnx.parser.parse_model(text).SerializeToString(), feeds


def calls(model: bytes, feeds: Feeds) -> dict[str, Callable[[], object]]:
    """Each engine as its users call it, on one thread, so that no pool spins while another is timed."""
    import precast.onnxruntime

    options, stand_in_options = onnxruntime.SessionOptions(), precast.onnxruntime.SessionOptions(1)
    options.intra_op_num_threads = 1
    ours, theirs = precast.load(model, threads=1), onnxruntime.InferenceSession(model, options)
    stand_in = precast.onnxruntime.InferenceSession(model, stand_in_options)
    for found, expected in zip(ours.run(feeds).values(), theirs.run(None, feeds), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    return {
        "`Model.run`": lambda: ours.run(feeds),
        "`precast.onnxruntime`": lambda: stand_in.run(None, feeds),
        ONNX_RUNTIME: lambda: theirs.run(None, feeds),
    }


def python(bench: Bench) -> str:
    """A call from Python"""
    small = make("small")
    models = {
        "one tensor of one element": negations(1),
        "32 such inputs and outputs": negations(32),
        "three small layers": ((small / "model.onnx").read_bytes(), dict(np.load(small / "inputs.npz"))),
    }
    lines = []
    for name, (model, feeds) in models.items():
        engines, count = calls(model, feeds), max(1, int(CALLS * bench.scale))
        turns = [[timeit.timeit(call, number=count) for call in engines.values()] for _ in range(ROUNDS)]
        rounds = Rounds(dict(zip(engines, (np.transpose(turns) * 1e3 / count).tolist(), strict=True)))
        speeds = (f"{rounds.ratio(ONNX_RUNTIME, engine):.2f} ×" for engine in list(engines)[:2])
        lines.append({"model": name, **rounds.cells("µs"), "speeds": ", ".join(speeds)})
    return table(lines)
