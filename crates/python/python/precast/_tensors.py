"""Whatever a caller calls a tensor, as a row-major NumPy array.

A run comes here only for a value that is not yet such an array, of its input's type.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError

Array = NDArray[Any]

# NumPy's name for each of precast's types. Those from `bf16` on are defined by `ml_dtypes`.
NUMPY_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (2, 4)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4)},
    **{f"f8{layout}": f"float8_{layout}" for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "f8e8m0": "float8_e8m0fnu",
    "f6e2m3": "float6_e2m3fn",
    "f6e3m2": "float6_e3m2fn",
    "f4e2m1": "float4_e2m1fn",
}
OWN_NAMES = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}

# Kernels read these with the sign in a byte's upper bits, where `ml_dtypes` leaves zeros.
SIGN_EXTENDED = ("i2", "i4")

# By type code and bits, the types of DLPack that NumPy cannot import.
BEYOND_NUMPY = {
    (4, 16): "bf16",
    (10, 8): "f8e4m3fn",
    (11, 8): "f8e4m3fnuz",
    (12, 8): "f8e5m2",
    (13, 8): "f8e5m2fnuz",
    (14, 8): "f8e8m0",
}
_DLPACK_CPU = (1, 0)


class Aliased(dict[str, Any]):
    """Outputs by name, each of which its alias finds too."""

    def __init__(self, outputs: Mapping[str, Any], aliases: Iterable[tuple[str, str]]) -> None:
        super().__init__(outputs)
        self._names = dict(aliases)

    def __missing__(self, alias: str) -> Any:
        if (name := self._names[alias]) not in self.keys():
            raise KeyError(alias)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self.keys() or (isinstance(name, str) and self._names.get(name) in self.keys())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, super().get(self._names.get(name, name), default))


def numpy_type(name: str) -> np.dtype[Any]:
    """NumPy's type for one of precast's."""
    if name == "string":
        return np.dtype(object)
    if NUMPY_NAMES[name] not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 - it tells NumPy its names
    return np.dtype(NUMPY_NAMES[name])


def own_name(dtype: np.dtype[Any]) -> str:
    """precast's name for the type of a port."""
    return "string" if dtype.kind == "O" else OWN_NAMES[dtype.name]


def over(name: str, shape: list[int], memory: bytearray) -> Array:
    """An array over some elements of one of precast's types."""
    return np.frombuffer(memory, numpy_type(name)).reshape(shape)


@dataclass
class _Exported:
    """A capsule, as `numpy.from_dlpack` wants it offered."""

    capsule: object

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


def exportable(tensor: Any) -> Any:
    """PyTorch exports no tensor that records gradients, and drops a pending negation."""
    return tensor.detach().resolve_neg() if hasattr(tensor, "resolve_neg") else tensor


def _from_dlpack(tensor: Any) -> Array:
    tensor = exportable(tensor)
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        capsule = tensor.__dlpack__()
        if (name := BEYOND_NUMPY.get(_native.relabel_as_unsigned(capsule))) is None:
            raise
        return np.from_dlpack(_Exported(capsule)).view(numpy_type(name))


def as_array(what: str, value: object) -> Array:
    """`value` with the type and layout that it has, and where it is a tensor, in its own memory."""
    try:
        is_foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")
        array = _from_dlpack(value) if is_foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read as a tensor in host memory: {error}") from error
    if array.dtype.name not in OWN_NAMES:
        raise InputError(
            f"{what} is not a tensor of real numbers, but {type(value).__name__} of {array.dtype}"
        )
    return array


def converted(what: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` as `dtype`. Floats are rounded, and integers must fit."""
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(dtype, copy=False)
    if result is not array and "float" not in dtype.name and not np.array_equal(result, array):
        raise InputError(f"{what} holds values that {dtype} cannot")
    return result


def _laid_out(array: Array) -> Array:
    if OWN_NAMES[array.dtype.name] in SIGN_EXTENDED:
        return array.astype(np.int8, order="C").view(array.dtype)
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C")


def as_input(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """The array for an input. Python's own numbers have no width, so they take the input's."""
    what = f'input "{name}"'
    array = as_array(what, value)
    if isinstance(value, list | tuple | int | float):
        array = converted(what, array, dtype)
    if array.dtype.name != dtype.name:
        raise InputError(
            f"{what} has the wrong type: it is {array.dtype.name}, and the model takes {dtype}\n"
            f'help: convert it, as with `.astype("{dtype}")`'
        )
    return _laid_out(array)


def as_tensor(what: str, value: object) -> tuple[str, Array]:
    """precast's name for the type of a value, and its array."""
    array = _laid_out(as_array(what, value))
    return OWN_NAMES[array.dtype.name], array


def as_destination(name: str, value: object, dtype: np.dtype[Any] | None) -> Array:
    """The caller's own memory for an output of type `dtype`, where the model has such an output."""
    what = f'the destination for "{name}"'
    if not hasattr(value, "__dlpack__"):
        raise InputError(f"{what} must be an array or a tensor, not {type(value).__name__}")
    array = as_array(what, value)
    if dtype is not None and array.dtype != dtype:
        raise InputError(f"{what} has the wrong type: it is {array.dtype}, and the model gives {dtype}")
    if not array.flags.c_contiguous:
        raise InputError(f"{what} must be contiguous and row-major")
    return array
