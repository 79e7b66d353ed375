"""TFLite models on the CPU, against LiteRT."""

import os
from pathlib import Path

import numpy as np

from command import execute

from .machine import THREADS
from .microcontrollers import BASELINES
from .report import Row, table
from .run import PRECAST, Bench
from .workers import Command
from .workloads import TFLITE_MODELS, WITHOUT_TFLITE_MODELS

LITERT = "LiteRT"
DTYPES = {"f32": "float32", "i8": "int8", "u8": "uint8"}


def measured(bench: Bench, python: str, model: Path, threads: int) -> Row:
    (port,), inputs = bench.precast.json("inspect", model)["inputs"], bench.scratch / "inputs.npz"
    codes = np.random.default_rng(0).integers(0, 256, port["shape"])
    values = codes / 128 - 1 if port["type"] == "f32" else codes
    np.savez(inputs, allow_pickle=False, **{port["name"]: values.astype(DTYPES[port["type"]])})
    workers: dict[str, Command] = {
        PRECAST: [bench.programs / "bench-worker", "precast"],
        LITERT: [python, "-m", "bench.peer", "litert"],
    }
    contest = bench.race(
        {name: [*start, model, inputs, threads, 0] for name, start in workers.items()}, 3, LITERT
    )
    return {"model": model.stem, "threads": str(threads), **contest.cells("µs")}


def tflite(bench: Bench) -> str:
    """TFLite models, against LiteRT with XNNPACK"""
    # LiteRT is in the tests' environment.
    python, lines = os.environ["PRECAST_TEST_PYTHON"], []
    for dtype in DTYPES.values():
        model = bench.scratch / f"mobilenetv2-{dtype}.tflite"
        execute(python, "-m", "tflite_cases.mobilenet", dtype, model)
        lines.append(measured(bench, python, model, THREADS))
    if not TFLITE_MODELS:
        return f"{table(lines)}\n{WITHOUT_TFLITE_MODELS}"
    # A second thread slows LiteRT on models so small.
    tiny = (measured(bench, python, Path(TFLITE_MODELS, f"{name}.tflite"), 1) for name in BASELINES)
    return table([*lines, *tiny])
