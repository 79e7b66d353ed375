"""Tensors that stay on a model's device between runs."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _cuda, _native
from ._compiling import count
from ._errors import InputError
from ._tensors import OWN_NAMES, Array, as_destination, as_input

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class DeviceBuffer:
    """A tensor on a device, from `Model.buffer` or `Model.run_on_device`.

    Any model on that device takes it as an input, and `Session.run_into` writes an output to it, with
    no copy to or from the host. As with an array, no thread may write it while another uses it.

    On a CUDA device it is also a DLPack tensor, so `torch.from_dlpack` shares its memory.
    """

    shape: tuple[int, ...]
    """Its shape."""
    dtype: np.dtype[Any]
    """Its element type."""
    _memory: _native.Memory = field(repr=False)

    def write(self, value: object) -> None:
        """Copies a value of its type and shape into it, from the host or from its own device."""
        source = as_operand("value", value, self.dtype)
        if source.shape != self.shape:
            raise InputError(f"the value has the shape {source.shape}, and the buffer {self.shape}")
        if isinstance(source, DeviceBuffer):
            self._memory.copy_from(source._memory, math.prod(self.shape) * self.dtype.itemsize)
        else:
            self._memory.write(source)

    def read(self) -> Array:
        """A copy of it on the host."""
        array = np.empty(self.shape, self.dtype)
        self._memory.read(array)
        return array

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a buffer is shared only where it is; `read` copies it to the host")
        return _cuda.exported(self.shape, self.dtype, self._memory, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        if (card := self._memory.cuda_card()) is None:
            raise BufferError("only a buffer on a CUDA device can be shared; `read` copies any to the host")
        return _cuda.DLPACK_CUDA, card


def new_buffer(
    shape: Sequence[int], dtype: DTypeLike, memory: Callable[[int], _native.Memory]
) -> DeviceBuffer:
    """A tensor in what `memory` gives for its length in bytes."""
    sizes, dtype = tuple(count("a size", size) for size in shape), np.dtype(dtype)
    length = math.prod(sizes) * dtype.itemsize
    if dtype.name not in OWN_NAMES or not dtype.isnative or length > sys.maxsize:
        raise InputError(f"a device has no tensors of {dtype} in the shape {sizes}")
    return DeviceBuffer(sizes, dtype, memory(length))


def on_device(what: str, value: Any, *, may_copy: bool, is_kept: bool = False) -> DeviceBuffer | None:
    """`value` as a buffer, if it is one or is a DLPack tensor on a card."""
    if isinstance(value, DeviceBuffer):
        return value
    if (card := _cuda.card_of(value)) is None:
        return None
    if may_copy and hasattr(value, "contiguous"):
        value = value.contiguous()
    return DeviceBuffer(*_cuda.imported(what, value, card, is_kept=is_kept))


def outputs_on_device(
    model: _native.Model, inputs: Mapping[str, object], cancellation: _native.Cancellation | None = None
) -> dict[str, DeviceBuffer]:
    """Runs a model, and leaves its outputs where they are."""
    outputs = model.run_on_device(inputs, cancellation)
    return {name: DeviceBuffer(tuple(shape), dtype, memory) for name, shape, dtype, memory in outputs}


def _checked(what: str, buffer: DeviceBuffer, dtype: np.dtype[Any] | None) -> DeviceBuffer:
    if dtype is not None and buffer.dtype != dtype:
        raise InputError(f"{what} has the wrong type: it is {buffer.dtype}, and the model's is {dtype}")
    return buffer


def as_operand(name: str, value: object, dtype: np.dtype[Any]) -> Array | DeviceBuffer:
    """The memory for an input."""
    what = f'input "{name}"'
    if buffer := on_device(what, value, may_copy=True):
        return _checked(what, buffer, dtype)
    return as_input(name, value, dtype)


def as_output(name: str, value: object, dtype: np.dtype[Any] | None) -> Array | DeviceBuffer:
    """The caller's memory for an output."""
    what = f'the buffer for "{name}"'
    if buffer := on_device(what, value, may_copy=False):
        return _checked(what, buffer, dtype)
    return as_destination(name, value, dtype)


def start_of(memory: Array | DeviceBuffer, shape: list[int]) -> Array | DeviceBuffer:
    """A view of its first elements, in this shape."""
    if isinstance(memory, DeviceBuffer):
        return replace(memory, shape=tuple(shape))
    return memory.reshape(-1)[: math.prod(shape)].reshape(shape)
