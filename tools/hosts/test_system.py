"""What a user does on the emulated system. `ours` is the command here, and `theirs` the one there."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.workloads import folder
from check_models import DISTANCE, QUANTISED, by_distance, by_elements
from command import Precast, execute

from .system import BASELINE, BUILT, EXE, IS_WINDOWS, ROOT, RUNNER, WIDER, build_c, ours, their_path, theirs

DIGITS, RELEASE = ROOT / "examples/digits", ROOT / "crates/cli/tests/release-0.1.0"
MODEL = DIGITS / "model.onnx"


@pytest.fixture(autouse=True)
def _folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRECAST_CACHE", their_path(tmp_path / "cache"))
    monkeypatch.delenv("PRECAST_CC", raising=False)


def outputs(precast: Precast, model: object, inputs: Path, *flags: str) -> list[np.ndarray]:
    precast("run", model, "--inputs", inputs, "-o", "outputs.npz", *flags)
    return [*np.load("outputs.npz").values()]


def assert_gives(precast: Precast, model: object, inputs: Path, expected: Path, *flags: str) -> None:
    agrees, detail = by_elements(outputs(precast, model, inputs, *flags), [*np.load(expected).values()])
    assert agrees, detail


def assert_reads_digits(precast: Precast, model: object, *flags: str) -> None:
    np.savez("digits.npz", image=np.load(DIGITS / "zero-to-nine.npy"))
    assert_gives(precast, model, Path("digits.npz"), DIGITS / "zero-to-nine-expected.npz", *flags)


def test_the_example_in_c_runs_an_artifact_that_was_compiled_here(tmp_path: Path) -> None:
    ours("compile", MODEL, "-o", "digits.precast", "--target", BASELINE, "--target", WIDER)
    program = build_c(ROOT / "examples/c/read_digit.c", tmp_path)
    assert execute(RUNNER, program, "digits.precast").stdout == "it is a 7, with probability 0.96\n"


def test_every_function_of_the_c_api(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    program = build_c(ROOT / "crates/capi/tests/capi/api.c", tmp_path)
    monkeypatch.chdir(ROOT / "crates/cli/tests/models")
    execute(RUNNER, program, their_path(tmp_path))


def test_the_command_compiles_a_model_once(tmp_path: Path) -> None:
    def entries() -> set[int]:
        assert_reads_digits(theirs, MODEL)
        return {entry.stat().st_ino for entry in (tmp_path / "cache").glob("*.cached")}

    first = entries()
    assert first and entries() == first


def test_it_compiles_for_x86_64_linux_under_a_name_beyond_ascii() -> None:
    theirs("compile", shutil.copy(MODEL, "模型 é.onnx"), "-o", "模型 é.precast", "--target", "x86-64")
    assert_reads_digits(ours, "模型 é.precast")


def test_it_verifies_a_tflite_model_and_exports_it() -> None:
    case = RELEASE / "small"
    model, recorded = case / "model.tflite", ["--inputs", case / "inputs-0.npz"]
    assert theirs.json("verify", model, *recorded, "--expected", case / "expected-0.npz")["ok"]
    for precast, name in ((ours, "here"), (theirs, "there")):
        precast("export-c", model, "-o", name)
    execute("diff", "--recursive", "here", "there")


@pytest.mark.parametrize("model", ["steps/model.onnx", "counter/model.tflite", "small/model.tflite"])
def test_a_released_artifact_says_why_it_cannot_run_and_its_model_does(model: str) -> None:
    """Its code is for x86-64 Linux alone."""
    case = (RELEASE / model).parent
    recorded = case / "inputs-0.npz", case / "expected-0.npz"
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        assert_gives(theirs, case / "model.precast", *recorded, "--artifact")
    assert refusal.value.returncode == 1 and ("linux" if IS_WINDOWS else "x86-64") in refusal.value.stderr
    assert_gives(theirs, RELEASE / model, *recorded)


def test_it_quantises() -> None:
    np.savez("digits.npz", image=np.load(DIGITS / "zero-to-nine.npy"))
    theirs("compile", MODEL, "-o", "int8.precast", "--precision", "int8", "--calibrate", "digits.npz")
    assert outputs(theirs, "int8.precast", Path("digits.npz"))[0].tolist() == [*range(10)]


@pytest.mark.parametrize("side", ["client", "server"])
def test_it_is_one_side_of_a_remote_device(side: str) -> None:
    client, server = (theirs, ours) if side == "client" else (ours, theirs)
    ours("compile", MODEL, "-o", "digits.precast", "--target", "x86-64", "--target", BASELINE)
    theirs("keys", "keys")
    command = [*map(str, server.words), "serve", "--keys", "keys", "--listen", "127.0.0.1:0"]
    if IS_WINDOWS and side == "server":
        refusal = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert refusal.returncode == 1 and "has no fork" in refusal.stderr
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as serving:
        try:
            address = next(
                found for line in serving.stdout or () if (found := re.match(r"listening on (\S+)", line))
            )
            assert_reads_digits(client, "digits.precast", f"--device=remote://{address[1]}", "--keys=keys")
        finally:
            serving.terminate()


def test_the_python_package(tmp_path: Path) -> None:
    prefix = Path(os.environ["PRECAST_TEST_THEIR_PYTHON"])
    python = prefix / ("python.exe" if IS_WINDOWS else "bin/python")
    module, name = ("_native.dll", "_native.pyd") if IS_WINDOWS else ("lib_native.so", "_native.abi3.so")
    shutil.copytree(ROOT / "crates/python/python/precast", "precast", ignore=shutil.ignore_patterns("*.so"))
    Path("precast", name).symlink_to(BUILT / module)
    path = (";" if EXE else ":").join(their_path(part) for part in (tmp_path, prefix / "wheels"))
    execute(RUNNER, python, Path(__file__).with_name("uses_the_package.py"), DIGITS, PYTHONPATH=path)


def test_the_best_variant_for_the_cpu_is_chosen() -> None:
    """Wine shows the real CPU. QEMU emulates the one that is named, and traps what that lacks."""
    if IS_WINDOWS:
        ours("compile", MODEL, "-o", "digits.precast", "--target", "portable")
        cases = [(theirs, chosen(ours))]
    else:
        best = {"cortex-a53": "", "neoverse-n1": "+dotprod", "max": "+dotprod+i8mm+bf16"}
        ours("compile", MODEL, "-o", "digits.precast", *(f"--target=aarch64{more}" for more in best.values()))
        cases = [(theirs.under("env", f"QEMU_CPU={cpu}"), f"aarch64{more}") for cpu, more in best.items()]
    for precast, target in cases:
        assert chosen(precast) == target
        assert_reads_digits(precast, "digits.precast")


def chosen(precast: Precast) -> str:
    variants = precast.json("inspect", "digits.precast")["variants"]
    return next(variant["target"] for variant in variants if variant["chosen"])


@pytest.mark.parametrize("name", os.environ["PRECAST_TEST_ZOO"].split())
def test_a_model_of_the_zoo_that_was_compiled_here(name: str) -> None:
    case = folder(name)
    ours("compile", case / "model.onnx", "-o", "model.precast", "--target", WIDER)
    found = outputs(theirs, "model.precast", case / "inputs.npz")
    Path("model.precast").unlink()
    agrees, detail = by_distance(
        QUANTISED.get(name, DISTANCE), found, [*np.load(case / "expected.npz").values()]
    )
    print(detail)
    assert agrees
