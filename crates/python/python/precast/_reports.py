"""Describing a model, and checking it against the reference interpreter."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._compiling import CompileOptions, Path, Placement, Settings, Source, as_file, as_seed, check_use_on
from ._values import Value, as_value

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Report(dict[str, Any]):
    """What a command would print with `--json`. Printed itself, it is the command's text."""

    def __init__(self, fields: Mapping[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text

    def __str__(self) -> str:
        return self._text.rstrip()


def inspect(source: Source, **options: Unpack[CompileOptions]) -> Report:
    """The inputs, outputs and metadata of a model or an artifact, as `precast inspect` gives them.

    Nothing in the file is run. Given options, a model is compiled, and shown as its artifact.
    """
    file = as_file(source)
    check_use_on(file, options)
    fields, text = _native.inspect(file, Settings.of(options) if options else None)
    return Report(json.loads(fields), text)


@dataclass
class Trial:
    """What to verify a model on, as the extension module reads it."""

    inputs: dict[str, Value] | None
    expected: dict[str, Value] | None
    tolerance: float | None
    seed: int


def _tensors(values: Mapping[str, object] | None) -> dict[str, Value] | None:
    return None if values is None else {name: as_value(f'"{name}"', x) for name, x in values.items()}


def verify(
    model: Source,
    inputs: Mapping[str, object] | None = None,
    *,
    expected: Mapping[str, object] | None = None,
    tolerance: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    variant: str | None = None,
    keys: Path | None = None,
    seed: int = 0,
    **options: Unpack[CompileOptions],
) -> Report:
    """Compiles and runs a model, and compares it with the reference interpreter, as `precast verify` does.

    A difference raises nothing: the report's `ok` is then false, and `first_mismatch` says where it
    begins. The other arguments are as for `load`.

    Args:
        inputs: By default they are made up.
        expected: Outputs and intermediate tensors, by name, from another engine.
        tolerance: The relative L2 distance allowed to `float32` tensors.
    """
    trial = Trial(_tensors(inputs), _tensors(expected), tolerance, as_seed(seed))
    placement = Placement.of(device, threads, variant, keys)
    fields, text = _native.verify(as_file(model), trial, placement, Settings.of(options))
    return Report(json.loads(fields), text)
