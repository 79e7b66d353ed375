"""Engines in processes of their own, timed in turns.

A worker is started as `PROGRAM ENGINE MODEL INPUTS THREADS TOKENS`, loads the model, and prints
how many milliseconds that took. Then it answers each line of its input with a line:

    time SECONDS    runs at least once and until the time is up; gives the median milliseconds,
                    leaving out the first run if there were more
    call N SECONDS  does so from N threads at once; gives the milliseconds until the last
                    returned, and then those of every run. Only native workers take it.
    save PATH       writes the last run's outputs as an .npz, in the model's order
    profile RUNS    gives each kernel's time, as JSON. Only precast's workers take it.

Where TOKENS is not 0, a run is a prompt and then that many tokens of greedy decoding.
"""

import json
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from .report import Row, figure

Command = Sequence[object]

# Short enough that a round sees one state of a shared machine, and long enough to warm its caches.
TURN_SECONDS = 0.12


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """The first run is left out if there are more."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[1:] or times)


def serve(load_start: float, run: Callable[[], object], outputs: Callable[[], list[np.ndarray]]) -> None:
    """A worker's own side: answers orders until there are no more."""
    print((time.perf_counter() - load_start) * 1e3, flush=True)
    for line in sys.stdin:
        order, argument = line.rstrip("\n").split(" ", 1)
        if order == "save":
            np.savez(argument, *outputs())
        print(median_ms(run, float(argument)) if order == "time" else 0, flush=True)


class Worker:
    """It is stopped whenever it has no order, since idle thread pools spin and would slow the others.

    It is killed if an answer takes more than `patience` seconds.
    """

    def __init__(self, command: Command, patience: float | None = None) -> None:
        self.command, self.patience = [str(word) for word in command], patience
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True
        )
        self.load_ms = float(self._answer())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.errors.close()

    def _answer(self) -> str:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.patience)[0]:
            self.process.kill()
            raise TimeoutError(f"`{' '.join(self.command)}` gave no answer in {self.patience:.0f} s")
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            self.errors.seek(0)
            raise RuntimeError(f"`{' '.join(self.command)}` ended with status {status}\n{self.errors.read()}")
        self.process.send_signal(signal.SIGSTOP)
        return line

    def _order(self, order: str) -> str:
        self.process.send_signal(signal.SIGCONT)
        print(order, file=self.process.stdin, flush=True)
        return self._answer()

    def ask(self, order: str) -> list[float]:
        return [float(word) for word in self._order(order).split()]

    def json(self, order: str) -> Any:
        return json.loads(self._order(order))

    def time(self, seconds: float = 0) -> float:
        return self.ask(f"time {seconds}")[0]

    def outputs(self, scratch: Path) -> list[np.ndarray]:
        self.ask(f"save {scratch / 'outputs.npz'}")
        return list(np.load(scratch / "outputs.npz").values())


@dataclass
class Rounds:
    """Each worker's milliseconds in each round."""

    times: dict[str, list[float]]

    @staticmethod
    def take(
        workers: dict[str, Worker], seconds: float, at_least: int, turn: float = TURN_SECONDS
    ) -> "Rounds":
        names = list(workers)
        times: dict[str, list[float]] = {name: [] for name in names}
        end = time.monotonic() + seconds
        while len(times[names[0]]) < at_least or time.monotonic() < end:
            for name in names:
                times[name].append(workers[name].time(turn))
            names.append(names.pop(0))
        return Rounds(times)

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def cells(self, unit: str = "ms", runs: int = 1) -> Row:
        """Each median, where what was timed is that many runs."""
        scale = {"ms": 1, "µs": 1e3}[unit] / runs
        return {f"{name}, {unit}": figure(self.median(name) * scale) for name in self.times}

    def ratio(self, slower: str, faster: str) -> float:
        """The median over rounds, so that a slow spell of the machine cancels."""
        return statistics.median(a / b for a, b in zip(self.times[slower], self.times[faster], strict=True))
