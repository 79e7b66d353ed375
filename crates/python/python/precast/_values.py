"""Strings, sequences and optionals, in the forms that the extension module reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import InputError
from ._tensors import OWN_NAMES, Array, as_input, as_tensor


@dataclass
class Strings:
    """A tensor of strings."""

    shape: tuple[int, ...]
    strings: list[str]


Tensor = tuple[str, Array] | Strings
Value = Tensor | list[Tensor] | None

# NumPy's kinds of array that can hold text: objects, bytes, and Unicode of fixed and of any width.
_TEXT = "OSUT"


def _as_strings(what: str, value: object) -> Strings:
    """As in ONNX Runtime, an array of objects has each as `str` gives it, so NaN is `"nan"`."""
    is_array = hasattr(value, "__array__")
    try:
        # Among objects, strings keep the zeros at their ends, and numbers stay numbers.
        array = np.asarray(value) if is_array else np.array(value, object)
        elements = [x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist()]
        is_text = array.dtype.kind in _TEXT and (is_array or all(isinstance(x, str) for x in elements))
        strings = list(map(str, elements)) if is_text else []
        "".join(strings).encode()
    except ValueError as error:
        raise InputError(f"{what} cannot be read as strings: {error}") from error
    if not is_text:
        raise InputError(f"{what} has the wrong type: it does not hold strings, and the model takes those")
    return Strings(array.shape, strings)


def as_port_value(name: str, value: Any, dtype: np.dtype[Any], sequence: bool) -> Value:
    """The value for an input that is no plain tensor of numbers. `None` is an empty optional."""

    def tensor(name: str, value: object) -> Tensor:
        if dtype.kind == "O":
            return _as_strings(f'input "{name}"', value)
        return OWN_NAMES[dtype.name], as_input(name, value, dtype)

    if value is None:
        return None
    if not sequence:
        return tensor(name, value)
    if not isinstance(value, list | tuple):
        raise InputError(
            f'input "{name}" is a sequence, so give a list of tensors, not {type(value).__name__}'
        )
    return [tensor(f"{name}[{n}]", element) for n, element in enumerate(value)]


def _holds_text(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes) or (isinstance(value, np.ndarray) and value.dtype.kind in _TEXT)


def as_value(what: str, value: object) -> Value:
    """A value for a port that is not known yet.

    Arrays of one shape in a list are stacked, since a tensor also stands for the sequence of its rows.
    """

    def tensor(value: object) -> Tensor:
        return _as_strings(what, value) if _holds_text(value) else as_tensor(what, value)

    if isinstance(value, list | tuple) and len({getattr(x, "shape", None) for x in value}) > 1:
        return list(map(tensor, value))
    return None if value is None else tensor(value)
