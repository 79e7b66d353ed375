"""The size of the C library that only runs artifacts."""

import subprocess

from .report import figure, table
from .run import Bench


def library(bench: Bench) -> str:
    """The C library for the CPU alone, stripped"""
    if not bench.wants("small"):
        return ""
    prefix = bench.scratch / "library"
    subprocess.run(["crates/capi/install.sh", "--cpu-only", prefix], check=True, stdout=subprocess.DEVNULL)
    return table(
        [{"file": "libprecast.so", "MB": figure((prefix / "lib/libprecast.so").stat().st_size / 1e6)}]
    )
