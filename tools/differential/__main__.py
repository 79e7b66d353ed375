"""Draws cases, runs them through precast many to a model, and reports each one that differs.

    python -m tools.differential --precast target/release/precast --first 0 --count 20000

Where the two oracles disagree, precast must agree with one. The summary counts those cases by
operator, so that each kind can be held against the specification.

In every other batch, the cases with symbolic sizes must give the same again when `--dim` fixes them.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

# Importing a module registers its steps.
from . import (  # noqa: F401
    algebra,
    classical,
    control,
    geometry,
    images,
    layers,
    maths,
    microsoft,
    moves,
    quantised,
)
from .case import Array, Case, Tensor, model_of
from .steps import STEPS

# This many consecutive cases have one opset, and are compiled as one model.
BATCH = 25
OPSETS = (*range(7, 26), 11, 13, 13, 17, 18, 19, 21)
DIFFER = "differ"


def draw(number: int, only: Sequence[str]) -> Case:
    """The case of this number: up to three steps, ending early where the oracles do not agree."""
    case = Case(number, random.Random(number // BATCH).choice(OPSETS))
    steps = [step for step in STEPS if case.opset in step.opsets]
    steps = [step for step in steps if step.draw.__name__ in only] or steps
    for _ in range(case.choice((1, 1, 2, 3))):
        step, previous = case.choice(steps), case.latest
        results = step.draw(case)
        # A result that the next step takes is no output, so that the two can be fused.
        if previous and any(previous.name in node.input for node in case.nodes):
            case.outputs.remove(previous.name)
        case.outputs += results
        case.rounds |= not step.exact
        case.consult()
        if not case.is_undisputed():
            break
        exact = step.exact and (case.latest is None or case.latest.exact)
        case.latest = Tensor(results[0], next(iter(case.answers.values()))[-len(results)], exact)
    return case


def save(cases: Sequence[Case], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model_of(cases), folder / "model.onnx")
    feeds: dict[str, Any] = {name: value for case in cases for name, value in case.feeds.items()}
    np.savez(folder / "inputs.npz", **feeds)


def save_answers(case: Case, folder: Path) -> None:
    for oracle, answer in case.answers.items():
        named: dict[str, Any] = dict(zip(case.outputs, answer, strict=True))
        np.savez(folder / f"{oracle}.npz", **named)


def run(
    precast: Path, cases: Sequence[Case], fixed: bool = False
) -> Iterator[tuple[Case, list[Array] | str]]:
    """Each case with its outputs, or with the error that it gives alone."""
    if not cases:
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(cases, folder)
        command = [
            precast,
            "run",
            folder / "model.onnx",
            "--inputs",
            folder / "inputs.npz",
            "-o",
            folder / "outputs.npz",
            *(f"--dim={name}={size}" for case in cases if fixed for name, size in case.dims.items()),
        ]
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=os.environ | {"PRECAST_CACHE": name}
        )
        if result.returncode == 0:
            with np.load(folder / "outputs.npz") as outputs:
                yield from ((case, [outputs[name] for name in case.outputs]) for case in cases)
            return
    if len(cases) == 1:
        yield cases[0], f"exit {result.returncode}: {result.stderr.strip()[:600]}"
        return
    # An error most often names a node, and so its case.
    blamed = [case for case in cases if f"c{case.number}_" in result.stderr][:1] or cases[: len(cases) // 2]
    yield from run(precast, blamed, fixed)
    yield from run(precast, [case for case in cases if case not in blamed], fixed)


def difference(case: Case, outputs: list[Array] | str, when_fixed: list[Array] | str | None) -> str | None:
    if isinstance(outputs, str):
        return outputs
    if not any(case.agree(outputs, answer) for answer in case.answers.values()):
        return f"differs from {' and '.join(case.answers)}"
    if isinstance(when_fixed, str):
        return f"with fixed sizes, {when_fixed}"
    if when_fixed is not None and not case.agree(when_fixed, outputs):
        return "differs from itself with fixed sizes"
    return None


def agreement(case: Case, outputs: list[Array]) -> str:
    sides = " and ".join(oracle for oracle, answer in case.answers.items() if case.agree(outputs, answer))
    return (
        f"agree with {sides}"
        if case.is_undisputed()
        else f"disputed {case.nodes[-1].op_type}: agree with {sides}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--precast", type=Path, required=True, help="the command to test")
    parser.add_argument(
        "--first", type=int, default=0, help="the number of the first case, which is its seed"
    )
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        choices=sorted({step.draw.__name__ for step in STEPS}),
        metavar="STEP",
        help="the steps to draw from, by their functions' names",
    )
    parser.add_argument("--keep", type=Path, help="a folder for the model, inputs and answers of odd cases")
    arguments = parser.parse_args()

    verdicts: dict[str, list[int]] = defaultdict(list)
    numbers = range(arguments.first, arguments.first + arguments.count)
    for batch_number, batch in itertools.groupby(numbers, lambda number: number // BATCH):
        drawn = [draw(number, arguments.only) for number in batch]
        verdicts["left out, as no oracle runs them"] += [case.number for case in drawn if not case.answers]
        cases = [case for case in drawn if case.answers]
        symbolic = [case for case in cases if case.dims and batch_number % 2 == 0]
        fixed = dict(run(arguments.precast, symbolic, fixed=True))
        verdicts["also run with fixed sizes"] += [case.number for case in symbolic]
        for case, outputs in run(arguments.precast, cases):
            why = difference(case, outputs, fixed.get(case))
            verdict = DIFFER if why or isinstance(outputs, str) else agreement(case, outputs)
            verdicts[verdict].append(case.number)
            if why:
                operators = " ".join(node.op_type for node in case.nodes)
                print(f"case {case.number} (opset {case.opset}: {operators}): {why}", flush=True)
            if arguments.keep and (verdict == DIFFER or not case.is_undisputed()):
                save([case], arguments.keep / str(case.number))
                save_answers(case, arguments.keep / str(case.number))
    for verdict, given in sorted(verdicts.items()):
        print(f"{len(given):6} {verdict}, such as {given[:3]}")
    return int(DIFFER in verdicts)


if __name__ == "__main__":
    sys.exit(main())
