"""Whole models on the card, from host memory to host memory, beside PyTorch."""

import itertools
import math
import statistics
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.report import Row, figure, table
from bench.run import PRECAST, error
from bench.workers import Rounds, Worker
from bench.workloads import F32, INT8, PRECISIONS, expected, fixed_shapes
from check_models import DISTANCE, QUANTISED
from command import execute

from .peer import PATIENCE, PyTorch
from .session import CORES, KERNELS, Session

# For a batch and a precision, the geometric mean of the speeds that precast aims at.
GOALS = {(1, "f32"): 1.5, (1, "f16"): 1.5, (32, "f32"): 0.8, (32, "f16"): 0.8}
COMPARED = ("f32", "f16")
# An error beyond this is not that of rounding, in any precision.
GROSS = 0.3
PYTORCH = "PyTorch"
ROUNDS, TURN_SECONDS = 3, 0.03
# What a worker takes of the card's memory, on average.
WORKER_GIGABYTES = 1.2
# The share of the part's time after which a case that is still compiling is given up.
LOADING_SHARE = 0.65


class Case(NamedTuple):
    batch: int
    model: str
    precision: str
    device: str

    def __str__(self) -> str:
        return f"{self.model}, batch {self.batch}, {self.precision}, on {self.device}"


@dataclass
class Result:
    rounds: Rounds
    distance: float
    launches: int = 0
    way: str = ""

    def speed(self) -> float | None:
        return self.rounds.ratio(PYTORCH, PRECAST) if PYTORCH in self.rounds.times else None

    def cells(self) -> Row:
        line = {"precast, ms": figure(self.rounds.median(PRECAST)), "PyTorch, ms": "", "speed": ""}
        if speed := self.speed():
            line |= {"PyTorch, ms": figure(self.rounds.median(PYTORCH)), "speed": f"{speed:.2f} ×"}
        return line | {
            "error": f"{self.distance:.1e}",
            "launches": str(self.launches or ""),
            "PyTorch's way": self.way,
        }


def cases(session: Session) -> Iterator[Case]:
    options = session.options
    for batch, model in itertools.product(options.batches, options.models or F32 + INT8):
        for precision, device in itertools.product(options.precisions or PRECISIONS, session.devices):
            is_plain = batch == 1 and precision == "f32"
            is_wanted = (
                model in F32 and device == session.devices[0] and (batch == 1 or precision in COMPARED)
            )
            if is_plain or is_wanted:
                yield Case(batch, model, precision, device)


class Measurement:
    def __init__(self, session: Session, pool: ThreadPoolExecutor, chosen: list[Case]) -> None:
        self.session, self.compilers = session, threading.Semaphore(CORES)
        self.starting: Future[PyTorch | None] | None = None
        if not session.options.no_pytorch:
            self.starting = pool.submit(session.attempt, PYTORCH, PyTorch, session.left() * LOADING_SHARE)
        # What PyTorch was last prepared for, and the way that it chose.
        self.prepared: dict[tuple[int, str, str], str] = {}
        self.version = ""
        inputs = {(case.model, case.batch) for case in chosen}
        self.folders = {key: pool.submit(self.make, *key) for key in sorted(inputs)}

    def make(self, model: str, batch: int) -> Path:
        source, folder = self.session.model(model).result(), self.session.scratch / f"{model}-{batch}"
        if batch == 1:
            return source
        if not folder.exists():
            execute(*self.session.limit(), sys.executable, "-m", "card.batching", source, batch, folder)
        return folder

    def load(self, case: Case) -> Worker:
        """A CUDA graph of PyTorch's has fixed shapes, and so has this artifact."""
        session, folder = self.session, self.folders[case.model, case.batch].result()
        artifact, inputs = session.scratch / f"{case}.precast", folder / "inputs.npz"
        flags = [
            f"--target={session.targets[case.device]}",
            f"--precision={case.precision}",
            *fixed_shapes(inputs),
        ]
        with self.compilers:
            session.precast("compile", folder / "model.onnx", "-o", artifact, *flags)
            command = [session.kit / "bench-worker", f"precast@{case.device}", artifact, inputs, 0, 0]
            worker = Worker(command, session.patience())
        artifact.unlink()
        worker.patience = PATIENCE
        return worker

    def peer(self, case: Case) -> PyTorch | None:
        pytorch = self.starting and self.starting.result()
        if not pytorch or case.model not in F32 or case.precision not in COMPARED:
            return None
        if case[:3] not in self.prepared:
            self.prepared.clear()
            inputs = self.folders[case.model, case.batch].result() / "inputs.npz"
            answer = pytorch.prepare("model", case.model, inputs, case.precision)
            self.prepared[case[:3]], self.version = answer["way"], answer["version"]
        return pytorch

    def measure(self, case: Case, worker: Worker) -> Result:
        session, workers = self.session, {PRECAST: worker}
        worker.time()
        if peer := session.attempt(f"PyTorch for {case}", self.peer, case):
            workers[PYTORCH] = peer
        rounds = Rounds.take(workers, 0, ROUNDS, TURN_SECONDS)
        right = [output.repeat(case.batch, 0) for output in expected(case.model)]
        result = Result(rounds, error(worker.outputs(session.scratch), right))
        if not result.distance <= (QUANTISED.get(case.model, DISTANCE) if case.precision == "f32" else GROSS):
            session.fault(f"{case}: an error of {result.distance:.1e}")
        result.launches = session.attempt(f"the profile of {case}", self.profile, case, worker) or 0
        result.way = self.prepared[case[:3]] if peer else ""
        return result

    def profile(self, case: Case, worker: Worker) -> int:
        """Writes a line for each kernel, with its sums over the places where it runs. Gives the launches."""
        kernels, lines = sorted(worker.json("profile 5"), key=lambda kernel: kernel["name"]), {}
        for name, group in itertools.groupby(kernels, lambda kernel: kernel["name"]):
            places = list(group)
            calls, ms, flops, size = (
                sum(place[key] for place in places) for key in ("calls", "ms", "flops", "bytes")
            )
            figures = [
                calls,
                f"{ms * 1e3:.1f}",
                places[0]["workgroups"],
                flops,
                size,
                " ".join(places[0]["nodes"])[:80],
            ]
            lines["\t".join(map(str, [*case, name, *figures]))] = ms
        self.session.write(KERNELS, "\n".join(sorted(lines, key=lines.__getitem__, reverse=True)))
        return sum(kernel["calls"] for kernel in kernels if kernel["name"] not in ("copy", "fill"))

    def wave(self, chosen: list[Case]) -> Iterator[tuple[Case, Result]]:
        """Nothing is timed until all these are compiled and loaded."""
        session = self.session
        with session.share_of_the_time(LOADING_SHARE):
            workers = session.side_by_side(self.load, chosen, len(chosen))
        if self.starting:
            self.starting.result()
        for case, worker in workers.items():
            with worker:
                if session.left() > 0 and (result := session.attempt(case, self.measure, case, worker)):
                    yield case, result


def goals(results: dict[Case, Result], device: str) -> list[Row]:
    lines = []
    for (batch, precision), goal in GOALS.items():
        found = (results.get(Case(batch, model, precision, device)) for model in F32)
        if speeds := [speed for result in found if result and (speed := result.speed())]:
            mean = statistics.geometric_mean(speeds)
            verdict = (
                f"{len(speeds)} of {len(F32)} models"
                if len(speeds) < len(F32)
                else "yes"
                if mean >= goal
                else "no"
            )
            cells = {"batch": str(batch), "precision": precision, "geometric mean": f"**{mean:.2f} ×**"}
            lines.append({"device": device, **cells, "goal": f"{goal} ×", "met": verdict})
    return lines


def models(session: Session) -> str:
    """Whole models, from host memory to host memory, beside PyTorch with CUDA graphs"""
    chosen, results = list(cases(session)), dict[Case, Result]()
    session.write(
        KERNELS, "\t".join([*Case._fields, "kernel", "calls", "us", "workgroups", "flops", "bytes", "nodes"])
    )
    size = math.ceil(session.gigabytes() / WORKER_GIGABYTES)
    with ThreadPoolExecutor(len(chosen) + 1) as pool:
        measurement = Measurement(session, pool, chosen)
        for first in range(0, len(chosen), size):
            for case, result in measurement.wave(chosen[first : first + size]):
                precision = "int8" if case.model in INT8 else case.precision
                line = {
                    "model": case.model,
                    "batch": str(case.batch),
                    "precision": precision,
                    "device": case.device,
                }
                lines = table([line | result.cells()]).splitlines()
                session.say("\n".join(lines[2 if results else 0 :]))
                results[case] = result
    if measurement.starting and (pytorch := measurement.starting.result()):
        pytorch.close()
    if missing := [str(case) for case in chosen if case not in results]:
        session.fault(f"{len(missing)} of {len(chosen)} models were not timed", "\n".join(missing))
    means = table([line for device in session.devices for line in goals(results, device)])
    return f"\nThe goals, against PyTorch {measurement.version}:\n\n{means}" if means else ""
