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

Engines = dict[str, Sequence[object]]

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

# How many products `gpu-kernels` has in a run, so that the one wait for the device counts for little.
IN_A_ROW = 32

PYTORCH = [sys.executable, "-m", "bench.pytorch"]


def devices(bench: Bench) -> dict[str, str]:
    """The description of the OpenCL device that was asked for, or of each, by its name."""
    listed = json.loads(subprocess.check_output([bench.programs / "precast", "devices", "--json"]))
    found = (device for device in listed if device["available"] and device["name"].startswith("opencl"))
    descriptions = {device["name"]: device["description"] for device in found}
    if bench.device and bench.device not in descriptions:
        sys.exit(f"{bench.device} is not an OpenCL device of this machine; `precast devices` lists them")
    return {bench.device: descriptions[bench.device]} if bench.device else descriptions


def pytorch_runs_on(description: str) -> bool:
    import torch

    return torch.cuda.is_available() and description.startswith(torch.cuda.get_device_name())


def contest(
    bench: Bench,
    engines: Engines,
    files: Sequence[Path],
    expected: list[np.ndarray],
    unchecked: Sequence[str] = (),
) -> Contest:
    """`files` are the model and its inputs."""
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker([*start, *files, 0, 0])) for name, start in engines.items()
        }
        # A driver may compile a kernel only when it first runs.
        for worker in workers.values():
            worker.time()
        rounds = Rounds.take(workers, bench.scale, at_least=3)
        checked = (name for name in workers if name not in unchecked)
        errors = {name: error(workers[name].outputs(bench.scratch), expected) for name in checked}
    return Contest(rounds, errors)


def speeds(result: Contest) -> dict[str, float]:
    peers = (peer for peer in result.rounds.times if peer != PRECAST)
    return {f"speed against {peer}": result.rounds.ratio(peer, PRECAST) for peer in peers}


def rows(device: str, results: dict[str, Contest], unit: str = "ms", scale: float = 1) -> list[Row]:
    """A line for each result, and one of the geometric means."""
    lines, all_speeds = [], dict[str, list[float]]()
    for name, result in results.items():
        line = {"": name, "device": device}
        line |= {
            f"{engine}, {unit}": figure(result.rounds.median(engine) * scale)
            for engine in result.rounds.times
        }
        for column, speed in speeds(result).items():
            line[column] = f"{speed:.2f} ×"
            all_speeds.setdefault(column, []).append(speed)
        lines.append(line | {"error": f"{np.array(list(result.errors.values())).max():.1e}"})
    means = {column: f"**{statistics.geometric_mean(each):.2f} ×**" for column, each in all_speeds.items()}
    return [*lines, {"": "**geometric mean**", "device": device, **means}] if lines else []


def write_products(
    files: Sequence[Path], count: int, rows: int, depth: int, columns: int
) -> list[np.ndarray]:
    """Writes a model of `count` products of one input, and that input, and gives the results."""
    rng, helper = np.random.default_rng(0), onnx.helper
    x, weights = (
        rng.standard_normal(shape, np.float32) for shape in ((rows, depth), (count, depth, columns))
    )
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", f"w{n}"], [f"y{n}"]) for n in range(count)],
        "products",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (rows, depth))],
        [
            helper.make_tensor_value_info(f"y{n}", onnx.TensorProto.FLOAT, (rows, columns))
            for n in range(count)
        ],
        [onnx.numpy_helper.from_array(matrix, f"w{n}") for n, matrix in enumerate(weights)],
    )
    onnx.save(helper.make_model(graph), files[0])
    np.savez(files[1], x=x)
    return [x.astype(np.float64) @ matrix for matrix in weights]


def products(bench: Bench, engines: Engines, count: int) -> dict[str, Contest]:
    files = bench.scratch / "products.onnx", bench.scratch / "products.npz"
    shapes = [shape for model, shapes in PRODUCTS.items() if bench.wants(model) for shape in shapes]
    return {
        " × ".join(map(str, shape)): contest(bench, engines, files, write_products(files, count, *shape))
        for shape in shapes
    }


def gpu_products(bench: Bench) -> str:
    """A matrix product on each OpenCL device, from host memory to host memory, against CLBlast"""
    lines = []
    for device, description in devices(bench).items():
        engines: Engines = {
            PRECAST: [bench.programs / "bench-worker", f"tiled@{device}"],
            "CLBlast": [sys.executable, "-m", "bench.clblast", f"moving@{description}"],
        }
        lines += rows(device, products(bench, engines, 1))
    return table(lines)


def gpu_kernels(bench: Bench) -> str:
    """Matrix products that stay on each OpenCL device, against CLBlast, and cuBLAS where it runs"""
    lines = []
    for device, description in devices(bench).items():
        engines: Engines = {
            PRECAST: [bench.programs / "bench-worker", f"resident@{device}"],
            "CLBlast": [sys.executable, "-m", "bench.clblast", f"resident@{description}"],
        }
        if pytorch_runs_on(description):
            engines["cuBLAS"] = [*PYTORCH, "resident"]
        lines += rows(device, products(bench, engines, IN_A_ROW), "µs", 1e3 / IN_A_ROW)
    return table(lines)


def gpu_models(bench: Bench) -> str:
    """Whole models on each OpenCL device, against the untiled lowering, and PyTorch where it runs"""
    from .pytorch import ARCHITECTURES

    lines, worker = [], bench.programs / "bench-worker"
    for device, description in devices(bench).items():
        ours: Engines = {PRECAST: [worker, f"tiled@{device}"], "untiled": [worker, f"untiled@{device}"]}
        theirs: Engines = {"PyTorch": [*PYTORCH, "eager"], "CUDA graph": [*PYTORCH, "graph"]}
        compared, results = list(ARCHITECTURES) if pytorch_runs_on(description) else [], {}
        for model in bench.only or compared or MODELS:
            folder, engines = make(model), ours | theirs if model in compared else ours
            files, expected = [folder / "model.onnx", folder / "inputs.npz"], np.load(folder / "expected.npz")
            results[model] = contest(bench, engines, files, list(expected.values()), unchecked=list(theirs))
        lines += rows(device, results)
    return table(lines)
