"""The process's seed, and the sessions that follow it."""

import operator
from weakref import WeakValueDictionary

from .._native import Model

_seed: int | None = None
_models: WeakValueDictionary[int, Model] = WeakValueDictionary()


def set_seed(seed: int) -> None:
    """Makes every session, and each that is made later, start the random numbers that `seed` gives."""
    global _seed
    # ONNX Runtime's seeds may be negative.
    _seed = operator.index(seed) % 2**64
    # This is a copy, so other threads may make sessions meanwhile.
    for reference in _models.valuerefs():
        if model := reference():
            model.set_seed(_seed)


def follow_seed(model: Model) -> None:
    _models[id(model)] = model
    if _seed is not None:
        model.set_seed(_seed)
