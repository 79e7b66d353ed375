"""TFLite models on the CPU, against LiteRT."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

from .machine import THREADS
from .microcontrollers import BASELINES, FOLDER
from .report import Row, figure, table
from .run import PRECAST, Bench, error
from .workers import Rounds, Worker

LITERT = "LiteRT"
DTYPES = {"f32": "float32", "i8": "int8", "u8": "uint8"}


def measured(bench: Bench, python: str, model: Path, threads: int) -> Row:
    precast, inputs = bench.programs / "precast", bench.scratch / "inputs.npz"
    (port,) = json.loads(subprocess.check_output([precast, "inspect", model, "--json"]))["inputs"]
    codes = np.random.default_rng(0).integers(0, 256, port["shape"])
    values = codes / 128 - 1 if port["type"] == "f32" else codes
    np.savez(inputs, allow_pickle=False, **{port["name"]: values.astype(DTYPES[port["type"]])})
    job = [model, inputs, threads, 0]
    with (
        Worker([bench.programs / "bench-worker", "precast", *job]) as ours,
        Worker([python, "-m", "bench.peer", "litert", *job]) as theirs,
    ):
        rounds = Rounds.take({PRECAST: ours, LITERT: theirs}, 3 * bench.scale, at_least=5)
        distance = error(ours.outputs(bench.scratch), theirs.outputs(bench.scratch))
    times = {f"{name}, µs": figure(rounds.median(name) * 1e3) for name in rounds.times}
    speed = f"{rounds.ratio(LITERT, PRECAST):.2f} ×"
    return {
        "model": model.stem,
        "threads": str(threads),
        **times,
        "speed": speed,
        "distance": f"{distance:.1e}",
    }


def tflite(bench: Bench) -> str:
    """TFLite models, against LiteRT with XNNPACK"""
    # LiteRT is in the tests' environment.
    python, lines = os.environ["PRECAST_TEST_PYTHON"], []
    for dtype in DTYPES.values():
        model = bench.scratch / f"mobilenetv2-{dtype}.tflite"
        subprocess.run([python, "-m", "tflite_cases.mobilenet", dtype, model], check=True)
        lines.append(measured(bench, python, model, THREADS))
    if not FOLDER.is_dir():
        return f"{table(lines)}\nThe MLPerf Tiny models were skipped: there is no {FOLDER}.\n"
    # A second thread slows LiteRT on models so small.
    return table(lines + [measured(bench, python, FOLDER / f"{name}.tflite", 1) for name in BASELINES])
