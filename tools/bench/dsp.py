"""Count the packets that whole models take on the emulated Hexagon DSP."""

import math
import re
from pathlib import Path

import numpy as np

from .layers import differences
from .report import Row, figure, table
from .run import Bench, error
from .workloads import TFLITE_MODELS, WITHOUT_TFLITE_MODELS, expected, folder

TARGET = "hexagon-v68"
DEVICE = ("--device", "hexagon-sim")
ZOO = ["resnet50-int8", "mobilenetv2-int8"]
TINY_MODELS = ["pretrainedResnet_quant", "kws_ref_model", "vww_96_int8", "ad01_int8", "pretrainedResnet"]

NODE = re.compile(r"^(%\d+): \w+\[([\d, ]*)\] = (\w+)[^%#\n]*([^#\n]*)", re.MULTILINE)


def multiply_accumulates(graph: str) -> int:
    """Those of the convolutions and matrix products in the text of an imported graph."""
    shapes: dict[str, list[int]] = {}
    total = 0
    for value, shape, op, operands in NODE.findall(graph):
        shapes[value] = [int(size) for size in re.findall(r"\d+", shape)]
        if op in ("conv", "matmul"):
            weights = shapes[re.findall(r"%\d+", operands)[1]]
            total += math.prod(shapes[value]) * math.prod(weights[1:-1] if op == "conv" else weights[-2:-1])
    return total


def measure(bench: Bench, name: str, model: Path, *inputs: str | Path) -> Row:
    artifact, emitted = bench.scratch / "dsp.precast", bench.scratch / name
    bench.precast("compile", model, "-o", artifact, "--target", TARGET, "--emit", emitted)
    packets = bench.precast.json("bench", artifact, *inputs, *DEVICE, "--seconds", 0)["packets"]
    work = multiply_accumulates((emitted / "00-import.ir").read_text())
    return {
        "model": name,
        "multiply-accumulates": f"{work:,}",
        "packets": f"{packets:,.0f}",
        "for each packet": figure(work / packets),
    }


def accuracy(bench: Bench, name: str) -> Row:
    """Of the artifact that was just measured, and then of its model a layer at a time."""
    found = bench.precast.outputs(bench.scratch / "dsp.precast", folder(name) / "inputs.npz", *DEVICE)
    distance, steps = error(list(found.values()), expected(name)), differences(bench, name, *DEVICE)
    return {"error": f"{distance:.1e}", "most steps in a layer": str(max(map(np.max, steps)))}


def hexagon(bench: Bench) -> str:
    """Hexagon, by the emulator's count of packets, which are not cycles"""
    rows = []
    for name in filter(bench.wants, ZOO):
        counts = measure(bench, name, folder(name) / "model.onnx", "--inputs", folder(name) / "inputs.npz")
        rows.append(counts | accuracy(bench, name))
    if bench.only:
        return table(rows)
    if not TFLITE_MODELS:
        return f"{table(rows)}\n{WITHOUT_TFLITE_MODELS}"
    return table(rows + [measure(bench, name, Path(TFLITE_MODELS, f"{name}.tflite")) for name in TINY_MODELS])
