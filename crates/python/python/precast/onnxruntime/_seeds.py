"""The process's seed, and the sessions that follow it."""

import operator
from weakref import WeakValueDictionary

from .._native import RandomSequence

_seed: int | None = None
_sequences: WeakValueDictionary[int, RandomSequence] = WeakValueDictionary()


def set_seed(seed: int) -> None:
    """Makes every session, and each that is made later, start the random numbers that `seed` gives."""
    global _seed
    # ONNX Runtime's seeds may be negative.
    _seed = operator.index(seed) % 2**64
    # This is a copy, so other threads may make sessions meanwhile.
    for reference in _sequences.valuerefs():
        if sequence := reference():
            sequence.set_seed(_seed)


def new_sequence() -> RandomSequence:
    sequence = RandomSequence()
    _sequences[id(sequence)] = sequence
    if _seed is not None:
        sequence.set_seed(_seed)
    return sequence
