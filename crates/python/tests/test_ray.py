"""`precast.ray` on a real cluster."""

import sys
from pathlib import Path

import pytest
from processes import OFFLINE, SECONDS, run


@pytest.mark.ecosystem
def test_jobs_survive_a_killed_worker(tmp_path: Path) -> None:
    # Left to itself, Ray reports its use, and probes public and cloud addresses to learn where it is.
    run(
        *OFFLINE,
        sys.executable,
        Path(__file__).with_name("cluster.py"),
        HOME=tmp_path,
        RAY_USAGE_STATS_ENABLED=0,
        # In spite of its name, this keeps Ray to the loopback address on Linux too.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
        RAY_worker_register_timeout_seconds=SECONDS,
    )
