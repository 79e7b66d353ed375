"""Tensors that are already on an NVIDIA card, and the stand-in's CUDA provider.

The test driver does no work until it is waited for, so there a missing wait is a wrong result.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from models import COMMANDS, written

import precast
import precast.onnxruntime as ort

pytestmark = pytest.mark.cuda

# Gives 10, 20 or 30 for each of the indices 0, 1 and 2.
LOOKUP = COMMANDS / "lookup.onnx"
CUDA = ["CUDAExecutionProvider", "CPUExecutionProvider"]


class Card:
    """What another library would do with the driver: it has memory and a stream of its own on `cuda:0`."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.context = self.make("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxPushCurrent_v2", self.context)
        self.stream, self.event = self.make("cuStreamCreate", 1), self.make("cuEventCreate", 2)
        self._memory, self._used = self.make("cuMemAlloc_v2", c_size_t(4096)), 0

    def call(self, function: str, *arguments: object) -> None:
        assert getattr(self._driver, function)(*arguments) == 0, function

    def make(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    def tensor(self, values: list[int], dtype: str = "int32", offset: int = 0) -> Tensor:
        """A vector whose bytes are only queued to be written, on the stream."""
        array, address = np.array(values, dtype), (self._memory.value or 0) + self._used + offset
        self._used += 256
        for position, byte in enumerate(array.tobytes()):
            self.call("cuMemsetD8Async", c_uint64(address + position), byte, c_size_t(1), self.stream)
        return Tensor(self, address, array)

    def read(self, address: int, count: int) -> list[float]:
        array = np.empty(count, np.float32)
        self.call("cuStreamSynchronize", self.stream)
        self.call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))
        return list(array)

    def close(self) -> None:
        self.call("cuCtxSynchronize")
        self.call("cuMemFree_v2", self._memory)
        self.call("cuEventDestroy_v2", self.event)
        self.call("cuStreamDestroy_v2", self.stream)
        assert self.make("cuCtxPopCurrent_v2").value == self.context.value
        self.call("cuDevicePrimaryCtxRelease_v2", 0)


def managed_tensor(capsule: object) -> Any:
    """The words of a `DLManagedTensor`: the address is the first, and the device the second."""
    pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (c_uint64 * 8).from_address(pointer(capsule, b"dltensor"))


class Tensor:
    """A DLPack tensor of that library's, which NumPy describes as if it were `like`."""

    def __init__(self, card: Card, address: int, like: Any, device: tuple[int, int] = (2, 0)) -> None:
        self.card, self.address, self.like, self.device = card, address, like, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, stream: int | None = None, **_: object) -> object:
        if self.device[0] == 2:
            self.card.call("cuEventRecord", self.card.event, self.card.stream)
            self.card.call("cuStreamWaitEvent", c_void_p(stream or 1), self.card.event, 0)
        capsule = self.like.__dlpack__()
        managed_tensor(capsule)[:2] = [self.address, self.device[0] | self.device[1] << 32]
        return capsule

    def read(self) -> list[float]:
        return self.card.read(self.address, self.like.size)


@pytest.fixture(scope="module")
def lookup() -> precast.Model:
    return precast.load(LOOKUP, device="cuda:0")


@pytest.fixture
def card() -> Iterator[Card]:
    card = Card()
    yield card
    gc.collect()
    card.close()


def names(model: precast.Model) -> tuple[str, str]:
    return model.inputs[0].name, model.outputs[0].name


def test_tensors_go_in_and_out_after_the_callers_work(lookup: precast.Model, card: Card) -> None:
    (ids, found), session = names(lookup), lookup.session()
    # One that is not aligned for kernels is copied on the card.
    for offset in (0, 4):
        assert lookup.run({ids: card.tensor([2, 0, 1], offset=offset)})[found].tolist() == [30, 10, 20]
        destination = card.tensor([-1] * 3, "float32", offset)
        start = session.run_into({ids: card.tensor([1, 2])}, {found: destination})[found]
        assert (destination.read(), start.read().tolist()) == ([20, 30, -1], [20, 30])
    assert session.submit({ids: card.tensor([1])}).result()[found].tolist() == [20]
    assert lookup.run({ids: Tensor(card, 0, np.zeros(0, np.int32))})[found].shape == (0,)
    assert card.make("cuCtxGetCurrent").value == card.context.value


@pytest.mark.parametrize("is_default", [True, False])
def test_an_output_is_not_reused_while_its_consumer_has_work_on_it(
    lookup: precast.Model, card: Card, is_default: bool
) -> None:
    (ids, found), stream = names(lookup), c_void_p(1) if is_default else card.stream
    output, kept = lookup.run_on_device({ids: [0, 2]})[found], card.tensor([0, 0], "float32")
    assert (output.shape, output.dtype.name, output.__dlpack_device__()) == ((2,), "float32", (2, 0))
    assert kept.read() == [0, 0]
    capsule = output.__dlpack__(stream=stream.value)
    address = managed_tensor(capsule)[0]
    del output
    assert lookup.run_on_device({ids: [2, 2]})[found].read().tolist() == [30, 30]
    card.call("cuMemcpyAsync", c_uint64(kept.address), c_uint64(address), c_size_t(8), stream)
    del capsule
    again = lookup.run_on_device({ids: [1, 1]})[found]
    assert (card.read(address, 2), again.read().tolist(), kept.read()) == ([20, 20], [20, 20], [10, 30])


def test_pinned_memory_is_the_hosts(lookup: precast.Model, card: Card) -> None:
    (ids, found), array = names(lookup), np.array([2, 1], np.int32)
    for kind in (3, 11):
        assert lookup.run({ids: Tensor(card, array.ctypes.data, array, (kind, 0))})[found].tolist() == [
            30,
            20,
        ]


def test_a_tensor_that_does_not_suit_is_refused(lookup: precast.Model, card: Card) -> None:
    (ids, found), given, array = names(lookup), card.tensor([0, 1, 2, 0]), np.zeros(4, np.int32)
    for model, value, words in [
        (lookup, card.tensor([0], "float32"), "wrong type: it is float32"),
        (lookup, Tensor(card, given.address, array[::2]), "contiguous"),
        (lookup, Tensor(card, array.ctypes.data, array), "is not in CUDA memory of cuda:0"),
        (lookup, Tensor(card, given.address, array, (2, 99)), "CUDA_ERROR_INVALID_DEVICE"),
        (precast.load(LOOKUP), given, "is on cuda:0, and the model on cpu"),
    ]:
        with pytest.raises(precast.Error, match=words):
            model.run({ids: value})
    with pytest.raises(precast.InputError, match="shares memory"):
        lookup.session().run_into(
            {ids: given}, {found: Tensor(card, given.address + 12, np.zeros(4, np.float32))}
        )
    with pytest.raises(BufferError, match="only a buffer on a CUDA device"):
        precast.load(LOOKUP).buffer([1], "float32").__dlpack__()


def test_the_provider_is_chosen_as_onnx_runtime_chooses_it(lookup: precast.Model) -> None:
    (ids, _), session = names(lookup), ort.InferenceSession(LOOKUP, providers=ort.get_available_providers())
    assert (session.get_providers(), ort.get_device()) == (CUDA, "GPU")
    assert session._model.variant().startswith("cuda-sm")
    assert session.run(None, {ids: np.array([1], np.int32)})[0].tolist() == [20]
    with pytest.warns(UserWarning, match="CUDA_ERROR_INVALID_DEVICE"):
        session.set_providers(CUDA, [{"device_id": "99"}, {}])
    assert session.get_providers() == CUDA[1:] and not session._model.variant().startswith("cuda")
    assert ort.InferenceSession(LOOKUP, providers=CUDA[::-1]).get_providers() == CUDA[1:]


@pytest.mark.parametrize("names_stream", [True, False])
def test_a_binding_takes_addresses_and_values_on_the_card(
    lookup: precast.Model, card: Card, names_stream: bool
) -> None:
    options = {"user_compute_stream": str(card.stream.value)} if names_stream else {}
    (ids, found), session = names(lookup), ort.InferenceSession(LOOKUP, providers=[(CUDA[0], options)])
    binding, destination = session.io_binding(), card.tensor([-1, -1], "float32")
    binding.bind_input(ids, "cuda", 0, np.int32, [2], card.tensor([2, 1]).address)
    binding.bind_output(found, "cuda", 0, np.float32, [2], destination.address)
    session.run_with_iobinding(binding)
    assert destination.read() == [30, 20]
    binding.bind_output(found, "cuda", 0, np.int32, [2], destination.address)
    with pytest.raises(ort.InvalidArgument, match=r"is float32\[2\], and is bound to int32\[2\]"):
        session.run_with_iobinding(binding)

    value = ort.OrtValue.ortvalue_from_numpy(np.array([0, 0], np.int32), "cuda", 0)
    value.update_inplace(ort.OrtValue.from_dlpack(card.tensor([1, 0])))
    binding.bind_ortvalue_input(ids, value)
    for device in ("cpu", "cuda"):
        binding.bind_output(found, device)
        session.run_with_iobinding(binding)
        [output], [copy] = binding.get_outputs(), binding.copy_outputs_to_cpu()
        assert (output.device_name(), output.shape(), copy.tolist()) == (device, [2], [20, 10])
    assert card.read(output.data_ptr(), 2) == [20, 10]

    # The output replaces the input.
    binding.bind_output(found, "cuda", 0, np.float32, [2], value.data_ptr())
    session.run_with_iobinding(binding)
    assert value.numpy().view(np.float32).tolist() == [20, 10]


def test_each_run_waits_for_what_has_since_been_queued_for_a_value(lookup: precast.Model, card: Card) -> None:
    (ids, found), session = names(lookup), ort.InferenceSession(LOOKUP, providers=CUDA)
    binding, given = session.io_binding(), card.tensor([0])
    binding.bind_ortvalue_input(ids, ort.OrtValue.from_dlpack(given))
    binding.bind_output(found)
    for index in (1, 2, 0):
        card.call("cuMemsetD8Async", c_uint64(given.address), index, c_size_t(1), card.stream)
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [10 * index + 10]


def test_pytorch_exports_a_tensor_with_its_card_current(lookup: precast.Model, card: Card) -> None:
    (ids, found), torch, given = names(lookup), mock.MagicMock(Tensor=Tensor), card.tensor([1])
    scope, export = torch.cuda.device.return_value, given.__dlpack__

    def exported(**options: Any) -> object:
        torch.cuda.device.assert_called_with(0)
        assert scope.__enter__.call_count == scope.__exit__.call_count + 1
        return export(**options)

    scope.__exit__.return_value = False
    with mock.patch.dict(sys.modules, torch=torch), mock.patch.object(given, "__dlpack__", exported):
        assert lookup.run({ids: given})[found].tolist() == [20]


def test_a_model_that_the_card_cannot_load_goes_to_the_cpu(lookup: precast.Model, tmp_path: Path) -> None:
    precast.compile(LOOKUP, artifact := tmp_path / "cpu.precast")
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available.*cannot run") as caught:
        session = ort.InferenceSession(artifact, providers=CUDA)
    assert ([warning.filename for warning in caught], session.get_providers()) == ([__file__], CUDA[1:])
    assert session.run(None, {names(lookup)[0]: [1]})[0].tolist() == [20]


def test_a_card_is_listed_only_if_it_can_be_seen(monkeypatch: pytest.MonkeyPatch) -> None:
    def device(visible: str) -> str:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert (CUDA[0] in ort.get_available_providers()) == (ort.get_device() == "GPU")
        return ort.get_device()

    assert [device(visible) for visible in ("", "-1", "-1,0", "0,-1")] == ["CPU", "CPU", "CPU", "GPU"]
    nvml, count = mock.Mock(), ort._providers._card_count.__wrapped__
    nvml.nvmlDeviceGetCount_v2.side_effect = lambda out: setattr(out.contents, "value", 2)
    monkeypatch.setattr(ort._providers, "_card_count", count)
    with mock.patch("ctypes.CDLL", return_value=nvml):
        nvml.nvmlInit_v2.return_value = 0
        assert [device(visible) for visible in ("1", "2", "GPU-8f")] == ["GPU", "CPU", "GPU"]
        # NVML_ERROR_DRIVER_NOT_LOADED
        nvml.nvmlInit_v2.return_value = 9
        assert device("0") == "CPU"


def test_numbers_stay_on_the_card_beside_outputs_that_cannot() -> None:
    model = written(
        """(float[2] x, string[1] name)
        => (float[2] y, string[1] label, seq(float[2]) all, optional(float[2]) none) {
            y = Neg(x)
            label = Identity(name)
            all = SequenceConstruct(x, y)
            none = Optional<type = float[2]>()
        }"""
    )
    session = ort.InferenceSession(model, providers=CUDA)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(np.array([1, 2], np.float32), "cuda"))
    binding.bind_cpu_input("name", np.array(["a"], object))
    for port in session.get_outputs():
        binding.bind_output(port.name, "cuda")
    session.run_with_iobinding(binding)
    assert [output.device_name() for output in binding.get_outputs()] == ["cuda", "cpu", "cpu", "cpu"]
    y, label, both, none = binding.copy_outputs_to_cpu()
    assert (y.tolist(), label.tolist(), len(both), none is None) == ([-1, -2], ["a"], 2, True)
    binding.bind_ortvalue_output("none", binding.get_outputs()[0])
    with pytest.raises(ort.InvalidArgument, match='"none" is an empty optional'):
        session.run_with_iobinding(binding)


@pytest.mark.card
def test_pytorchs_tensors_pass_on_its_own_streams(lookup: precast.Model) -> None:
    torch, (ids, found), session = importlib.import_module("torch"), names(lookup), lookup.session()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            given, destination = (
                torch.zeros(4, dtype=torch.int32, device="cuda"),
                torch.empty(4, device="cuda"),
            )
            for index in (1, 2, 0):
                # The card spins for some milliseconds before it writes the indices.
                torch.cuda._sleep(10_000_000)
                session.run_into({ids: given.fill_(index)}, {found: destination})
                assert destination.tolist() == [10 * index + 10] * 4

            output = torch.from_dlpack(lookup.run_on_device({ids: given[::2]})[found])
            torch.cuda._sleep(10_000_000)
            doubled = 2 * output
            del output
            lookup.run_on_device({ids: [2, 2]})
            assert doubled.tolist() == [20, 20]
    assert lookup.run({ids: torch.tensor([2], dtype=torch.int32).pin_memory()})[found].tolist() == [30]


@pytest.mark.card
def test_cupys_arrays_pass(lookup: precast.Model) -> None:
    cupy, (ids, found) = importlib.import_module("cupy"), names(lookup)
    with cupy.cuda.Stream(non_blocking=True):
        output = lookup.run_on_device({ids: cupy.asarray(np.array([2, 0], np.int32))})[found]
        assert cupy.from_dlpack(output).get().tolist() == [30, 10]
