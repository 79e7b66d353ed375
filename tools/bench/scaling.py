"""The groups on many cores and many callers."""

import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from .machine import physical_cores, pinned
from .report import Row, figure, mean_factor, table
from .run import (
    ONNX_RUNTIME,
    ONNX_RUNTIME_C,
    OPENVINO,
    OPENVINO_THROUGHPUT,
    PRECAST,
    PRECAST_SHARED,
    Bench,
    error,
)
from .workers import Worker
from .workloads import F32, INT8, OTHERS, Workload, expected

MANY_CORES = (16, 64)
CALLERS = (1, 2, 8, 32)
# A CNN, a transformer and an int8 model, each quick enough to give many calls in a turn.
SHARED = ["mobilenetv2", "minilm", "mobilenetv2-int8"]


def kinds(bench: Bench, *others: str) -> Iterator[tuple[str, list[str]]]:
    """The chosen models, in the sets that each get a mean."""
    rest = [model for model in bench.only or others if model not in F32 + INT8]
    for kind, models in (("f32", F32), ("int8", INT8), ("other kinds", rest)):
        if chosen := list(filter(bench.wants, models)):
            yield f"**geometric mean, {kind}**", chosen


def cores(bench: Bench) -> list[int]:
    """One CPU of each physical core, and no more than the CPU quota lets precast use."""
    (cpu,) = (device for device in bench.precast.json("devices") if device["name"] == "cpu")
    return physical_cores()[: cpu["compute_units"]]


def scaling(bench: Bench) -> str:
    """Latency on 1, 2, 4 ... all physical cores"""
    cpus, lines = cores(bench), []
    counts = sorted({*(2**n for n in range(len(cpus).bit_length())), len(cpus)})
    for title, models in kinds(bench):
        speeds, gains = ({count: list[float]() for count in counts} for _ in range(2))
        for model in models:
            bench.artifact(Workload(model))
            for count in counts:
                with pinned(cpus[:count]):
                    contest = bench.contest(Workload(model, threads=count), [ONNX_RUNTIME, OPENVINO], 1, 3)
                if count == 1:
                    alone = contest.rounds.median(PRECAST)
                speeds[count].append(contest.speed())
                gains[count].append(alone / contest.rounds.median(PRECAST))
                gain = f"{gains[count][-1]:.2f} ×"
                lines.append({"model": model, "cores": str(count), **contest.cells(), "over one core": gain})
        for count in counts:
            means = {"speed": mean_factor(speeds[count]), "over one core": mean_factor(gains[count])}
            lines.append({"model": title, "cores": str(count), **means})
    return table(lines)


@dataclass
class Ceiling:
    dispatches: int
    # For each number of cores: the most that they could gain, and their grids' time on one thread
    # as a multiple of the one-thread grids'.
    gains: dict[int, float]
    costs: dict[int, float]

    @staticmethod
    def measure(bench: Bench, workload: Workload) -> "Ceiling":
        def profile(threads: int, seconds: float) -> dict[tuple[str, ...], dict[str, float]]:
            kernels = bench.report(replace(workload, threads=threads), "--profile", seconds=seconds)[
                "kernels"
            ]
            return {(kernel["name"], *kernel["nodes"]): kernel for kernel in kernels}

        print(f"measuring {workload}", file=sys.stderr)
        commands = {str(n): bench.command(PRECAST, replace(workload, threads=n)) for n in (1, *MANY_CORES)}
        with pinned(physical_cores()[-1:]):
            contest = bench.race(commands, 1, "1", at_least=3)
            rounds = contest.rounds
            if any(distance > 0 for distance in contest.errors.values()):
                bench.faults.append(f"the number of threads changes the outputs of {workload}")
            # Enough for three runs, of which each kernel's median is taken.
            alone, gains = profile(1, max(0.1, 2.5e-3 * rounds.median("1"))), {}
            for count in MANY_CORES:
                grids = profile(count, 0)
                if strays := alone.keys() ^ grids.keys():
                    sys.exit(f"{workload} has other kernels on {count} threads than on 1: {min(strays)}")
                shares = {key: busiest_share(int(grids[key]["workgroups"]), count) for key in grids}
                least = sum(kernel["ms"] * shares[key] for key, kernel in alone.items())
                gains[count] = sum(kernel["ms"] for kernel in alone.values()) / least
        dispatches = sum(int(kernel["calls"]) for kernel in grids.values())
        return Ceiling(dispatches, gains, {count: rounds.ratio(str(count), "1") for count in MANY_CORES})


def busiest_share(workgroups: int, cores: int) -> float:
    """The share of a kernel that falls to its busiest core."""
    return math.ceil(workgroups / cores) / workgroups if workgroups else 1


def ceilings(bench: Bench) -> str:
    """Ceilings: the most that more cores could gain, and what their grids cost on one thread"""

    def cells(results: list[Ceiling], style: str) -> Row:
        gains = {n: statistics.geometric_mean(result.gains[n] for result in results) for n in MANY_CORES}
        costs = {n: statistics.geometric_mean(result.costs[n] for result in results) for n in MANY_CORES}
        line = {f"ceiling, {n} cores": f"{style}{gain:.1f}{style}" for n, gain in gains.items()}
        return line | {f"cost of the grids for {n}": f"{style}{x - 1:+.0%}{style}" for n, x in costs.items()}

    lines = []
    for title, models in kinds(bench, *OTHERS):
        results = [Ceiling.measure(bench, Workload(model)) for model in models]
        for model, result in zip(models, results, strict=True):
            lines.append({"model": model, **cells([result], ""), "dispatches": f"{result.dispatches:,}"})
        lines.append({"model": title, **cells(results, "**")})
    return table(lines)


@dataclass
class Calls:
    """What an engine's callers saw, over all its turns."""

    seconds: float = 0
    latencies: list[float] = field(default_factory=list)

    def take_turn(self, worker: Worker, callers: int, seconds: float) -> None:
        whole, *latencies = worker.ask(f"call {callers} {seconds}")
        self.seconds += whole / 1e3
        self.latencies += latencies

    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def tail(self) -> float:
        return float(np.percentile(self.latencies, 99))


def crowd(workers: dict[str, Worker], count: int, seconds: float) -> Row:
    """Two turns each, in mirrored order so that a drift of the machine cancels."""
    calls = {name: Calls() for name in workers}
    for name in [*workers, *reversed(workers)]:
        calls[name].take_turn(workers[name], count, seconds)
    ours, openvino = calls.pop(PRECAST), calls.pop(OPENVINO)
    setting = max(calls, key=lambda name: calls[name].rate())
    peers = {ONNX_RUNTIME: calls[setting], OPENVINO: openvino}
    engines = {PRECAST: ours, **peers}
    return {
        **{f"{name}, runs/s": figure(seen.rate()) for name, seen in engines.items()},
        "throughput": f"{ours.rate() / max(peer.rate() for peer in peers.values()):.2f} ×",
        **{f"{name}, p99 ms": figure(seen.tail()) for name, seen in engines.items()},
        "p99, as speed": f"{min(peer.tail() for peer in peers.values()) / ours.tail():.2f} ×",
        "ONNX Runtime's threads": setting,
        "fewest calls": f"{min(len(seen.latencies) for seen in engines.values()):,}",
    }


def callers(bench: Bench) -> str:
    """One model, run from many threads at once"""
    lines = []
    for model in bench.only or SHARED:
        print(f"measuring {model}", file=sys.stderr)
        engines = {PRECAST: (PRECAST_SHARED, 0), OPENVINO: (OPENVINO_THROUGHPUT, 0)}
        engines |= {str(threads): (ONNX_RUNTIME_C, threads) for threads in (1, len(cores(bench)))}
        with ExitStack() as stack:
            workers = {
                name: stack.enter_context(Worker(bench.command(engine, Workload(model, threads=threads))))
                for name, (engine, threads) in engines.items()
            }
            for count in CALLERS:
                line = {"model": model, "callers": str(count), **crowd(workers, count, bench.scale)}
                ours, *theirs = (error(w.outputs(bench.scratch), expected(model)) for w in workers.values())
                lines.append(line | {"error": f"{ours:.1e}", "the peers' error": f"{np.max(theirs):.1e}"})
    return table(lines)
