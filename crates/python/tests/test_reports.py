"""Inspecting, verifying, profiling and exporting, the compiler's notes, and device buffers."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from models import COMMANDS, DIGITS
from processes import run

import precast


def test_inspect_gives_what_the_command_prints(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "precast", "inspect", DIGITS]
    report = precast.inspect(DIGITS)
    assert (report, str(report)) == (json.loads(run(*command, "--json")), run(*command).rstrip())
    assert report["inputs"][0]["shape"] == ["batch", 1, 8, 8] and not report["variants"]
    compiled = precast.inspect(DIGITS.read_bytes(), dims={"batch": 2}, targets="spirv")
    assert compiled["inputs"][0]["shape"][0] == 2 and compiled["variants"][0]["target"] == "spirv"
    (tmp_path / "cut.precast").write_bytes(b"\0" * 99)
    with pytest.raises(precast.ArtifactError, match=r"cut\.precast"):
        precast.inspect(tmp_path / "cut.precast")


def test_verify_reports_a_difference_and_raises_for_a_mistake() -> None:
    model, inputs = COMMANDS / "add.onnx", {"a": [1.0, 2.0], "b": np.array([3, 4], np.float32)}
    with pytest.warns(UserWarning, match='converted input "a"'):
        right = precast.verify(model, inputs, expected={"sum": [4.0, 6.0]})
    assert right["ok"] and "1 of 1 tensors agree" in str(right)
    inputs["a"] = np.array([1, 2], np.float32)
    wrong = precast.verify(model, inputs, expected={"sum": [4.0, 6.5]})
    assert not wrong["ok"] and wrong["expected"][0]["worst_element"]["index"] == [1]
    assert precast.verify(model, inputs, expected={"sum": [4.0, 6.5]}, tolerance=0.5)["ok"]
    with pytest.raises(precast.InputError, match="tolerance"):
        precast.verify(model, inputs, tolerance=float("nan"))
    with pytest.raises(precast.InputError, match="needs the inputs"):
        precast.verify(model, expected={"sum": [4.0]})


def test_a_profile_names_the_models_nodes() -> None:
    profile = precast.load(COMMANDS / "add.onnx").profile({"a": [1.0] * 5, "b": [2.0] * 5}, runs=3)
    assert [(kernel["nodes"], kernel["bytes"]) for kernel in profile["kernels"]] == [(["join"], 60)]
    assert "GFLOP/s" in str(profile)


def test_a_model_is_written_as_a_static_library(tmp_path: Path) -> None:
    precast.compile_static_library(COMMANDS / "add.onnx", tmp_path, name="sum", targets="x86-64")
    assert "sum_library" in (tmp_path / "sum.h").read_text()
    [variant] = precast.inspect(tmp_path / "sum.c.precast")["variants"]
    assert (variant["target"], variant["format"]) == ("x86-64", "linked")
    with pytest.raises(precast.InputError, match="not for spirv"):
        precast.compile_static_library(COMMANDS / "add.onnx", tmp_path, targets="spirv")


def test_a_model_is_exported_as_c(tmp_path: Path) -> None:
    needs = precast.export_c(DIGITS, tmp_path, name="digits", pools={"sram": 1 << 16}, dims={"batch": 1})
    assert 0 < needs.ram_bytes <= 1 << 16 and needs.constant_bytes > 0
    assert "sram" in (tmp_path / "digits.h").read_text().lower()
    assert (needs.unpatched_ram_bytes, needs.patched_layers, needs.streamed_layers) == (needs.ram_bytes, 0, 0)
    with pytest.raises(precast.InputError, match="at least") as refusal:
        precast.export_c(DIGITS, tmp_path, pools={"sram": 64}, dims={"batch": 1})
    least = int(str(refusal.value).split("at least ")[1].split()[0])
    fitted = precast.export_c(DIGITS, tmp_path, pools={"sram": least}, dims={"batch": 1})
    assert fitted.ram_bytes <= least < fitted.unpatched_ram_bytes == needs.ram_bytes
    assert fitted.patched_layers > 0 and fitted.extra_instructions_percent > 0


def test_notes_go_to_a_listener_or_become_warnings() -> None:
    notes = []
    model = precast.load(COMMANDS / "add.onnx", precision="f16", notes=lambda note: notes.append(note))
    assert len(notes) == 1 and "f16 changes nothing" in notes[0]
    with pytest.warns(UserWarning, match="f16 changes nothing"):
        pickle.loads(pickle.dumps(model))


def test_tensors_stay_in_device_buffers() -> None:
    model = precast.load(COMMANDS / "add.onnx")
    a, large, session = model.buffer([2], np.float32), model.buffer([5], "float32"), model.session()
    a.write([1, 2])
    total = session.run_into({"a": a, "b": [10, 20]}, {"sum": large})["sum"]
    assert (total.read().tolist(), large.read().tolist()) == ([11, 22], [11, 22, 0, 0, 0])
    assert model.run({"a": total, "b": a})["sum"].tolist() == [12, 24]
    with pytest.raises(precast.InputError, match="shares memory"):
        session.run_into({"a": total, "b": a}, {"sum": large})
    with pytest.raises(precast.InputError, match="wrong type"):
        model.run({"a": a, "b": model.buffer([2], np.int32)})
    with pytest.raises(precast.InputError, match="shape"):
        a.write([1, 2, 3])
    with pytest.raises(precast.InputError, match="object"):
        model.buffer([1], object)
