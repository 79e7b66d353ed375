"""ONNX Runtime's own tensors, on the host or on a card."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import precast

from .. import _native
from .._buffers import DeviceBuffer, new_buffer, on_device
from .._tensors import Array, as_array, numpy_type, own_name
from ._errors import InvalidArgument, translated

Tensor = Array | DeviceBuffer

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


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except precast.Error as error:
        raise translated(error) from None


def is_cuda(device_type: str) -> bool:
    """Whether a kind of device is `cuda`, and not `cpu`."""
    if device_type not in ("cpu", "cuda"):
        raise NotImplementedError(
            f'precast.onnxruntime has tensors on "cpu" and "cuda", not on "{device_type}"'
        )
    return device_type == "cuda"


def _dtype(element_type: Any) -> np.dtype[Any]:
    """NumPy's type, where the caller may have given ONNX's number for it."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _TYPES:
        raise InvalidArgument(f"precast has no type that ONNX numbers {element_type}")
    return numpy_type(_TYPES[element_type])


def at_host_address(element_type: Any, shape: Sequence[int], address: int) -> Array:
    """An array over memory that the caller keeps alive."""
    dtype = _dtype(element_type)
    if dtype.hasobject:
        raise InvalidArgument("strings cannot be bound by address")
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument("buffer_ptr is null")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def at_card_address(
    element_type: Any, shape: Sequence[int], address: int, card: int, stream: int | None
) -> DeviceBuffer:
    """The same on a card. Runs wait for `stream`, or with none, for every stream."""
    with _translating():
        return new_buffer(
            shape,
            _dtype(element_type),
            lambda length: _native.Memory.from_cuda(None, card, address, length, stream),
        )


def on_host(tensor: Tensor) -> Array:
    """The array itself, or a copy of what is on a card."""
    with _translating():
        return tensor.read() if isinstance(tensor, DeviceBuffer) else tensor


def copy_into(destination: Tensor, source: Tensor) -> None:
    """Copies between two tensors of one type and shape."""
    if isinstance(destination, DeviceBuffer):
        with _translating():
            destination.write(source)
    else:
        np.copyto(destination, on_host(source), casting="equiv")


class OrtValue:
    """A tensor, which shares its memory with a NumPy array or is on a card.

    An output may also be a sequence, or empty.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """A tensor over the array's own memory, if that is row-major, or a copy of it on a card."""
        array = np.asarray(numpy_obj, order="C")
        if not is_cuda(device_type):
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        copy_into(value._tensor, array)
        return value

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
        if _dtype(element_type).hasobject:
            raise InvalidArgument("a tensor of strings cannot be made from a shape; use ortvalue_from_numpy")
        if not is_cuda(device_type):
            return cls(np.zeros(shape, _dtype(element_type)))
        with _translating():
            return cls(
                new_buffer(shape, _dtype(element_type), partial(_native.Memory.zeros, f"cuda:{device_id}"))
            )

    @classmethod
    def from_dlpack(cls, data: object) -> OrtValue:
        """A tensor over the memory of a DLPack tensor, if that is row-major."""
        buffer = on_device("the value", data, may_copy=True, is_kept=True)
        return cls(buffer) if buffer else cls.ortvalue_from_numpy(as_array("the value", data))

    def numpy(self) -> Array:
        """The array, or a copy of what is on a card."""
        return on_host(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._tensor.shape)

    def data_type(self) -> str:
        """The type, as in `tensor(float)`."""
        return type_name(self._tensor.dtype.name)

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return _NUMBERS[own_name(self._tensor.dtype)]

    def data_ptr(self) -> int:
        """The address of the first element."""
        if isinstance(self._tensor, DeviceBuffer):
            return self._tensor._memory.cuda_address(None) or 0
        return self._tensor.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The length of the elements."""
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def device_name(self) -> str:
        """`cpu` or `cuda`."""
        return "cuda" if isinstance(self._tensor, DeviceBuffer) else "cpu"

    def is_tensor(self) -> bool:
        """Whether it is neither a sequence nor an empty optional."""
        return isinstance(self._tensor, np.ndarray | DeviceBuffer)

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
        source, shape = data._tensor if isinstance(data, OrtValue) else np.asarray(data), self._tensor.shape
        if not isinstance(source, DeviceBuffer) or source.shape != shape:
            source = on_host(source).reshape(shape)
        copy_into(self._tensor, source)


def contents(value: object) -> object:
    """What a run takes for a value: a tensor, a list of them or `None`, if it is an `OrtValue`."""
    return value._tensor if isinstance(value, OrtValue) else value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Copies each tensor of `src` into that of `dst`."""
    if len(src) != len(dst):
        raise InvalidArgument(f"{len(src)} tensors cannot be copied into {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
