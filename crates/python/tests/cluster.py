"""Jobs on a real Ray cluster of one machine. `test_ray.py` runs this where it can reach nothing else."""

import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import ray
from models import COMMANDS, DIGITS, IMAGES

import precast.ray

BLOCKS, ROWS = 12, 1200


def living_workers() -> list[dict[str, Any]]:
    actors = ray._private.state.actors().values()
    return [
        actor for actor in actors if "_Predictor" in actor["ActorClassName"] and actor["State"] == "ALIVE"
    ]


def a_killed_worker_loses_and_doubles_no_row(gate: Path) -> None:
    images = IMAGES

    def read(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        while batch["id"][0] >= ROWS // 2 and not gate.exists():
            time.sleep(0.05)
        return batch | {"pixels": images[batch["id"] % 10]}

    # A share that differs from the workers' keeps Ray from fusing the two steps.
    dataset = ray.data.range(ROWS, override_num_blocks=BLOCKS).map_batches(
        read, batch_size=None, num_cpus=0.25
    )
    results = precast.ray.predict(dataset, DIGITS, columns={"image": "pixels"}, batch_size=50, workers=1)
    batches = iter(results.iter_batches(batch_size=None, prefetch_batches=0))
    seen = [next(batches)]

    (victim,) = living_workers()
    threads = [task.joinpath("comm").read_text() for task in Path(f"/proc/{victim['Pid']}/task").iterdir()]
    assert not any(name.startswith("precast") for name in threads), "one CPU's share needs no pool"
    # It is given the second half of the rows while it is stopped, and so dies with work in hand.
    os.kill(victim["Pid"], signal.SIGSTOP)
    gate.touch()
    time.sleep(3)
    os.kill(victim["Pid"], signal.SIGKILL)
    seen += batches

    assert list(seen[0]) == ["id", "digit", "probabilities"]
    ids, digits = (np.concatenate([batch[column] for batch in seen]) for column in ("id", "digit"))
    assert sorted(ids) == list(range(ROWS)) and (digits == ids % 10).all()


def lists_suit_a_model_with_a_fixed_batch() -> None:
    dataset = ray.data.from_items([{"n": n, "image": IMAGES[n].tolist()} for n in range(10)])
    results = precast.ray.predict(
        dataset, DIGITS, outputs=["digit"], dims={"batch": 4}, targets="host", cpus=2
    )
    assert sorted(results.take_all(), key=lambda row: row["n"]) == [{"n": n, "digit": n} for n in range(10)]
    with pytest.raises(Exception, match='no column "image"'):
        precast.ray.predict(ray.data.range(2), DIGITS, workers=1).take_all()


def a_seed_repeats_a_job_on_any_number_of_workers() -> None:
    dataset = ray.data.from_numpy([np.zeros(6, np.float32)] * 4)

    def drawn(workers: int) -> list[float]:
        results = precast.ray.predict(
            dataset, COMMANDS / "noise.onnx", columns={"x": "data"}, batch_size=3, workers=workers, seed=7
        )
        rows = results.take_all()
        assert list(rows[0]) == ["y"]
        return sorted(row["y"] for row in rows)

    alone = drawn(1)
    assert len(set(alone)) == 24 and alone == drawn(2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # The cluster inherits these, so its workers can neither compile nor find what this process compiles.
        patch.setenv("PRECAST_CC", "/bin/false")
        patch.setenv("PRECAST_CACHE", folder)
        ray.init(
            address="local",
            num_cpus=3,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        patch.undo()
        a_killed_worker_loses_and_doubles_no_row(Path(folder) / "gate")
        lists_suit_a_model_with_a_fixed_batch()
        a_seed_repeats_a_job_on_any_number_of_workers()
        ray.shutdown()


if __name__ == "__main__":
    main()
