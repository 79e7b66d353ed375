"""What ONNX Runtime's runs take and give beyond an artifact's tensors: initialisers, and maps."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import _native
from .._compiling import File
from .._errors import ModelError
from .._specialising import Specialiser
from .._tensors import Array
from ._seeds import new_sequence

# How many sets of fed initialisers are remembered. Beyond that there is the cache on disk.
_MOST_LOADED = 4


def _load(
    file: File, threads: int, dims: dict[str, int], sequence: _native.RandomSequence, fed: frozenset[str]
) -> Specialiser:
    if fed:
        file = _native.without_initialisers(file, list(fed))
    return Specialiser(file, threads, dims, sequence)


def _labelled(name: str, values: Array, labels: list[int] | list[str]) -> list[dict[int | str, float]]:
    if values.ndim not in (1, 2) or values.shape[-1] != len(labels):
        raise ModelError(f'output "{name}" has {len(labels)} labels for values of shape {list(values.shape)}')
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(values).tolist()]


class Adapter:
    """A model whose runs may replace its initialisers, and whose outputs may be lists of dicts."""

    def __init__(self, file: File, threads: int, dims: Mapping[str, int]) -> None:
        description = _native.describe(file)
        self.maps = dict(description["maps"]) if description else {}
        self._defaulted = {name for name, *_ in description["defaulted"]} if description else set()
        self._sequence = new_sequence()
        self._load = lru_cache(_MOST_LOADED)(partial(_load, file, threads, dict(dims), self._sequence))
        self.plain = self._load(frozenset())
        """The model for the runs that leave every initialiser as it is."""
        if not self._defaulted:
            # It holds the model's bytes.
            del self._load

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        fed = self._defaulted and self._defaulted.intersection(inputs)
        outputs: dict[str, Any] = (self._load(frozenset(fed)) if fed else self.plain).run(inputs)
        if self.maps:
            outputs |= {name: _labelled(name, outputs[name], labels) for name, labels in self.maps.items()}
        return outputs
