"""Tensors that stay on a model's device between runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._tensors import Array, as_destination, as_input


@dataclass(frozen=True, eq=False)
class DeviceBuffer:
    """A tensor on a device, which `Model.buffer` allocates.

    Any model on that device takes it as an input, and `Session.run_into` writes an output to it, with
    no copy to or from the host. As with an array, no thread may write it while another uses it.
    """

    shape: tuple[int, ...]
    """Its shape."""
    dtype: np.dtype[Any]
    """Its element type."""
    _memory: _native.Memory = field(repr=False)

    def write(self, value: object) -> None:
        """Copies a value of its type and shape to the device."""
        array = as_input("value", value, self.dtype)
        if array.shape != self.shape:
            raise InputError(f"the value has the shape {array.shape}, and the buffer {self.shape}")
        self._memory.write(array)

    def read(self) -> Array:
        """A copy of it on the host."""
        array = np.empty(self.shape, self.dtype)
        self._memory.read(array)
        return array


def _checked(what: str, buffer: DeviceBuffer, dtype: np.dtype[Any] | None) -> DeviceBuffer:
    if dtype is not None and buffer.dtype != dtype:
        raise InputError(f"{what} has the wrong type: it is {buffer.dtype}, and the model's is {dtype}")
    return buffer


def as_operand(name: str, value: object, dtype: np.dtype[Any]) -> Array | DeviceBuffer:
    """The memory for an input."""
    if isinstance(value, DeviceBuffer):
        return _checked(f'input "{name}"', value, dtype)
    return as_input(name, value, dtype)


def as_output(name: str, value: object, dtype: np.dtype[Any] | None) -> Array | DeviceBuffer:
    """The caller's memory for an output."""
    if isinstance(value, DeviceBuffer):
        return _checked(f'the buffer for "{name}"', value, dtype)
    return as_destination(name, value, dtype)


def start_of(memory: Array | DeviceBuffer, shape: list[int]) -> Array | DeviceBuffer:
    """A view of its first elements, in this shape."""
    if isinstance(memory, DeviceBuffer):
        return replace(memory, shape=tuple(shape))
    return memory.reshape(-1)[: math.prod(shape)].reshape(shape)
