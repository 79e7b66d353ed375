"""Tensors on an NVIDIA card, to and from DLPack's capsules."""

import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._tensors import BEYOND_NUMPY, NUMPY_NAMES, OWN_NAMES, exportable, numpy_type

DLPACK_CUDA = 2
# DLPack's name for the legacy default stream, and CUDA's too.
DEFAULT_STREAM = 1

# precast's name for each of DLPack's types, by code and bits.
_TYPES = {
    (code, bits): f"{letter}{bits}"
    for code, letter in enumerate("iuf")
    for bits in (8, 16, 32, 64)
    if f"{letter}{bits}" in NUMPY_NAMES
} | {(6, 8): "bool", **BEYOND_NUMPY}
_CODES = {name: code for code, name in _TYPES.items()}


def card_of(value: Any) -> int | None:
    """The number of the card that a DLPack tensor is on, if it is on one."""
    try:
        kind, card = value.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None
    return int(card) if kind == DLPACK_CUDA else None


def _dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _as_current(tensor: Any, card: int) -> AbstractContextManager[object]:
    """PyTorch exports tensors only from its current card, and CuPy looks there for their stream."""
    scope: AbstractContextManager[object] = nullcontext()
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        scope = torch.cuda.device(card)
    elif (cupy := sys.modules.get("cupy")) and isinstance(tensor, cupy.ndarray):
        scope = cupy.cuda.Device(card)
    return scope


def imported(
    what: str, tensor: Any, card: int, *, is_kept: bool
) -> tuple[tuple[int, ...], np.dtype[Any], _native.Memory]:
    """The shape, the type and the very memory of a tensor on a card.

    Its library makes the default stream wait for the tensor, and runs wait for that stream. That
    covers only the work so far, so if the memory is kept for later calls, they wait for every stream.
    """
    try:
        with _as_current(tensor, card):
            capsule = exportable(tensor).__dlpack__(stream=DEFAULT_STREAM)
        address, code, shape, strides = _native.describe_capsule(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read as a tensor on cuda:{card}: {error}") from error
    if code not in _TYPES:
        raise InputError(f"{what} has DLPack's type {code[0]} of {code[1]} bits, which precast lacks")
    axes = zip(shape, strides, _dense_strides(shape), strict=False)
    if 0 not in shape and any(size > 1 and stride != dense for size, stride, dense in axes):
        raise InputError(f"{what} must be contiguous and row-major, since it is on a card")
    dtype = numpy_type(_TYPES[code])
    length, stream = math.prod(shape) * dtype.itemsize, None if is_kept else DEFAULT_STREAM
    return tuple(shape), dtype, _native.Memory.from_cuda(capsule, card, address, length, stream)


def exported(
    shape: Sequence[int], dtype: np.dtype[Any], memory: _native.Memory, stream: int | None
) -> object:
    """A capsule for a consumer that will use the memory on `stream`."""
    # Any stream but the default one may be gone when precast next needs to wait for it.
    named = DEFAULT_STREAM if stream in (None, DEFAULT_STREAM) else None
    card, address = memory.cuda_card(), memory.cuda_address(named)
    if card is None or address is None:
        raise BufferError("only a buffer on a CUDA device can be shared; `read` copies any to the host")
    if (code := _CODES.get(OWN_NAMES[dtype.name])) is None:
        raise BufferError(f"DLPack has no type that is laid out as precast's {dtype}")
    return _native.cuda_capsule(memory, card, (address, code, list(shape), _dense_strides(shape)))
