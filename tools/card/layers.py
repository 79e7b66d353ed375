"""Single products and convolutions under many settings of their knobs, to fit a cost model to."""

import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from bench.report import Row, figure, table
from bench.workers import Worker
from bench.workloads import F32, INT8

from .chains import Layer
from .peer import PATIENCE, PyTorch
from .session import CORES, LAYER_TIMES, Session

Setting = dict[str, int]

# Those that take most of the zoo's time. The first is too small to take any, and shows what a launch costs.
LAYERS = """
    16x16x16 128x384x384 128x384x1152 128x384x1536 128x1536x384 128x768x768 128x768x2304 128x768x3072
    128x3072x768 197x768x768 197x768x2304 197x768x3072 197x3072x768 1500x384x384 1500x384x1536 1500x1536x384
    4096x768x768 4096x768x3072 1x576x3072 56x64x256k1 56x144x24k1 28x512x128k1 14x1024x256k1 14x256x1024k1
    7x2048x512k1 7x512x2048k1 56x64x64k3 28x128x128k3 14x256x256k3 7x512x512k3 14x256x256k3b32 56x64x128k3s2
""".split()  # noqa: SIM905
ROUNDS = 12
MOST_SETTINGS = 100
# The share of a wave's time that goes into building.
BUILDING_SHARE = 0.6
# Settings sum in different orders, and their narrow activations then round apart.
DISTANCES = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 1e-1}


class Subject(NamedTuple):
    """`name` is a layer, or a model of the zoo."""

    name: str
    precision: str

    def __str__(self) -> str:
        return f"{self.name} in {self.precision}"

    @property
    def is_model(self) -> bool:
        return self.name in F32 + INT8


def read_grid(text: str) -> list[Setting]:
    """Every combination of `NAME=VALUE,VALUE... NAME=...`."""
    axes = {name: values.split(",") for name, values in (word.split("=") for word in text.split())}
    return [dict(zip(axes, map(int, values), strict=True)) for values in itertools.product(*axes.values())]


def settings(grids: list[list[Setting]] | None, builds: list[Any]) -> Iterator[Setting]:
    """In a seeded order, so that any first part is a fair sample. With no grid, values are drawn."""
    draw = random.Random(0)
    if grids:
        given = [setting for grid in grids for setting in grid]
        yield from draw.sample(given, len(given))
        return
    for _ in range(4 * MOST_SETTINGS):
        # What a knob offers depends on the knobs before it, so each draw starts from an earlier build.
        knobs = (knob for site in draw.choice(builds)["sites"] for knob in site["knobs"])
        # The untiled lowering is never the best.
        offered = {name: [chosen, *others] for name, chosen, others in knobs if name != "tiled"}
        yield {
            name: draw.choice(values) if draw.random() < 0.5 else values[0]
            for name, values in offered.items()
        }


def build(session: Session, until: float, subject: Subject) -> tuple[Worker, list[Any]]:
    """Builds the default and then other settings, until the part has `until` seconds left."""
    folder = session.model(subject.name).result() if subject.is_model else session.scratch / str(subject)
    if not subject.is_model:
        Layer.read(subject.name).write(folder)
    files = folder / "model.onnx", folder / "inputs.npz"
    worker = Worker(
        [session.kit / "bench-worker", f"knobs@{session.devices[0]}", *files, 0, 0], session.patience()
    )
    builds: list[Any] = []

    def add(setting: Setting) -> None:
        worker.patience = session.patience(PATIENCE)
        answer = worker.json(f"build {json.dumps({'precision': subject.precision, 'knobs': setting})}")
        if "error" in answer:
            session.fault(f"{subject} with {setting} fails", answer["error"])
        elif "distance" in answer:
            builds.append(answer)
            if answer["distance"] is None or answer["distance"] > DISTANCES[subject.precision]:
                session.fault(f"{subject} with {setting} is {answer['distance']} from the default")

    add({})
    for setting in settings(session.options.knobs, builds) if builds else ():
        if session.left() < until or len(builds) == MOST_SETTINGS:
            break
        add(setting)
    return worker, builds


def measure(
    session: Session, pytorch: PyTorch | None, worker: Worker, builds: list[Any], subject: Subject
) -> Row:
    links, records = 1 if subject.is_model else Layer.read(subject.name).links, list[dict[str, Any]]()
    worker.patience = session.patience(PATIENCE)
    for built, timed in zip(builds, worker.json(f"time {ROUNDS}"), strict=True):
        calls, times, workgroups = Counter[str](), Counter[str](), {}
        for kernel in timed["kernels"]:
            calls[kernel["name"]] += kernel["calls"]
            times[kernel["name"]] += kernel["ms"] * 1e3
            workgroups[kernel["name"]] = kernel["workgroups"]
        kernels = {
            name: [calls[name], round(times[name] / calls[name], 2), workgroups[name]] for name in calls
        }
        sites = [
            {**site, "knobs": {name: chosen for name, chosen, _ in site["knobs"]}} for site in built["sites"]
        ]
        record = {
            "layer": subject.name,
            "precision": subject.precision,
            "links": links,
            "us": round(timed["us"] / links, 3),
        }
        records.append(record | {"distance": built["distance"], "sites": sites, "kernels": kernels})
        session.write(LAYER_TIMES, json.dumps(records[-1], separators=(",", ":")))
    best, theirs = min(records, key=lambda record: record["us"]), None
    if pytorch and not subject.is_model:
        theirs = session.attempt(f"PyTorch for {subject}", pytorch.prepare, "layer", *subject)
    knobs = best["sites"][-1]["knobs"] if best["sites"] and not subject.is_model else {}
    return {
        "layer": str(subject),
        "settings": str(len(records)),
        "default, µs": figure(records[0]["us"]),
        "best, µs": figure(best["us"]),
        "PyTorch, µs": figure(theirs["us"]) if theirs else "",
        "the best": " ".join(f"{name}={value}" for name, value in knobs.items()),
    }


def layers(session: Session) -> str:
    """Chains of one product or convolution that stay on the card, under many settings of the knobs"""
    options = session.options
    subjects = [
        Subject(name, precision)
        for precision in options.precisions or ["f16"]
        for name in options.layers or LAYERS
    ]
    lines, waves = [], math.ceil(len(subjects) / CORES)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(
            lambda: None if options.no_pytorch else session.attempt("PyTorch", PyTorch, session.left() / 2)
        )
        for wave in range(waves):
            until = session.left() * (1 - BUILDING_SHARE / (waves - wave))
            built = session.side_by_side(partial(build, session, until), subjects[wave::waves])
            pytorch = starting.result()
            for subject, (worker, builds) in built.items():
                with worker:
                    if builds and session.left() > 0:
                        lines.append(
                            session.attempt(subject, measure, session, pytorch, worker, builds, subject)
                        )
        if pytorch:
            pytorch.close()
    timed = [line for line in lines if line]
    if len(timed) < len(subjects):
        session.fault(f"{len(subjects) - len(timed)} of {len(subjects)} layers were not timed")
    return table(timed)
