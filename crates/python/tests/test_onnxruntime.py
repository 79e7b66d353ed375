"""`precast.onnxruntime` beside the module that it stands in for."""

import ctypes
import inspect
import queue
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from models import COMMANDS, DIGITS, IMAGES, written
from onnxruntime.capi import onnxruntime_pybind11_state
from processes import SECONDS, python, run

import precast
import precast.onnxruntime as ours

either = pytest.mark.parametrize("ort", [onnxruntime, ours], ids=["theirs", "ours"])


def described(session: Any) -> list[object]:
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    fields = ours.ModelMetadata.__annotations__
    metadata = {name: getattr(session.get_modelmeta(), name) for name in fields}
    return [ports, metadata, session.get_providers(), session.get_provider_options()]


def test_a_model_is_described_in_the_same_words() -> None:
    text = "(double[batch, ?, 3] x, bool flag, float16[2] half) => (double[batch, ?, ?] y) { y = Neg(x) }"
    model = onnx.load_from_string(written(text))
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "2", "org.a", 7
    model.doc_string, model.graph.doc_string = "Of the model.", "Of the graph."
    onnx.helper.set_model_props(model, {"description": "An entry.", "names": "{0: 'cat'}"})
    for source in (model.SerializeToString(), DIGITS, str(DIGITS), COMMANDS / "reduce.onnx"):
        theirs = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
        assert described(ours.InferenceSession(source)) == described(theirs)


def test_options_have_the_same_defaults_and_enums_the_same_numbers() -> None:
    for name in ("SessionOptions", "RunOptions"):
        theirs = getattr(onnxruntime, name)()
        for field in (field for field in dir(theirs) if field[0] != "_"):
            if not callable(value := getattr(theirs, field)):
                assert getattr(getattr(ours, name)(), field) == getattr(value, "value", value), field
    for name in (name for name in dir(onnxruntime) if hasattr(getattr(onnxruntime, name), "__members__")):
        ours_, theirs = (getattr(ort, name).__members__ for ort in (ours, onnxruntime))
        assert dict(ours_) == {member: value.value for member, value in theirs.items()}


@either
def test_a_session_is_used_as_packages_use_it(ort: Any, tmp_path: Path) -> None:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "optimised.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 10)
    options.add_free_dimension_override_by_name("absent", 1)
    with pytest.warns(UserWarning, match="ROCMExecutionProvider"):
        providers = [("ROCMExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        session = ort.InferenceSession(DIGITS, sess_options=options, providers=providers)
    assert (ort.get_device(), session.get_inputs()[0].shape) == ("CPU", [10, 1, 8, 8])

    probabilities, digits = session.run(["probabilities", "digit"], {"image": IMAGES.tolist()}, run_options)
    assert digits.tolist() == probabilities.argmax(1).tolist() == list(range(10))
    again = ort.InferenceSession(tmp_path / "optimised.onnx")
    assert again.run(None, {"image": IMAGES})[0].tolist() == list(range(10))
    run_options.terminate = True
    with pytest.raises(Exception, match="terminate"):
        session.run([], {"image": IMAGES}, run_options)


@either
def test_bindings_values_and_callbacks(ort: Any) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, images, room = ort.InferenceSession(DIGITS, options), IMAGES[:2].copy(), np.zeros(2, np.int64)
    binding = session.io_binding()
    binding.bind_input("image", "cpu", 0, np.float32, images.shape, images.ctypes.data)
    binding.bind_output("probabilities")
    binding.bind_output("digit", "cpu", 0, onnx.TensorProto.INT64, [2], room.ctypes.data)
    images[:] = IMAGES[4:6]
    session.run_with_iobinding(binding)
    assert room.tolist() == binding.copy_outputs_to_cpu()[0].argmax(1).tolist() == [4, 5]

    value = ort.OrtValue.ortvalue_from_numpy(images)
    value.update_inplace(IMAGES[7:9])
    (digits,) = session.run_with_ort_values(["digit"], {"image": value})
    assert (digits.data_type(), digits.shape(), digits.numpy().tolist()) == ("tensor(int64)", [2], [7, 8])
    assert ctypes.c_int64.from_address(digits.data_ptr()).value == 7
    assert (digits.element_type(), np.from_dlpack(digits).tolist()) == (onnx.TensorProto.INT64, [7, 8])
    halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.zeros(3, np.uint16), onnx.TensorProto.BFLOAT16
    )
    assert (halves.data_type(), halves.is_tensor_sequence()) == ("tensor(bfloat16)", False)

    answers: queue.Queue[Any] = queue.Queue()
    session.run_async(["digit"], {"image": images}, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=SECONDS)
    assert (outputs[0].tolist(), rest) == ([7, 8], ["mine", ""])


def test_types_have_the_numbers_that_onnx_gives_them() -> None:
    for number in set(onnx.TensorProto.DataType.values()) - {onnx.TensorProto.UNDEFINED}:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
        if dtype.kind in "Oc":
            with pytest.raises(ours.InvalidArgument):
                ours.OrtValue.ortvalue_from_shape_and_type([1], number)
        else:
            value = ours.OrtValue.ortvalue_from_shape_and_type([1], number)
            assert (value.numpy().dtype, value.element_type()) == (dtype, number)


@either
def test_a_run_may_replace_initialisers_that_are_inputs(ort: Any) -> None:
    text = """(float[m, n] x, float[1] gain, int64[1] axes) => (float[?] y) {
        scaled = Mul(x, gain)
        y = ReduceSum<keepdims = 0>(scaled, axes)
    }"""
    gain, axes = np.array([2], np.float32), np.array([0])
    session = ort.InferenceSession(written(text, gain=gain, axes=axes))
    defaulted = [(port.name, port.type, port.shape) for port in session.get_overridable_initializers()]
    assert defaulted == [("gain", "tensor(float)", [1]), ("axes", "tensor(int64)", [1])]
    assert [port.name for port in session.get_inputs()] == ["x"]
    for fed, sums in [({"gain": gain * 5}, [40, 60]), ({}, [8, 12]), ({"axes": axes + 1}, [6, 14])]:
        assert session.run(None, {"x": [[1, 2], [3, 4]], **fed})[0].tolist() == sums


@pytest.mark.parametrize("labels", [[4, -2], ["cat", "dog"]])
def test_an_output_may_be_a_list_of_maps(labels: list[Any]) -> None:
    helper, types = onnx.helper, onnx.TensorProto
    key, kind = (types.STRING, "strings") if isinstance(labels[0], str) else (types.INT64, "int64s")
    node = helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml")
    node.attribute.append(helper.make_attribute(f"classlabels_{kind}", labels))
    entry = helper.make_map_type_proto(key, helper.make_tensor_type_proto(types.FLOAT, []))
    x = helper.make_tensor_value_info("x", types.FLOAT, ["rows", "columns"])
    y = helper.make_value_info("y", helper.make_sequence_type_proto(entry))
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(
        helper.make_graph([node], "maps", [x], [y]), opset_imports=opsets, ir_version=10
    )
    theirs, session = (ort.InferenceSession(model.SerializeToString()) for ort in (onnxruntime, ours))
    assert described(session)[0] == described(theirs)[0]
    inputs = {"x": [[0.25, 0.75], [1, 0], [0.1, 0.9]]}
    assert session.run(None, inputs) == theirs.run(None, inputs)
    with pytest.raises(ours.Fail, match="2 labels"):
        session.run(None, {"x": [[1, 2, 3]]})


@either
def test_the_same_mistakes_raise_the_same_exceptions(ort: Any) -> None:
    errors = onnxruntime_pybind11_state if ort is onnxruntime else ours.capi.onnxruntime_pybind11_state
    for source, kind in [
        ("absent.onnx", errors.NoSuchFile),
        (b"not a model", errors.InvalidProtobuf),
        (written("(float x) => (float y) { y = Teleport(x) }"), errors.InvalidGraph),
    ]:
        with pytest.raises(kind):
            ort.InferenceSession(source)
    session = ort.InferenceSession(DIGITS)
    for names, inputs, kind in [
        (None, {}, ValueError),
        (None, {"image": IMAGES, "other": IMAGES}, errors.InvalidArgument),
        (None, {"image": IMAGES.astype(np.float64)}, errors.InvalidArgument),
        (None, {"image": IMAGES[0]}, errors.InvalidArgument),
        (None, {"image": IMAGES[:, :, 1:]}, errors.InvalidArgument),
        (["absent"], {"image": IMAGES}, errors.InvalidArgument),
    ]:
        with pytest.raises(kind):
            session.run(names, inputs)


def test_an_artifact_makes_a_session(tmp_path: Path) -> None:
    precast.compile(DIGITS, tmp_path / "digits.precast")
    session = ours.InferenceSession(tmp_path / "digits.precast")
    assert session.get_inputs() == [ours.NodeArg("image", "tensor(float)", ["batch", 1, 8, 8])]
    assert session.run(None, {"image": IMAGES})[0].tolist() == list(range(10))
    assert "handwritten" in session.get_modelmeta().description


def test_install_takes_the_name_and_its_submodules() -> None:
    python("""
import importlib.metadata, importlib.util, warnings, precast.onnxruntime as ours
warnings.simplefilter("error")
ours.install()
ours.install()
import onnxruntime, onnxruntime.backend
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi import _pybind_state
assert onnxruntime is ours and InvalidArgument is ours.InvalidArgument
assert _pybind_state.get_available_providers() == ["CPUExecutionProvider"]
assert importlib.util.find_spec("onnxruntime") and onnxruntime.backend.supports_device("CPU")
assert "precast" in str(importlib.metadata.distribution("onnxruntime").locate_file(""))
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert "onnxruntime" in importlib.metadata.packages_distributions()["onnxruntime"]
""")
    assert "already imported" in python("import onnxruntime, precast; precast.onnxruntime.install()")


def test_the_quantiser_of_onnx_runtime_calibrates_on_precast(tmp_path: Path) -> None:
    script = """
import sys, numpy, precast.onnxruntime
precast.onnxruntime.install()
from onnxruntime.quantization import quantize_static
class Reader:
    batches = iter([{"x": numpy.linspace(-1, 1, 64, dtype="f4")[None]}])
    get_next = lambda self: next(self.batches, None)
quantize_static(sys.argv[1], sys.argv[2], Reader())
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""
    python(script, COMMANDS / "dense.onnx", tmp_path / "int8.onnx")
    x = {"x": np.linspace(-1, 1, 64, dtype=np.float32)[None]}
    rough, exact = (precast.load(f).run(x)["y"] for f in (tmp_path / "int8.onnx", COMMANDS / "dense.onnx"))
    assert 0 < np.linalg.norm(rough - exact) < 0.03 * np.linalg.norm(exact)


def test_a_script_runs_unedited_and_so_do_its_children(tmp_path: Path) -> None:
    script = tmp_path / "script.py"
    script.write_text("""
import multiprocessing, sys, onnxruntime
def engine():
    return onnxruntime.get_build_info()
if __name__ == "__main__":
    print(sys.argv[1:], engine())
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(engine) == engine()
""")
    output = run(sys.executable, "-m", "precast.onnxruntime", script, "-m", "word")
    assert output.startswith("['-m', 'word'] precast")


@pytest.mark.parametrize("name", ["external.onnx", "weights.bin"])
def test_the_copy_of_a_model_replaces_none_of_its_files(tmp_path: Path, name: str) -> None:
    files = {"external.onnx": (COMMANDS / "external.onnx").read_bytes(), "weights.bin": bytes(16)}
    for file, contents in files.items():
        (tmp_path / file).write_bytes(contents)
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / name)
    with pytest.raises(precast.Error, match="would destroy"):
        ours.InferenceSession(tmp_path / "external.onnx", options)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()} == files


def test_every_name_that_onnx_runtime_exports_is_there() -> None:
    names = {name for name, x in vars(onnxruntime).items() if name[0] != "_" and not inspect.ismodule(x)}
    assert names - set(dir(ours)) <= {"import_capi_exception"}
    for kind in ("cpu", "cuda", "npu"):
        devices = [ort.OrtDevice.make(kind, 1) for ort in (ours, onnxruntime)]
        assert (
            len(
                {(x.device_type(), x.device_id(), x.device_vendor_id(), x.device_mem_type()) for x in devices}
            )
            == 1
        )
    for use in (ours.LoraAdapter, ours.SparseTensor.sparse_coo_from_numpy):
        with pytest.raises(ours.NotImplemented, match="precast has no"):
            use()


WEIGHTS = np.arange(512, dtype=np.float32)


@pytest.fixture
def split(tmp_path: Path) -> Path:
    """A model that adds `WEIGHTS`, which are in a file beside it."""
    model = onnx.load_from_string(written("(float[512] x) => (float[512] y) { y = Add(x, w) }", w=WEIGHTS))
    model.graph.node[0].doc_string = "No importer reads this."
    (tmp_path / "own").mkdir()
    onnx.save(model, tmp_path / "own/model.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "own/model.onnx"


def weights_of(session: Any) -> list[float]:
    return list(session.run(None, {"x": np.zeros(512, np.float32)})[0])


@either
@pytest.mark.parametrize("way", ["initializer", "external", "file in memory", "folder"])
def test_the_options_give_a_model_its_weights(ort: Any, way: str, split: Path, tmp_path: Path) -> None:
    options, other = ort.SessionOptions(), -WEIGHTS
    value = ort.OrtValue.ortvalue_from_numpy(other)
    match way:
        case "initializer":
            options.add_initializer("w", value)
            options.add_initializer("of another model", value)
        case "external":
            options.add_external_initializers(["w"], [value])
        case "file in memory":
            options.add_external_initializers_from_files_in_memory(["w.bin"], [other], [other.nbytes])
        case "folder":
            other.tofile(tmp_path / "w.bin")
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(tmp_path)
            )
    source = split if way == "initializer" else split.read_bytes()
    if ort is ours:
        options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    assert weights_of(ort.InferenceSession(source, options)) == list(other)
    if ort is ours:
        assert weights_of(onnxruntime.InferenceSession((tmp_path / "copy.onnx").read_bytes())) == list(other)


def test_weights_that_do_not_suit_the_model_are_refused(split: Path) -> None:
    for name, value, words in [("v", WEIGHTS, 'no initialiser called "v"'), ("w", WEIGHTS[:3], "f32.512")]:
        options = ours.SessionOptions()
        options.add_external_initializers([name], [ours.OrtValue.ortvalue_from_numpy(value)])
        with pytest.raises(ours.InvalidArgument, match=words):
            ours.InferenceSession(split, options)


@pytest.mark.parametrize("beside", [[], ["weights.data"]])
def test_the_copy_of_a_model_takes_its_weights_along(split: Path, tmp_path: Path, beside: list[str]) -> None:
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(copy := tmp_path / "copy.onnx")
    for name in beside:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", name)
    ours.InferenceSession(split, options)
    shutil.rmtree(split.parent)
    assert {file.name for file in tmp_path.iterdir()} == {"copy.onnx", *beside}
    for ort in (ours, onnxruntime):
        assert weights_of(ort.InferenceSession(copy)) == list(WEIGHTS)
    assert onnx.load(copy).graph.node[0].doc_string == "No importer reads this."
