"""One run of the benchmark: its artifacts, its workers, and a contest between them."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from make_zoo import make

from .machine import THREADS, Machine
from .workers import Rounds, Worker
from .workloads import Workload

PRECAST = "precast"
ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"
OPENVINO_BF16 = "OpenVINO bf16"
ONNX_RUNTIME_C = "ONNX Runtime's C API"


@dataclass
class Contest:
    rounds: Rounds
    # For each engine, its worst output's relative L2 distance from the reference.
    errors: dict[str, float]

    def speed(self) -> float:
        """How many times as fast precast is as the faster of the others."""
        peers = [name for name in self.rounds.times if name != PRECAST]
        return self.rounds.ratio(min(peers, key=self.rounds.median), PRECAST)


def error(outputs: list[np.ndarray], reference: list[np.ndarray]) -> float:
    distances = [
        np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)
        if got.shape == want.shape
        else np.inf
        for got, want in zip(outputs, reference, strict=True)
    ]
    # Unlike the built-in, this maximum does not lose a NaN.
    return float(np.array(distances).max())


@dataclass
class Bench:
    programs: Path
    scratch: Path
    machine: Machine
    only: list[str]
    scale: float
    device: str | None = None
    charted: dict[str, float] = field(default_factory=dict)
    artifacts: dict[tuple[str, ...], tuple[Path, float]] = field(default_factory=dict)

    def wants(self, model: str) -> bool:
        return not self.only or model in self.only

    def artifact(self, workload: Workload) -> tuple[Path, float]:
        """The compiled model, and the seconds that it took with an empty cache."""
        key = (workload.model, *workload.flags)
        if key not in self.artifacts:
            path = self.scratch / f"{len(self.artifacts)}.precast"
            command: list[str | Path] = [
                self.programs / "precast",
                "compile",
                make(workload.model) / "model.onnx",
                "-o",
                path,
            ]
            environment = {**os.environ, "PRECAST_CACHE": str(path.with_suffix(".cache"))}
            start = time.perf_counter()
            done = subprocess.run(
                [*command, *workload.flags], env=environment, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(done.stderr)
            self.artifacts[key] = path, time.perf_counter() - start
        return self.artifacts[key]

    def inputs(self, workload: Workload) -> Path:
        path = make(workload.model) / "inputs.npz"
        if not workload.change:
            return path
        np.savez(self.scratch / "inputs.npz", allow_pickle=False, **workload.change(dict(np.load(path))))
        return self.scratch / "inputs.npz"

    def worker(self, engine: str, workload: Workload) -> Worker:
        model, native = make(workload.model) / "model.onnx", self.programs / "bench-worker"
        start: list[object]
        if engine == PRECAST:
            start = [native, "precast", self.artifact(workload)[0]]
        elif engine == ONNX_RUNTIME_C:
            package = find_spec("onnxruntime")
            assert package and package.origin
            start = [native, next(Path(package.origin).parent.glob("capi/libonnxruntime.so*")), model]
        else:
            name = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", OPENVINO_BF16: "openvino-bf16"}[engine]
            start = [sys.executable, "-m", "bench.peer", name, model]
        return Worker([*start, self.inputs(workload), workload.threads, workload.tokens])

    def contest(self, workload: Workload, peers: list[str], seconds: float) -> Contest:
        print(f"measuring {workload}", file=sys.stderr)
        with ExitStack() as stack:
            workers = {name: stack.enter_context(self.worker(name, workload)) for name in (PRECAST, *peers)}
            # A generation is hundreds of runs: it needs no warming up, and leaves time for few rounds.
            for worker in [] if workload.tokens else workers.values():
                worker.time()
            rounds = Rounds.take(workers, seconds * self.scale, at_least=2 if workload.tokens else 5)
            outputs = {name: worker.outputs(self.scratch) for name, worker in workers.items()}
        expected = make(workload.model) / "expected.npz"
        reference = outputs[ONNX_RUNTIME] if workload.change else list(np.load(expected).values())
        return Contest(rounds, {name: error(output, reference) for name, output in outputs.items()})

    def report(self, workload: Workload, *flags: str) -> Any:
        """What `precast bench` says of a workload."""
        command: list[str | Path] = [
            self.programs / "precast",
            "bench",
            self.artifact(workload)[0],
            "--inputs",
            self.inputs(workload),
        ]
        options = ["--threads", str(THREADS), "--seconds", "0.01", "--json", *flags]
        return json.loads(subprocess.check_output([*command, *options]))
