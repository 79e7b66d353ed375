"""The groups that run on OpenCL devices."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx

from make_zoo import make

from .report import Row, figure, table
from .run import PRECAST, Bench, Contest, error
from .workers import Rounds, Worker

# The rows, depth and columns of products that take much of each model's time.
PRODUCTS = {
    "minilm": [(128, 384, 384)],
    "bert-base": [(128, 3072, 768)],
    "vit-base": [(197, 768, 3072)],
    "whisper-tiny-encoder": [(1500, 384, 384)],
    "resnet50": [(3136, 64, 256), (49, 2048, 512)],
    "mobilenetv2": [(3136, 144, 24)],
    "smollm2-decode": [(1, 576, 1536)],
}
MODELS = ["resnet18", "mobilenetv2", "minilm"]


def devices(bench: Bench) -> dict[str, str]:
    """The description of each OpenCL device that is there, by its name."""
    listed = json.loads(subprocess.check_output([bench.programs / "precast", "devices", "--json"]))
    found = (device for device in listed if device["available"] and device["name"].startswith("opencl"))
    return {device["name"]: device["description"] for device in found}


def contest(
    bench: Bench, engines: dict[str, Sequence[object]], model: Path, inputs: Path, expected: list[np.ndarray]
) -> Contest:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker([*start, model, inputs, 0, 0]))
            for name, start in engines.items()
        }
        # A driver may compile a kernel only when it first runs.
        for worker in workers.values():
            worker.time()
        rounds = Rounds.take(workers, bench.scale, at_least=3)
        errors = {name: error(worker.outputs(bench.scratch), expected) for name, worker in workers.items()}
    return Contest(rounds, errors)


def row(name: str, device: str, result: Contest) -> Row:
    times = {f"{engine}, ms": figure(result.rounds.median(engine)) for engine in result.rounds.times}
    worst = np.array(list(result.errors.values())).max()
    return {"": name, "device": device, **times, "speed": f"{result.speed():.2f} ×", "error": f"{worst:.1e}"}


def write_product(folder: Path, rows: int, depth: int, columns: int) -> np.ndarray:
    """Writes a model of one product with its input, and gives the result."""
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
    ports = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (rows, length))]
        for name, length in (("x", depth), ("y", columns))
    )
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    constants = [onnx.numpy_helper.from_array(weights, "w")]
    graph = onnx.helper.make_graph(nodes, "product", next(ports), next(ports), constants)
    onnx.save(onnx.helper.make_model(graph), folder / "product.onnx")
    np.savez(folder / "product.npz", x=x)
    return np.asarray(x.astype(np.float64) @ weights)


def gpu_products(bench: Bench) -> str:
    """Matrix products on each OpenCL device, against CLBlast"""
    lines = []
    shapes = [shape for model, shapes in PRODUCTS.items() if bench.wants(model) for shape in shapes]
    for device, description in devices(bench).items() if shapes else []:
        engines: dict[str, Sequence[object]] = {
            PRECAST: [bench.programs / "bench-worker", f"tiled@{device}"],
            "CLBlast": [sys.executable, "-m", "bench.clblast", description],
        }
        speeds = []
        for shape in shapes:
            expected = write_product(bench.scratch, *shape)
            files = bench.scratch / "product.onnx", bench.scratch / "product.npz"
            result = contest(bench, engines, *files, [expected])
            lines.append(row("×".join(map(str, shape)), device, result))
            speeds.append(result.speed())
        mean = f"**{statistics.geometric_mean(speeds):.2f} ×**"
        lines.append({"": "**geometric mean**", "device": device, "speed": mean})
    return table(lines)


def gpu_models(bench: Bench) -> str:
    """Whole models on each OpenCL device, against the untiled lowering"""
    lines = []
    for device in devices(bench):
        worker = bench.programs / "bench-worker"
        engines: dict[str, Sequence[object]] = {
            PRECAST: [worker, f"tiled@{device}"],
            "untiled": [worker, f"untiled@{device}"],
        }
        for model in bench.only or MODELS:
            folder = make(model)
            expected = list(np.load(folder / "expected.npz").values())
            result = contest(bench, engines, folder / "model.onnx", folder / "inputs.npz", expected)
            lines.append(row(model, device, result))
    return table(lines)
