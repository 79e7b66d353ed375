"""One run of the benchmark: its artifacts, its workers, and a contest between them."""

import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import files
from pathlib import Path
from typing import Any

import numpy as np

from command import Precast

from .machine import Machine
from .report import Row
from .workers import Command, Rounds, Worker
from .workloads import Workload, expected, folder

PRECAST = "precast"
PRECAST_SHARED = "precast, shared between threads"
ONNX_RUNTIME = "ONNX Runtime"
ONNX_RUNTIME_C = "ONNX Runtime's C API"
OPENVINO = "OpenVINO"
OPENVINO_BF16 = "OpenVINO bf16"
OPENVINO_THROUGHPUT = "OpenVINO's throughput mode"

# What each engine is called in its worker. A native peer is named after the package that has its library.
OURS = {PRECAST: "precast", PRECAST_SHARED: "shared"}
PYTHON_PEERS = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", OPENVINO_BF16: "openvino-bf16"}
NATIVE_PEERS = {
    ONNX_RUNTIME_C: ("onnxruntime", "libonnxruntime.so*"),
    OPENVINO_THROUGHPUT: ("openvino", "libopenvino_c.so*"),
}


@dataclass
class Contest:
    rounds: Rounds
    # For each engine, its worst output's relative L2 distance from the reference.
    errors: dict[str, float]

    def speed(self) -> float:
        """How many times as fast precast is as the faster of the others."""
        peers = [name for name in self.rounds.times if name != PRECAST]
        return self.rounds.ratio(min(peers, key=self.rounds.median), PRECAST)

    def cells(self, unit: str = "ms") -> Row:
        result = {"speed": f"{self.speed():.2f} ×", "error": f"{self.errors[PRECAST]:.1e}"}
        return self.rounds.cells(unit) | result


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
    # What makes the run fail once its tables are written.
    faults: list[str] = field(default_factory=list)
    artifacts: dict[tuple[str, ...], tuple[Path, float]] = field(default_factory=dict)

    @property
    def precast(self) -> Precast:
        return Precast([self.programs / "precast"])

    def wants(self, model: str) -> bool:
        return not self.only or model in self.only

    def artifact(self, workload: Workload) -> tuple[Path, float]:
        """The compiled model, and the seconds that compiling took."""
        key = (workload.model, *workload.flags)
        if key not in self.artifacts:
            model, path = (
                folder(workload.model) / "model.onnx",
                self.scratch / f"{len(self.artifacts)}.precast",
            )
            start = time.perf_counter()
            self.precast("compile", model, "-o", path, *workload.flags)
            self.artifacts[key] = path, time.perf_counter() - start
        return self.artifacts[key]

    def inputs(self, workload: Workload) -> Path:
        path = folder(workload.model) / "inputs.npz"
        if not workload.change:
            return path
        np.savez(self.scratch / "inputs.npz", allow_pickle=False, **workload.change(dict(np.load(path))))
        return self.scratch / "inputs.npz"

    def command(self, engine: str, workload: Workload) -> Command:
        """What starts an engine's worker."""
        model, native = folder(workload.model) / "model.onnx", self.programs / "bench-worker"
        job = [self.inputs(workload), workload.threads, workload.tokens]
        if engine in OURS:
            return [native, OURS[engine], self.artifact(workload)[0], *job]
        if engine in PYTHON_PEERS:
            return [sys.executable, "-m", "bench.peer", PYTHON_PEERS[engine], model, *job]
        package, pattern = NATIVE_PEERS[engine]
        library = next(file.locate() for file in files(package) or [] if file.match(pattern))
        return [native, f"{package}@{library}", model, *job]

    def race(
        self,
        commands: dict[str, Command],
        seconds: float,
        reference: list[np.ndarray] | str,
        at_least: int = 5,
        warms_up: bool = True,
    ) -> Contest:
        """Times workers in turns. The reference is the right outputs, or the worker that gives them."""
        with ExitStack() as stack:
            workers = {name: stack.enter_context(Worker(command)) for name, command in commands.items()}
            for worker in workers.values() if warms_up else []:
                worker.time()
            rounds = Rounds.take(workers, seconds * self.scale, at_least)
            outputs = {name: worker.outputs(self.scratch) for name, worker in workers.items()}
        right = outputs[reference] if isinstance(reference, str) else reference
        return Contest(rounds, {name: error(output, right) for name, output in outputs.items()})

    def contest(self, workload: Workload, peers: list[str], seconds: float, at_least: int = 5) -> Contest:
        print(f"measuring {workload}", file=sys.stderr)
        commands = {name: self.command(name, workload) for name in (PRECAST, *peers)}
        reference = ONNX_RUNTIME if workload.change else expected(workload.model)
        if workload.tokens:
            # A generation is hundreds of runs: it needs no warming up, and leaves time for few rounds.
            return self.race(commands, seconds, reference, at_least=2, warms_up=False)
        return self.race(commands, seconds, reference, at_least)

    def report(self, workload: Workload, *flags: str, seconds: float = 0.01) -> Any:
        """What `precast bench` says of a workload."""
        options = ["--inputs", self.inputs(workload), "--threads", workload.threads, "--seconds", seconds]
        return self.precast.json("bench", self.artifact(workload)[0], *options, *flags)
