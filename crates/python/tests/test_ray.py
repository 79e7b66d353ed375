"""`precast.ray` on a real cluster, and what it asks of one."""

import importlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from models import COMMANDS, written
from processes import OFFLINE, SECONDS, run

import precast


@pytest.fixture
def mocked(monkeypatch: pytest.MonkeyPatch) -> tuple[mock.Mock, Any]:
    """A mock of Ray, and a `predict` that uses it."""
    ray = mock.Mock()
    monkeypatch.setitem(vars(precast), "ray", None)
    with mock.patch.dict(sys.modules, {"ray": ray, "ray.data": ray.data}):
        sys.modules.pop("precast.ray", None)
        return ray, importlib.import_module("precast.ray").predict


def test_a_worker_takes_optionals_and_strings_and_refuses_the_rest(mocked: tuple[mock.Mock, Any]) -> None:
    (ray, predict), dataset = mocked, mock.Mock()
    ray.put.side_effect = ray.get.side_effect = lambda value: value
    model = written(
        """(string[n] name, optional(float[2]) x)
        => (string[n] label, seq(string[n]) all, optional(float[2]) y) {
            label = Identity(name)
            all = SequenceConstruct(name)
            y = Identity(x)
        }"""
    )

    def mapped(batch: dict[str, Any], **options: object) -> dict[str, Any]:
        predict(dataset, model, targets="host", **options)
        [worker], given = dataset.map_batches.call_args
        return {name: x.tolist() for name, x in worker(*given["fn_constructor_args"])(batch).items()}

    names, wanted = np.array(["a\0", "5"], object), ["label", "y"]
    assert mapped({"name": names}, outputs=wanted) == {"label": ["a\0", "5"]}
    assert mapped({"name": names, "x": np.array([1, 2])}, outputs=["y"]) == {"y": [1, 2]}
    with pytest.raises(precast.InputError, match='output "all" is a sequence'):
        mapped({"name": names})
    with pytest.raises(precast.InputError, match='no column "z"'):
        mapped({"name": names}, outputs=wanted, columns={"x": "z"})
    for column, kind in [(np.array([5]), "int"), (np.array(["a", None], object), "NoneType")]:
        with pytest.raises(precast.InputError, match=f'column "name" holds {kind}'):
            mapped({"name": column}, outputs=wanted)


def test_a_worker_on_a_gpu_asks_for_one(mocked: tuple[mock.Mock, Any]) -> None:
    (ray, predict), dataset, model = mocked, mock.Mock(), COMMANDS / "lookup.onnx"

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
