"""A model, with its ports as ONNX Runtime and `onnx.backend` describe them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _native
from ._compiling import File, Path, Placement, Settings
from ._tensors import own_name

# The names that the importer takes to say nothing of a size.
_NO_NAMES = ("?", "-1", "None")


@dataclass(frozen=True)
class Declared:
    """An input or an output as its file has it, with precast's name for the type."""

    name: str
    type: str | None
    shape: list[int | str | None] | None
    is_sequence: bool
    is_optional: bool


def _declared(ports: list[dict[str, Any]]) -> list[Declared]:
    return [
        Declared(x["name"], x["type"], x["shape"], x["container"]["sequence"], x["container"]["optional"])
        for x in ports
    ]


def _merged(declared: Declared, inferred: tuple[int | str, ...]) -> Declared:
    """An output with the sizes that compiling has found. Those that it declares are only hints."""
    if inferred == ("...",) or declared.is_sequence:
        return declared
    hints = declared.shape if declared.shape and len(declared.shape) == len(inferred) else None
    sizes = zip(inferred, hints or [None] * len(inferred), strict=True)
    return replace(declared, shape=[size if isinstance(size, int) else hint for size, hint in sizes])


class DescribedModel:
    """A model, an artifact or their bytes. Any number of threads can run `model` at once."""

    def __init__(
        self,
        file: File,
        threads: int,
        dims: Mapping[str, int],
        device: str = "cpu",
        functions: Sequence[Path] = (),
    ) -> None:
        """`file` is from `as_snapshot`. `dims` fixes named sizes, and may name some that the model lacks."""
        self.header: dict[str, Any] = json.loads(_native.onnx_header(file) or "{}")
        self.inputs, self.optional_inputs, self.outputs = (
            _declared(self.header.get(role, [])) for role in ("inputs", "optional_inputs", "outputs")
        )
        names = {size for port in self.inputs for size in port.shape or []}
        dims = {name: size for name, size in dims.items() if name in names and name not in _NO_NAMES}
        for shape in (port.shape for port in self.inputs if port.shape):
            shape[:] = [dims.get(size, size) if isinstance(size, str) else size for size in shape]

        self.model = _native.Model(
            file, Placement(device, threads), Settings.of({"dims": dims, "functions": functions})
        )
        inputs, outputs = self.model.inputs(), self.model.outputs()
        if self.header:
            inferred = {name: shape for name, _, shape, *_ in outputs}
            self.outputs = [_merged(port, inferred[port.name]) for port in self.outputs]
        else:
            self.inputs, self.outputs = (
                [
                    Declared(name, own_name(dtype), list(shape), *flags)
                    for name, dtype, shape, _, *flags in ports
                ]
                for ports in (inputs, outputs)
            )
