"""The suites that a device must pass, cut into jobs. Each job is a process, as a fault loses its device."""

import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from bench.report import table
from bench.workloads import F32, INT8, OTHERS
from command import execute

from .session import Session

PASSED, FAILED, UNFINISHED = "passed", "failed", "unfinished"
# The ways in which `timeout` ends when it has killed a job.
KILLED = (-9, 128 + 9)

# The compiler's tests with these in their names are of other devices, or of no device.
ELSEWHERE = "filetests:: graphs:: hexagon instructions:: microcontroller:: threads:: on_gpus only_source"


@dataclass(eq=False)
class Job:
    name: str
    command: list[object]
    variables: dict[str, object] = field(default_factory=dict)
    # The model of the zoo that it needs.
    model: str | None = None

    def __str__(self) -> str:
        return self.name


def tests(session: Session, program: str, *filters: str) -> list[Job]:
    command: list[object] = [session.kit / "tests" / program, "--include-ignored", "--nocapture"]
    listed = execute(*command, "--list", *filters).stdout
    if not (names := re.findall(r"(\S+): test", listed)):
        raise LookupError(f"{program} has no test that matches {' '.join(filters)}")
    return [Job(name, [*command, "--exact", name]) for name in names]


def shares(test: Job, count: int, **variables: object) -> list[Job]:
    parts = (f"{number + 1}/{count}" for number in range(count))
    return [Job(f"share {part}", test.command, {"PRECAST_TEST_SHARE": part, **variables}) for part in parts]


def conformance(session: Session, device: str) -> list[Job]:
    return tests(session, "gpu", "cuda::card::" if device.startswith("cuda") else "only_source_conforms")


def emitters(session: Session, device: str) -> list[Job]:
    return tests(
        session, "emit", "gpu::ptx" if device.startswith("cuda") else "gpu::opencl_c", "--skip=another_driver"
    )


def schedules(session: Session, device: str) -> list[Job]:
    """The modules `gpu` and `cuda` name their own devices, which are `opencl:0` and `cuda:0`."""
    skipped = [*ELSEWHERE.split(), "gpu::" if device.startswith("cuda") else "cuda::"]
    chosen = tests(session, "compiler", "on_a_chosen_machine")
    return chosen + tests(session, "compiler", *(f"--skip={word}" for word in skipped))


def onnx(session: Session, device: str) -> list[Job]:
    (test,) = tests(session, "onnx_cases", "every_case")
    return shares(test, 24, PRECAST_TEST_CASES=session.kit / "onnx-cases")


def tflite(session: Session, device: str) -> list[Job]:
    (test,) = tests(session, "tflite", "operators_agree")
    return shares(test, 12, PRECAST_TEST_TFLITE_CASES=session.kit / "tflite-cases")


def zoo(session: Session, device: str) -> list[Job]:
    check = [sys.executable, "-m", "check_models", "--precast", session.kit / "precast", "--device", device]
    return [Job(name, [*check, name], model=name) for name in session.options.models or F32 + INT8 + OTHERS]


def python(session: Session, device: str) -> list[Job]:
    package = session.kit / "crates/python"
    command: list[object] = [sys.executable, "-m", "pytest", "--quiet", package / "tests/test_cuda.py"]
    return [Job("test_cuda.py", command, {"PYTHONPATH": package / "python"})]


SUITES: dict[str, Callable[[Session, str], list[Job]]] = {
    suite.__name__: suite for suite in (conformance, emitters, schedules, onnx, tflite, zoo, python)
}


def suites(session: Session) -> str:
    """The suites, side by side"""
    queues, places = {}, dict[Job, tuple[str, str]]()
    for device, suite in itertools.product(session.devices, session.options.suites):
        if suite == "python" and not device.startswith("cuda"):
            continue
        jobs = session.attempt(f"{suite} on {device}", SUITES[suite], session, device) or []
        queues[suite, device] = jobs[:: session.options.share]
        places |= {job: (suite, device) for job in jobs}
    for job in itertools.chain(*queues.values()):
        if job.model:
            session.model(job.model)
    # No job may hold its core for so long that the others get no turn.
    patience, cases = session.left() * 0.75, Counter[tuple[str, str]]()

    def run(job: Job) -> str:
        suite, device = places[job]
        if job.model:
            session.model(job.model).result()
        variables = {"PRECAST_TEST_DEVICE": device, "PRECAST_TEST_ALL_GPU": 1, **job.variables}
        ended = subprocess.run(
            [str(word) for word in (*session.limit(patience), *job.command)],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            cwd=session.kit.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if counts := re.search(r"(\d+) of the (\d+) that pass on the CPU", ended.stdout):
            cases.update({(device, PASSED): int(counts[1]), (device, "run"): int(counts[2])})
        # A device may refuse a few of ONNX's cases, and the log names them.
        if ended.returncode or (counts and counts[1] != counts[2]):
            session.log(f"{suite} on {device}, {job}: status {ended.returncode}", ended.stdout)
        return PASSED if not ended.returncode else UNFINISHED if ended.returncode in KILLED else FAILED

    # Every suite advances at the same rate, so each has had the same share when the time is up.
    progress = {job: number / len(jobs) for jobs in queues.values() for number, job in enumerate(jobs)}
    outcomes, lines = session.side_by_side(run, sorted(progress, key=progress.__getitem__)), []
    for (suite, device), jobs in queues.items():
        names = {
            kind: [job.name for job in jobs if outcomes.get(job, UNFINISHED) == kind]
            for kind in (PASSED, FAILED, UNFINISHED)
        }
        if jobs:
            lines.append(
                {
                    "suite": suite,
                    "device": device,
                    **{f"jobs {kind}": str(len(names[kind])) for kind in names},
                }
            )
        if names[FAILED]:
            session.fault(f"{suite} fails on {device}: {', '.join(names[FAILED])[:400]}")
        if names[UNFINISHED]:
            session.fault(f"{suite} is unfinished on {device}", "\n".join(names[UNFINISHED]))
    notes = (
        f"\nOf the {cases[device, 'run']:,} ONNX cases that ran on `{device}` and pass on the CPU, "
        f"{cases[device, PASSED]:,} pass.\n"
        for device in session.devices
        if cases[device, "run"]
    )
    return table(lines) + "".join(notes)
