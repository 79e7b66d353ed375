"""What the checks for spilled registers share: a table with a row for each model of the zoo."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.workloads import F32, INT8

# Given the command, a model's name and a scratch folder: that model's cells, and whether it passes.
Check = Callable[[str, str, Path], tuple[Sequence[object], bool]]


def report(columns: Sequence[str], check: Check, precast: str, *names: str) -> int:
    """Prints the table for these models, or else for all, and gives the exit status."""
    print(f"| model | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    failures = 0
    for name in names or F32 + INT8:
        with tempfile.TemporaryDirectory() as scratch:
            cells, passes = check(precast, name, Path(scratch))
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
        failures += not passes
    return int(failures > 0)
