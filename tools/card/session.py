"""One run on a card: its report, which is written as it comes, and the clock of its current part."""

import argparse
import math
import os
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from command import Precast, execute

from .kit import Kit

T = TypeVar("T")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")

CORES = len(os.sched_getaffinity(0))
FILES = REPORT, FAULTS, KERNELS, LAYER_TIMES, REGISTERS = (
    "report.md",
    "faults.log",
    "kernels.tsv",
    "layers.jsonl",
    "registers.tsv",
)
# The most that the log keeps of each end of a fault's text.
EXCERPT = 8000


class Session:
    def __init__(self, kit: Kit, options: argparse.Namespace, scratch: Path, out: Path) -> None:
        self.kit, self.options, self.scratch, self.out = kit, options, scratch, out
        self.deadline = time.monotonic() + 60
        self.faults: list[str] = []
        self._lock = threading.Lock()
        self._models: dict[str, Future[Path]] = {}
        self._makers = ThreadPoolExecutor(CORES)
        out.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (out / name).unlink(missing_ok=True)
        self.say(f"# precast {(kit / 'commit').read_text()}, with {CORES} CPU cores\n")
        self.targets = self.find_devices()
        self.devices = list(self.targets)
        self.say("\nThe models' large weights are seeded.\n" if kit.has_seeded_weights() else "")

    def find_devices(self) -> dict[str, str]:
        """The target of each device that was asked for and is there."""
        listed = {device["name"]: device for device in self.precast.json("devices")}
        found = {
            name: listed[name]["target"]
            for name in self.options.devices
            if listed.get(name, {}).get("available")
        }
        for name in self.options.devices:
            about = listed.get(name) or listed.get(name.partition(":")[0], {"description": "no such device"})
            self.say(f"- `{name}`: {about['description']}")
            if name not in found:
                self.fault(f"{name} is not available", about["description"])
        return found

    def left(self) -> float:
        return self.deadline - time.monotonic()

    @contextmanager
    def share_of_the_time(self, share: float) -> Iterator[None]:
        deadline = self.deadline
        self.deadline -= (1 - share) * self.left()
        try:
            yield
        finally:
            self.deadline = deadline

    def patience(self, most: float = math.inf) -> float:
        """The seconds that something may take, if it is to end with this part."""
        return max(min(self.left(), most), 0.1)

    def limit(self, most: float = math.inf) -> list[object]:
        """The words before a command that keep it to that."""
        return ["timeout", "--signal=KILL", f"{self.patience(most):.1f}"]

    @property
    def precast(self) -> Precast:
        return Precast([self.kit / "precast"]).under(*self.limit())

    def model(self, name: str) -> Future[Path]:
        """Starts making a model of the zoo, unless that has been done."""
        with self._lock:
            if name not in self._models:
                self._models[name] = self._makers.submit(self.kit.model, name)
            return self._models[name]

    def write(self, file: str, text: str) -> None:
        with self._lock, open(self.out / file, "a") as stream:
            print(text, file=stream)

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.write(REPORT, text)

    def fault(self, what: str, details: str = "") -> None:
        self.faults.append(what)
        self.log(what, details)

    def log(self, what: str, details: str) -> None:
        if len(details) > 2 * EXCERPT:
            details = f"{details[:EXCERPT]}\n[...]\n{details[-EXCERPT:]}"
        self.write(FAULTS, f"=== {what}\n{details}\n")

    def attempt(self, what: object, work: Callable[[*Ts], R], *arguments: *Ts) -> R | None:
        """A failure is noted, so that it costs no other result."""
        try:
            return work(*arguments)
        except Exception as failure:
            said = failure.stderr if isinstance(failure, subprocess.CalledProcessError) else str(failure)
            lines = said.splitlines() or [type(failure).__name__]
            cause = next((line for line in lines if line.lower().startswith("error")), lines[-1])
            self.fault(f"{what}: {cause[:160] if self.left() > 0 else 'out of time'}", traceback.format_exc())
            return None

    def side_by_side(self, work: Callable[[T], R], jobs: Iterable[T], threads: int = CORES) -> dict[T, R]:
        """The results of the jobs that succeed in time."""
        jobs = list(jobs)
        with ThreadPoolExecutor(threads) as pool:
            results = [*pool.map(lambda job: self.attempt(job, work, job) if self.left() > 0 else None, jobs)]
        return {job: result for job, result in zip(jobs, results, strict=True) if result is not None}

    def gigabytes(self) -> float:
        """The card's free memory."""
        query = ["--query-gpu=memory.free", "--format=csv,noheader,nounits", "--id=0"]
        return float(execute(*self.limit(), "nvidia-smi", *query).stdout) / 1024
