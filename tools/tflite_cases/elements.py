"""Element-wise operators and reductions."""

import numpy as np

from .net import Net

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def arithmetic(net: Net) -> None:
    a, b, row = net.input(4, 30, 20), net.input(4, 30, 20), net.feed(net.tensor([30, 1], span=3))
    for kind in ["ADD", "SUB", "MUL"]:
        for other, activation in [(b, 0), (row, net.pick(1, 2, 3))]:
            y = net.tensor(a.shape, span=14)
            net.check(kind, [a, other], y, kind.title(), fusedActivationFunction=activation)
    twin = net.feed(net.like(a, [20]))
    for kind in ["MAXIMUM", "MINIMUM"]:
        net.check(kind, [a, twin], net.like(a, a.shape))
    if net.dtype != "uint8":
        net.check("SQUARED_DIFFERENCE", [a, row], net.tensor(a.shape, span=60))
    for kind in COMPARISONS if net.dtype != "int16" else []:
        net.check(kind, [a, row], net.tensor(a.shape, "bool"))
    if net.dtype != "int16":
        divisor = net.tensor([20])
        values = divisor.zero + net.rng.integers(3, 50, 20) * net.rng.choice([-1, 1], 20)
        # With coarser steps, both oracles shift a small quotient by more than 31 bits, and give garbage.
        y = net.tensor(a.shape, scale=a.scale / (divisor.scale or 1) / net.rng.uniform(17, 30))
        net.check("DIV", [a, net.fill(divisor, values)], y, "Div")
    if net.dtype in ("float32", "int8"):
        terms = [a, net.feed(net.like(a, a.shape)), net.feed(net.like(a, a.shape))]
        net.check("ADD_N", terms, net.tensor(a.shape, span=20))


def plain(net: Net) -> None:
    """What takes no codes."""
    x, whole, flags = (
        net.input(5, 9),
        net.feed(net.tensor([5, 9], "int32")),
        net.feed(net.tensor([5, 9], "bool")),
    )
    magnitude = net.tensor(x.shape)
    net.check("ABS", [x], magnitude)
    for kind in ["CEIL", "COS", "EXP", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE", "ZEROS_LIKE"]:
        net.check(kind, [x], net.tensor(x.shape))
    for kind in ["LOG", "RSQRT", "SQRT"]:
        net.check(kind, [magnitude], net.tensor(x.shape))
    for kind in ["FLOOR_DIV", "FLOOR_MOD"]:
        net.check(kind, [x, net.input(9)], net.tensor(x.shape))
    for kind in ["ADD", "MUL", "DIV"]:
        net.check(kind, [whole, net.ints([-7, 3, 5] * 3)], net.tensor(x.shape, "int32"), kind.title())
    for kind in ["LOGICAL_AND", "LOGICAL_OR"]:
        net.check(kind, [flags, net.feed(net.tensor([9], "bool"))], net.tensor(x.shape, "bool"))
    net.check("LOGICAL_NOT", [flags], net.tensor(x.shape, "bool"))
    net.check("REDUCE_ALL", [flags, net.ints([0])], net.tensor([9], "bool"), "Reducer")
    net.check("SELECT_V2", [flags, x, net.input(9)], net.tensor(x.shape))
    net.check("CAST", [x], net.tensor(x.shape, "int32"))
    net.check("CAST", [whole], net.tensor(x.shape))


def activations(net: Net) -> None:
    x, is_short = net.input(20, 200), net.dtype == "int16"
    steps = 32768 if is_short else 128
    middle = 128 * (net.dtype == "uint8")
    net.check("RELU", [x], net.tensor(x.shape))
    wide = net.feed(net.tensor([20, 200], span=30))
    net.check("RELU6", [wide], net.like(wide, x.shape))
    net.check("LEAKY_RELU", [x], net.tensor(x.shape), "LeakyRelu", alpha=0.3)
    for source in [x, wide] + [net.feed(net.tensor(x.shape, scale=2.0**-12))] * is_short:
        y = (
            net.tensor(x.shape, scale=1 / 32768)
            if is_short
            else net.tensor(x.shape, scale=1 / 256, zero=middle - 128)
        )
        net.check("LOGISTIC", [source], y)
        net.check("TANH", [source], net.tensor(x.shape, scale=1 / steps, zero=middle))
        if not is_short:
            net.check("HARD_SWISH", [source], net.tensor(x.shape, span=12))
    if not is_short:
        net.check("PRELU", [x, net.fill(net.tensor([200], span=2))], net.tensor(x.shape))
    if net.dtype in ("float32", "int8"):
        net.check("ELU", [x], net.tensor(x.shape))
    if net.dtype == "uint8":
        net.check("RELU_N1_TO_1", [x], net.tensor(x.shape))
    if net.dtype in ("int8", "int16"):
        magnitude = net.tensor(x.shape, zero=0 if is_short else -128, span=12)
        net.check("ABS", [x], magnitude)
        net.check("RSQRT", [magnitude], net.tensor(x.shape))


def conversions(net: Net) -> None:
    x = net.input(40, 50)
    net.check("DEQUANTIZE", [x], net.tensor(x.shape, "float32"))
    net.check("QUANTIZE", [net.feed(net.tensor(x.shape, "float32"))], net.tensor(x.shape))
    halves = net.fill(net.tensor([41], "float32"), np.arange(-20, 21) / 8)
    net.check("QUANTIZE", [halves], net.tensor([41], scale=0.25))
    for dtype in ["int8", "uint8" if net.dtype == "uint8" else "int16"]:
        net.check("QUANTIZE", [x], net.tensor(x.shape, dtype))


def softmax(net: Net) -> None:
    codings = {"float32": (0, 0), "int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
    scale, zero = codings[net.dtype]
    for depth, span, beta in [(2, 3, 1.0), (12, 40, 1.0), (101, 12, 0.7)]:
        x = net.feed(net.tensor([60, depth], span=span))
        net.check("SOFTMAX", [x], net.tensor(x.shape, scale=scale, zero=zero), "Softmax", beta=beta)
        if net.dtype == "int8":
            y = net.tensor(x.shape, "int16", scale=1 / 65536, zero=-32768)
            net.check("SOFTMAX", [x], y, "Softmax", beta=beta)
        if net.dtype in ("float32", "int8") and depth > 2:
            net.check("LOG_SOFTMAX", [x], net.tensor(x.shape, scale=1 / 16, zero=127))


def reductions(net: Net) -> None:
    x = net.input(2, 5, 7, 30)
    for kind, axes, keeps in [("MEAN", [1, 2], True), ("MEAN", [-1], False), ("SUM", [2, 0, 2], False)]:
        shape = np.zeros(x.shape).sum(tuple(set(axes)), keepdims=keeps).shape
        y = net.tensor(shape, span=4 if kind == "MEAN" else 50)
        net.check(kind, [x, net.ints(axes)], y, "Reducer", keepDims=keeps)
    if net.dtype == "int16":
        return
    for kind in ["MAX", "MIN"]:
        net.check(f"REDUCE_{kind}", [x, net.ints([1])], net.like(x, [2, 7, 30]), "Reducer")
        y = net.tensor([2, 5, 7], "int32")
        net.check(f"ARG_{kind}", [x, net.ints([3])], y, f"Arg{kind.title()}", outputType=2)
    y = net.tensor(x.shape, scale=1 / 128, zero=128 * (net.dtype == "uint8"))
    net.check("L2_NORMALIZATION", [x], y, "L2Norm")
    for flag in [False, True] if net.dtype != "uint8" else []:
        net.check(
            "CUMSUM", [x, net.ints(1)], net.tensor(x.shape, span=30), "Cumsum", exclusive=flag, reverse=flag
        )
