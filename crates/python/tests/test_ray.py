"""`precast.ray` on a real cluster, and what it asks of one."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest
from models import COMMANDS
from processes import OFFLINE, SECONDS, run

import precast


def test_a_worker_on_a_gpu_asks_for_one(monkeypatch: pytest.MonkeyPatch) -> None:
    ray, dataset, model = mock.Mock(), mock.Mock(), COMMANDS / "lookup.onnx"
    monkeypatch.setattr(precast, "ray", None, raising=False)
    with mock.patch.dict(sys.modules, {"ray": ray, "ray.data": ray.data}):
        sys.modules.pop("precast.ray", None)
        predict = importlib.import_module("precast.ray").predict

    def asked(**options: object) -> object:
        predict(dataset, model, **options)
        return dataset.map_batches.call_args.kwargs["num_gpus"]

    assert [asked(device="cuda:0"), asked(device="cuda", gpus=0.25)] == [1, 0.25]
    artifact = ray.put.call_args.args[0].tobytes()
    assert all(f'"cuda-sm{generation}+'.encode() in artifact for generation in (75, 80, 90))
    assert [asked(device="opencl:0", targets="opencl"), asked(targets="host")] == [1, None]
    with pytest.raises(precast.InputError, match='use "cuda:0"'):
        asked(device="cuda:1")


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
