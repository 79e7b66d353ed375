"""`precast.ray` on a real cluster."""

import sys
from pathlib import Path

import pytest
from processes import OFFLINE, run


@pytest.mark.ecosystem
def test_jobs_survive_a_killed_worker() -> None:
    # Left to itself, Ray reports its use, and probes public and cloud addresses to learn where it is.
    run(*OFFLINE, sys.executable, Path(__file__).with_name("cluster.py"), RAY_USAGE_STATS_ENABLED=0)
