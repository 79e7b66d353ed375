"""Operators that TFLite Micro lacks, for which LiteRT is the oracle."""

import numpy as np

from .layers import weights
from .net import Net, Tensor


def litert_only(net: Net) -> None:
    x, other = net.input(4, 6, 50), net.input(3, 2)
    for approximate in [False, True]:
        net.check("GELU", [x], net.tensor(x.shape), "Gelu", approximate=approximate)
    net.check("RELU_0_TO_1", [x], net.tensor(x.shape))
    net.check("TILE", [other, net.ints([2, 3])], net.like(other, [6, 6]))
    net.check("RANK", [x], net.tensor([], "int32"))
    for shape in [[3], [3, 2]]:
        flags, otherwise = net.feed(net.tensor(shape, "bool")), net.feed(net.like(other, [3, 2]))
        net.check("SELECT", [flags, other, otherwise], net.like(other, [3, 2]))
    best = [net.like(x, [4, 6, 7]), net.tensor([4, 6, 7], "int32")]
    net.apply("TOPK_V2", [x, net.ints(7)], best)
    net.expose(*best)
    if net.dtype != "float32":
        return

    def number(value: float) -> Tensor:
        return net.fill(net.tensor([]), value)

    net.check("POW", [number(1.5), x], net.tensor(x.shape))
    net.check("SIGN", [x], net.tensor(x.shape))
    net.check("REDUCE_PROD", [x, net.ints([0])], net.tensor([6, 50]), "Reducer")
    flags = net.feed(net.tensor([9, 2], "bool"))
    net.check("REDUCE_ANY", [flags, net.ints([1])], net.tensor([9], "bool"), "Reducer")
    net.check("RANGE", [net.ints(9), net.ints(-2), net.ints(-3)], net.tensor([4], "int32"))
    net.check("RANGE", [number(0), number(0.3), number(0.1)], net.tensor([3]))
    inputs = [net.feed(net.tensor([5, 8], "int32")), net.ints(30), number(2), number(-1)]
    for axis, shape in [(-1, [5, 8, 30]), (1, [5, 30, 8])]:
        net.check("ONE_HOT", inputs, net.tensor(shape), "OneHot", axis=axis)


def functions_of_codes(net: Net) -> None:
    x = net.input(30, 40)
    for kind, span in [("EXP", 60), ("LOG", 8), ("GELU", 8)]:
        net.check(kind, [x], net.tensor(x.shape, span=span), "Gelu" * (kind == "GELU"))
    net.check("SQRT", [net.between(net.tensor(x.shape), 0, 4)], net.tensor(x.shape, span=4))
    net.check("NEG", [x], net.like(x, x.shape))
    y = net.tensor([30, 3])
    coding = net.info(y).quantization
    coding.scale, coding.zeroPoint, coding.quantizedDimension = [0.1, 0.02, 0.3], [0] * 3, 1
    net.check("QUANTIZE", [net.feed(net.tensor(y.shape, "float32"))], y)


def volumes(net: Net) -> None:
    x, kernel, offsets = (
        net.input(2, 4, 7, 5, 3),
        weights(net, [2, 3, 2, 3, 3], 36),
        net.fill(net.tensor([3])),
    )
    steps = {"strideD": 1, "strideH": 3, "strideW": 2, "dilationDFactor": 2, "fusedActivationFunction": 1}
    for padding, shape in [(0, [2, 4, 3, 3, 3]), (1, [2, 2, 2, 2, 3])]:
        y = net.tensor(shape)
        net.check("CONV_3D", [x, kernel, offsets], y, "Conv3D", padding=padding, **steps)
        inputs = [net.ints(x.shape), kernel, y, offsets]
        net.check("CONV_3D_TRANSPOSE", inputs, net.tensor(x.shape), "Conv3D", padding=padding, **steps)


def spectra(net: Net) -> None:
    def complex_tensor(*shape: int) -> Tensor:
        return net.tensor(shape, "complex64")

    frames = net.compute("RFFT2D", [net.input(3, 1, 25), net.ints([1, 32])], complex_tensor(3, 1, 17))
    frames = net.compute("RESHAPE", [frames, net.ints([3, 17])], complex_tensor(3, 17))
    net.check("COMPLEX_ABS", [frames], net.tensor([3, 17]))
    bins = net.compute("RFFT2D", [net.input(2, 3, 11), net.ints([4, 8])], complex_tensor(2, 4, 5))
    factors = net.fill(complex_tensor(5), np.exp(1j * np.arange(5)))
    bins = net.compute("MUL", [bins, factors], complex_tensor(2, 4, 5), "Mul")
    parts = [net.compute(kind, [bins], net.tensor(bins.shape)) for kind in ["IMAG", "REAL"]]
    net.expose(*parts)
    edges = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf]
    corners = [net.feed(net.tensor([6, 6])) for _ in range(2)]
    net.sources[corners[0].index] = lambda _: np.tile(edges, (6, 1))
    net.sources[corners[1].index] = lambda _: np.tile(edges, (6, 1)).T
    for inputs in [corners, [net.input(40), net.input(40)]]:
        net.check("ATAN2", inputs, net.tensor(inputs[0].shape))


def positions(net: Net) -> None:
    def indices(shape: list[int], least: int, most: int) -> Tensor:
        return net.between(net.tensor(shape, "int32"), least, most)

    x, few = net.input(6, 4), indices([12], -2, 4)
    net.check("WHERE", [net.feed(net.tensor([3, 4, 2], "bool"))], net.unshaped(2, "int64"))
    net.check("SCATTER_ND", [indices([6, 2], 0, 2), x, net.ints([3, 3, 4])], net.tensor([3, 3, 4]))
    inputs = [net.ints([[0, 1], [2, 2]]), net.ints([3, 4]), net.input(2), net.input()]
    net.check("SPARSE_TO_DENSE", inputs, net.tensor([3, 4]), "SparseToDense")
    net.check("SEGMENT_SUM", [x, net.ints([0, 0, 1, 2, 2, 2])], net.tensor([3, 4]))
    segments = indices([6], -1, 4)
    for kind in ["MAX", "MIN", "PROD", "SUM"]:
        # A greater error would hide behind the greatest float, which an empty segment has.
        y = net.compute(f"UNSORTED_SEGMENT_{kind}", [x, segments, net.ints([5])], net.tensor([5, 4]))
        net.check("TANH", [y], net.tensor(y.shape))
    places = net.ints([[0, 0], [0, 1], [2, 0], [3, 0], [3, 2]])
    inputs = [indices([5], 0, 5), places, net.ints([4, 3]), net.between(net.tensor([5]), 1, 2), x]
    for combiner in range(3):
        net.check(
            "EMBEDDING_LOOKUP_SPARSE", inputs, net.tensor([4, 4]), "EmbeddingLookupSparse", combiner=combiner
        )
    distinct, found = (
        [net.unshaped(1, "int32"), net.tensor([12], "int32")],
        [net.tensor([12, 4]), net.tensor([12], "uint8")],
    )
    net.apply("UNIQUE", [few], distinct, "Unique")
    net.apply("HASHTABLE_LOOKUP", [few, net.ints([-1, 0, 2, 3, 7, 9]), x], found)
    net.expose(*distinct, *found)
    net.check("BUCKETIZE", [few], net.tensor([12], "int32"), "Bucketize", boundaries=[-1, 0.5, 2, 2, 3])
    net.check("REVERSE_SEQUENCE", [x, indices([4], 0, 6)], net.tensor(x.shape), "ReverseSequence", batchDim=1)
    net.check("MATRIX_DIAG", [x], net.tensor([6, 4, 4]))
    net.check("MATRIX_SET_DIAG", [net.input(6, 4, 5), x], net.tensor([6, 4, 5]))


def bits(net: Net) -> None:
    x, whole, other = net.input(2, 3, 2, 9), *(net.feed(net.tensor([30], "int32")) for _ in range(2))
    for kind in ["BITWISE_XOR", "RIGHT_SHIFT"]:
        net.check(kind, [whole, other], net.tensor([30], "int32"))
    pieces = net.compute("BITCAST", [x], net.tensor([*x.shape, 4], "uint8"))
    net.expose(pieces)
    net.check("BITCAST", [pieces], net.tensor(x.shape, "int32"))
    net.check("FAKE_QUANT", [x], net.tensor(x.shape), "FakeQuant", min=-1.3, max=2.1, numBits=4)
    fields = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.7}
    # The reference kernel's window lacks its last channel, unlike that of the kernel which LiteRT runs.
    net.check(
        "LOCAL_RESPONSE_NORMALIZATION", [x], net.tensor(x.shape), "LocalResponseNormalization", **fields
    )
    half = net.compute("CAST", [x], net.tensor(x.shape, "float16"))
    net.check("CAST", [net.compute("SIN", [half], net.tensor(x.shape, "float16"))], net.tensor(x.shape))
