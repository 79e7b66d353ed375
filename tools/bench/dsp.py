"""Count the packets that whole models take on the emulated Hexagon DSP."""

import json
import math
import re
import subprocess
from pathlib import Path

import numpy as np

from make_zoo import make

from .layers import differences
from .report import Row, figure, table
from .run import Bench, error

TARGET = "hexagon-v68"
DEVICE = ("--device", "hexagon-sim")
ZOO = ["resnet50-int8", "mobilenetv2-int8"]
TINY = Path("../shared/tiny")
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
    precast, artifact, emitted = (
        bench.programs / "precast",
        bench.scratch / "dsp.precast",
        bench.scratch / name,
    )
    subprocess.run(
        [precast, "compile", model, "-o", artifact, "--target", TARGET, "--emit", emitted], check=True
    )
    report = subprocess.check_output(
        [precast, "bench", artifact, *inputs, *DEVICE, "--seconds", "0", "--json"]
    )
    packets, work = (
        json.loads(report)["packets"],
        multiply_accumulates((emitted / "00-import.ir").read_text()),
    )
    return {
        "model": name,
        "multiply-accumulates": f"{work:,}",
        "packets": f"{packets:,.0f}",
        "for each packet": figure(work / packets),
    }


def accuracy(bench: Bench, folder: Path) -> Row:
    """Of the artifact that was just measured, and then of its model a layer at a time."""
    precast, outputs = bench.programs / "precast", bench.scratch / "dsp.npz"
    command: list[str | Path] = [
        precast,
        "run",
        bench.scratch / "dsp.precast",
        "--inputs",
        folder / "inputs.npz",
    ]
    subprocess.run([*command, *DEVICE, "-o", outputs], check=True, stdout=subprocess.DEVNULL)
    found, expected = (list(np.load(path).values()) for path in (outputs, folder / "expected.npz"))
    steps = differences(precast, folder, bench.scratch, *DEVICE)
    return {"error": f"{error(found, expected):.1e}", "most steps in a layer": str(max(map(np.max, steps)))}


def hexagon(bench: Bench) -> str:
    """Hexagon, by the emulator's count of packets, which are not cycles"""
    rows = []
    for name in filter(bench.wants, ZOO):
        folder = make(name)
        counts = measure(bench, name, folder / "model.onnx", "--inputs", folder / "inputs.npz")
        rows.append(counts | accuracy(bench, folder))
    if TINY.is_dir() and not bench.only:
        rows += [measure(bench, name, TINY / f"{name}.tflite") for name in TINY_MODELS]
    return table(rows)
