"""Run the suites on an NVIDIA card, measure it beside PyTorch, and write one report."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.spills import MULTIPROCESSORS
from bench.workloads import F32, INT8, OTHERS, PRECISIONS

from .kit import Kit
from .layers import LAYERS, layers, read_grid
from .models import models
from .registers import ptxas
from .session import Session
from .suites import SUITES, suites

# Each part, with the seconds that it gets unless the command line says.
PARTS: dict[str, tuple[Callable[[Session], str], float]] = {
    "suites": (suites, 1800),
    "models": (models, 900),
    "layers": (layers, 120),
    "ptxas": (ptxas, 900),
}
USUAL_PARTS = ["suites", "models"]


def part(word: str) -> tuple[str, float]:
    name, _, seconds = word.partition("=")
    if name not in PARTS:
        raise argparse.ArgumentTypeError(f"no part is called {name}; there are {', '.join(PARTS)}")
    return name, float(seconds or PARTS[name][1])


def arguments() -> argparse.Namespace:
    parts = "".join(f"\n  {name:10}{run.__doc__}" for name, (run, _) in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="cargo xtask card",
        description=__doc__,
        epilog=f"parts:{parts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument

    def several(
        flag: str, help: str, choices: list[str] | None = None, kind: Callable[[str], object] = str
    ) -> None:
        add(flag, nargs="+", type=kind, choices=choices, metavar=flag[2:-1].upper(), help=help)

    add(
        "parts", nargs="*", type=part, metavar="PART[=SECONDS]", help="in this order (default: suites models)"
    )
    add("--out", type=Path, default=Path("card-report"), help="the report's folder (default: %(default)s)")
    add("--pack", type=Path, metavar="FILE.tar.zst", help="run nothing, and write all that a run needs")
    add("--profile", default="release", help="cargo's profile for the programs that are timed")
    several("--devices", "default: cuda:0 opencl:0; all but the first are timed in f32 at batch 1 only")
    several("--suites", f"of {', '.join(SUITES)}", list(SUITES))
    add("--share", type=int, default=1, metavar="N", help="run one in N of each suite's jobs")
    several("--models", "of the zoo", F32 + INT8 + OTHERS)
    several("--precisions", "default: f32 f16 bf16 tf32, and f16 for `layers`", PRECISIONS)
    add("--batches", nargs="+", type=int, default=[1, 32], metavar="N", help="default: 1 32")
    add("--no-pytorch", action="store_true", help="time precast alone")
    several("--layers", f"such as {LAYERS[0]} or {LAYERS[-1]}, or a model of the zoo")
    several("--knobs", "grids of settings for `layers`, such as 'height=32,64 width=64,128'", kind=read_grid)
    several("--targets", "for `ptxas` (default: cuda-sm75 cuda-sm80 cuda-sm90)", list(MULTIPROCESSORS))
    add("--kit", type=Path, required=True, help=argparse.SUPPRESS)
    add("--build", action="store_true", help=argparse.SUPPRESS)
    add("--from", dest="start", type=Path, default=Path(), help=argparse.SUPPRESS)
    parser.set_defaults(devices=["cuda:0", "opencl:0"], suites=list(SUITES))
    return parser.parse_args()


def main() -> None:
    options = arguments()
    kit, parts = Kit(options.kit.resolve()), options.parts or [*map(part, USUAL_PARTS)]
    if options.build:
        kit.build(options.profile, options.suites if "suites" in dict(parts) else [])
    if options.pack:
        return kit.pack(options.start / options.pack, options.models or F32 + INT8 + OTHERS)
    with tempfile.TemporaryDirectory() as scratch:
        # No tuning result of the user's may count, and NumPy's own threads would spin beside the engines.
        os.environ |= {"PRECAST_CACHE": f"{scratch}/cache", "OPENBLAS_NUM_THREADS": "1"}
        session = Session(kit, options, Path(scratch), options.start / options.out)
        for name, seconds in parts:
            run, start = PARTS[name][0], time.monotonic()
            session.deadline = start + seconds
            session.say(f"## {run.__doc__}\n")
            session.say(session.attempt(name, run, session) or "")
            session.say(f"This took {time.monotonic() - start:.0f} s.\n")
    if session.faults:
        session.say("## Faults\n\n" + "".join(f"- {fault}\n" for fault in session.faults))
    sys.exit(bool(session.faults))


main()
