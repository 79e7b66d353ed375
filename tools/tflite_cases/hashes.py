"""Operators that mix the bits of words: a generator of random bits, and locality-sensitive hashing."""

import numpy as np

from .net import Net


def random_bits(net: Net) -> None:
    def generate(algorithm: int, length: int, shape: list[int], dtype: str) -> None:
        state, outputs = net.feed(net.tensor([length], "uint64")), [net.tensor([length], "uint64")]
        # The lower half of the counter is about to carry.
        near_carry = np.array([0, 2**32 - 3, 0][:length], np.uint64)
        net.sources[state.index] = lambda rng: rng.integers(0, 2**64, length, np.uint64) | near_carry
        outputs.append(net.tensor(shape, dtype))
        kind = "STABLEHLO_RNG_BIT_GENERATOR"
        net.apply(kind, [state], outputs, "StablehloRngBitGenerator", algorithm=algorithm)
        net.expose(*outputs)

    generate(0, 2, [3, 7], "uint32")
    generate(1, 3, [9], "int64")
    generate(2, 2, [11], "int32")


def projections(net: Net) -> None:
    """The items have lengths for each of the hash's five ways."""
    seeds = net.fill(net.tensor([3, 8]))
    for dtype, shape in [("bool", []), ("int32", [2]), ("float32", [2, 3]), ("int64", [6]), ("uint8", [133])]:
        inputs = [seeds, net.feed(net.tensor([5, *shape], dtype))]
        if dtype in ("bool", "int64"):
            net.check("LSH_PROJECTION", inputs, net.tensor([24], "int32"), "LSHProjection", type=2)
        else:
            net.check(
                "LSH_PROJECTION", [*inputs, net.input(5)], net.tensor([3], "int32"), "LSHProjection", type=1
            )
