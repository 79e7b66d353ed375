"""Threads, other processes and Ctrl-C."""

import contextlib
import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from models import COUNTER, DIGITS, IMAGES
from processes import SECONDS

import precast
import precast.onnxruntime as ort

# Enough work for the pool's threads to share.
MANY = np.tile(IMAGES, (50, 1, 1, 1))


def test_threads_share_a_model() -> None:
    model = precast.load(DIGITS, threads=2)
    expected = model.run({"image": MANY})["probabilities"]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: model.run({"image": MANY[:n]})["probabilities"], range(1, 200))
        for result in results:
            np.testing.assert_allclose(result, expected[: len(result)], atol=1e-6)


def test_a_run_releases_the_gil_and_holds_its_session_until_a_signal_ends_it() -> None:
    session = precast.load(COUNTER).session()

    def interrupt_once_it_runs() -> None:
        while True:
            try:
                time.sleep(0.01)
                session.reset()
            except precast.InputError as error:
                assert "in use" in str(error)
                return signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        session.run({"trips": 2**62})
    assert session.run({"trips": 3}) == {"count": 3}


def test_a_submitted_run_is_polled_waited_for_and_cancelled() -> None:
    session = precast.load(COUNTER).session()
    endless = session.submit({"trips": 2**62})
    with pytest.raises(TimeoutError):
        endless.result(timeout=0.01)
    with pytest.raises(precast.InputError, match="pending run"):
        session.reset()
    assert not endless.done()
    threading.Thread(target=endless.cancel).start()
    for _ in range(2):
        with pytest.raises(precast.CancelledError):
            endless.result(SECONDS)

    session.submit({"trips": 2**62})  # It is dropped, and so cancelled.
    trips = np.array(3)
    short = session.submit({"trips": trips})
    trips[...] = 2**62
    assert short.result(SECONDS) == short.result() == {"count": 3} and short.done()


def test_ctrl_c_cancels_the_run_that_is_waited_for() -> None:
    endless = precast.load(COUNTER).session().submit({"trips": 2**62})

    def interrupt(seconds: float) -> None:
        signal.raise_signal(signal.SIGINT)

    run = endless._run
    endless._run = Mock(wait=interrupt, cancel=run.cancel)
    with pytest.raises(KeyboardInterrupt):
        endless.result()
    endless._run = run
    with pytest.raises(precast.CancelledError):
        endless.result(SECONDS)


def test_terminate_stops_only_the_runs_that_have_those_options() -> None:
    session = ort.InferenceSession(COUNTER)
    options = [ort.RunOptions(), ort.RunOptions()]
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(session.run, None, {"trips": np.array(2**62)}, own) for own in options]
        try:
            # Were it too soon, they would only fail to start.
            time.sleep(0.2)
            options[0].terminate = True
            assert "terminate" in str(runs[0].exception(SECONDS)) and not runs[1].done()
        finally:
            options[0].terminate = options[1].terminate = True
    options[0].terminate = False
    assert session.run(None, {"trips": np.array(3)}, options[0]) == [3]


def test_a_copy_of_run_options_terminates_only_its_own_runs() -> None:
    session, options = ort.InferenceSession(COUNTER), ort.RunOptions()
    for other in (copy.copy(options), copy.deepcopy(options), pickle.loads(pickle.dumps(options))):
        other.terminate = True
        assert session.run(None, {"trips": np.array(3)}, options) == [3]


def digits(model: precast.Model) -> list[int]:
    return model.run({"image": MANY})["digit"][:10].tolist()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_is_pickled_for_other_processes(method: str) -> None:
    models = [precast.load(DIGITS, threads=2), precast.load(DIGITS.read_bytes())]
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(digits, models).get(SECONDS) == [list(range(10))] * 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_runs_a_model_that_other_threads_were_running_at_the_fork() -> None:
    model, is_over = precast.load(DIGITS, threads=2), threading.Event()

    def keep_running() -> None:
        while not is_over.is_set():
            digits(model)

    threading.Thread(target=keep_running, daemon=True).start()
    try:
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: sys.exit(digits(model) != list(range(10))), daemon=True
            )
            child.start()
            child.join(SECONDS)
            assert child.exitcode == 0
    finally:
        is_over.set()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import precast, sys; precast.compile(sys.argv[1], sys.argv[3])"],
        ["-m", "precast", "compile"],
    ],
    ids=["function", "command"],
)
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_ends_a_compile_and_leaves_the_old_file(
    arguments: list[str], send: Callable[[int, int], None], tmp_path: Path
) -> None:
    out, compiler, started = tmp_path / "out.precast", tmp_path / "cc", tmp_path / "started"
    out.write_text("old")
    os.mkfifo(started)
    compiler.write_text(f"#!/bin/sh\necho > {started}\nexec sleep {2 * SECONDS}\n")
    compiler.chmod(0o755)
    with subprocess.Popen(
        [sys.executable, *arguments, str(DIGITS), "-o", str(out)],
        env=os.environ | {"PRECAST_CC": str(compiler)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            started.read_text()
            send(process.pid, signal.SIGINT)
            assert process.wait(SECONDS) == -signal.SIGINT
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.stderr and b"Error" not in process.stderr.read()
    assert out.read_text() == "old"
