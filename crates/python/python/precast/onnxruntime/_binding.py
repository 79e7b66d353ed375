"""ONNX Runtime's own tensors, and the binding of inputs and outputs ahead of a run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._tensors import Array, as_array, numpy_type, own_name
from ._errors import InvalidArgument

# precast's name for each of ONNX's numbered types, from 1 on, with a dash for those that it lacks.
_NAMES = (
    "f32 u8 i8 u16 i16 i32 i64 string bool f16 f64 u32 u64 - - bf16 "
    "f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz u4 i4 f4e2m1 f8e8m0 u2 i2 f6e2m3 f6e3m2"
)
_TYPES = {number: name for number, name in enumerate(_NAMES.split(), 1) if name != "-"}
_NUMBERS = {name: number for number, name in _TYPES.items()}


def type_name(numpy_name: str) -> str:
    """A type as ONNX Runtime spells it."""
    name = {"float32": "float", "float64": "double", "object": "string"}.get(numpy_name, numpy_name)
    return f"tensor({name.replace('_', '')})"


def _check_is_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise NotImplementedError(f'precast.onnxruntime has tensors on "cpu" only, not on "{device_type}"')


def _dtype(element_type: Any) -> np.dtype[Any]:
    """NumPy's type, where the caller may have given ONNX's number for it."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _TYPES:
        raise InvalidArgument(f"precast has no type that ONNX numbers {element_type}")
    return numpy_type(_TYPES[element_type])


def _at_address(element_type: Any, shape: Sequence[int], address: int) -> Array:
    dtype = _dtype(element_type)
    if dtype.hasobject:
        raise InvalidArgument("strings cannot be bound by address")
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument("buffer_ptr is null")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor, which shares its memory with a NumPy array. An output may also be a sequence, or empty."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """A tensor over the array's own memory, if that is row-major."""
        _check_is_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same, with the bits of each element read as another type of that width."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"{data.dtype} cannot be read as {dtype}, whose width is another")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A tensor of zeros."""
        _check_is_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: object) -> OrtValue:
        """A tensor over the memory of a DLPack tensor, if that is row-major."""
        return cls.ortvalue_from_numpy(as_array("the value", data))

    def numpy(self) -> Array:
        """The array."""
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """The type, as in `tensor(float)`."""
        return type_name(self._array.dtype.name)

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return _NUMBERS[own_name(self._array.dtype)]

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The length of the elements."""
        return self._array.nbytes

    def device_name(self) -> str:
        """`cpu`."""
        return "cpu"

    def is_tensor(self) -> bool:
        """Whether it is neither a sequence nor an empty optional."""
        return isinstance(self._array, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        """False."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Whether it is a sequence."""
        return isinstance(contents(self), list)

    def has_value(self) -> bool:
        """False only for an empty optional."""
        return contents(self) is not None

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copies as many elements, of the same type, into the tensor."""
        np.copyto(self._array, np.asarray(data).reshape(self._array.shape), casting="equiv")


def contents(value: object) -> object:
    """What a run takes for a value: an array, a list of them or `None`, if it is an `OrtValue`."""
    return value._array if isinstance(value, OrtValue) else value


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, object] = {}
        # With None, each run makes a new array.
        self._destinations: dict[str, Array | None] = {}
        self._outputs: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Has each run read an array as it then is."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Has each run read a tensor as it then is."""
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Has each run read the memory at an address, which the caller keeps alive."""
        _check_is_cpu(device_type)
        self._inputs[name] = _at_address(element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output in new memory, or in that at an address, which the caller keeps alive."""
        _check_is_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._destinations[name] = _at_address(element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output in a tensor of its type and shape."""
        self._destinations[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return [OrtValue(output) for output in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the last run's outputs, in the order in which they were bound."""
        return [output.copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._destinations.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Does nothing: no copy is ever under way."""

    def synchronize_outputs(self) -> None:
        """Does nothing: no copy is ever under way."""

    def _run(self, run: Callable[[list[str], Mapping[str, object]], list[Array]]) -> None:
        if not self._destinations:
            raise InvalidArgument("no output is bound")
        outputs = run(list(self._destinations), self._inputs)
        for position, (name, destination) in enumerate(self._destinations.items()):
            if destination is not None:
                found, bound = (f"{x.dtype}{list(x.shape)}" for x in (outputs[position], destination))
                if found != bound:
                    raise InvalidArgument(f'output "{name}" is {found}, and is bound to {bound}')
                np.copyto(destination, outputs[position])
                outputs[position] = destination
        self._outputs = outputs


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Copies each tensor of `src` into that of `dst`."""
    if len(src) != len(dst):
        raise InvalidArgument(f"{len(src)} tensors cannot be copied into {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
