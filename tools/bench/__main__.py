"""Measure precast beside ONNX Runtime and OpenVINO, and write the tables and the chart."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import make_zoo
import public_models

from .groups import GROUPS
from .machine import Machine
from .report import chart
from .run import Bench

MODELS = [*make_zoo.MODELS, *public_models.MODELS]


def main() -> None:
    groups = "".join(f"\n  {name:18}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="cargo xtask bench",
        description=__doc__,
        epilog=f"groups:{groups}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="measure these models only")
    parser.add_argument(
        "-g",
        "--group",
        action="append",
        choices=[*GROUPS, "all"],
        metavar="GROUP",
        help="a group or `all`; may be repeated (default: core)",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the time given to each figure")
    parser.add_argument(
        "--device", help="the OpenCL device for the GPU groups, with this machine's own drivers"
    )
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"no model is called {', '.join(unknown)}; there are {', '.join(MODELS)}")
    chosen = args.group or (["core", "others"] if args.models else ["core"])
    if "scaling" in chosen:
        chosen += ["ceilings", "callers"]

    out = args.programs.parent / "bench"
    out.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        # No tuning result of the user's may count.
        os.environ["PRECAST_CACHE"] = f"{scratch}/cache"
        bench = Bench(
            args.programs, Path(scratch), Machine.measure(Path(scratch)), args.models, args.scale, args.device
        )
        sections = [bench.machine.describe()]
        print(sections[0], flush=True)
        for name, group in GROUPS.items():
            if {name, "all"} & set(chosen) and (table := group(bench)):
                sections.append(f"### {group.__doc__}\n\n{table}")
                print(sections[-1], flush=True)
    (out / "tables.md").write_text("\n".join(sections))
    (out / "chart.svg").write_text(chart(bench.charted))
    print(f"The tables and the chart are in {out}.")
    sys.exit("\n".join(bench.faults) or None)


main()
