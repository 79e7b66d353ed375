"""The groups that run on OpenCL devices."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from seeded_models import Network

from .report import Row, mean_factor, table
from .run import PRECAST, Bench, Contest
from .workers import Command
from .workloads import expected, folder

Engines = dict[str, Command]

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


def devices(bench: Bench) -> dict[str, str]:
    """The description of the OpenCL device that was asked for, or of each, by its name."""
    listed = bench.precast.json("devices")
    found = (device for device in listed if device["available"] and device["name"].startswith("opencl"))
    descriptions = {device["name"]: device["description"] for device in found}
    if bench.device and bench.device not in descriptions:
        sys.exit(f"{bench.device} is not an OpenCL device of this machine; `precast devices` lists them")
    return {bench.device: descriptions[bench.device]} if bench.device else descriptions


def contest(bench: Bench, engines: Engines, files: Sequence[Path], right: list[np.ndarray]) -> Contest:
    """`files` are the model and its inputs."""
    return bench.race({name: [*start, *files, 0, 0] for name, start in engines.items()}, 1, right, at_least=3)


def rows(device: str, results: dict[str, Contest], unit: str = "ms", runs: int = 1) -> list[Row]:
    """A line for each result, and one of the geometric means."""
    lines, speeds = [], dict[str, list[float]]()
    for name, result in results.items():
        line = {"": name, "device": device, **result.rounds.cells(unit, runs)}
        for peer in list(result.rounds.times)[1:]:
            column, speed = f"speed against {peer}", result.rounds.ratio(peer, PRECAST)
            line[column] = f"{speed:.2f} ×"
            speeds.setdefault(column, []).append(speed)
        lines.append(line | {"error": f"{np.array(list(result.errors.values())).max():.1e}"})
    means = {column: mean_factor(each) for column, each in speeds.items()}
    return [*lines, {"": "**geometric mean**", "device": device, **means}] if lines else []


def write_products(
    files: Sequence[Path], count: int, rows: int, depth: int, columns: int
) -> list[np.ndarray]:
    """Writes a model of `count` products of one input, and that input, and gives the results."""
    net = Network()
    x, weights = (
        net.random.standard_normal(shape, np.float32) for shape in ((rows, depth), (count, depth, columns))
    )
    onnx.save(net.model({"x": x.shape}, [net.op("MatMul", "x", net.constant(w)) for w in weights]), files[0])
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
    """Matrix products that stay on each OpenCL device, against CLBlast"""
    lines = []
    for device, description in devices(bench).items():
        engines: Engines = {
            PRECAST: [bench.programs / "bench-worker", f"resident@{device}"],
            "CLBlast": [sys.executable, "-m", "bench.clblast", f"resident@{description}"],
        }
        lines += rows(device, products(bench, engines, IN_A_ROW), "µs", IN_A_ROW)
    return table(lines)


def gpu_models(bench: Bench) -> str:
    """Whole models on each OpenCL device, against the untiled lowering"""
    lines, worker = [], bench.programs / "bench-worker"
    for device in devices(bench):
        engines: Engines = {PRECAST: [worker, f"tiled@{device}"], "untiled": [worker, f"untiled@{device}"]}
        results = {}
        for model in bench.only or MODELS:
            files = [folder(model) / "model.onnx", folder(model) / "inputs.npz"]
            results[model] = contest(bench, engines, files, expected(model))
        lines += rows(device, results)
    return table(lines)
