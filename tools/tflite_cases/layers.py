"""Operators with weights, windows or state."""

import numpy as np

from .net import Net, Shape, Tensor, draw


def weights(net: Net, shape: Shape, depth: int, axis: int | None = None, dtype: str = "") -> Tensor:
    """Weights that keep a sum of `depth` products in range, with a scale for each slice along `axis`."""
    dtype = dtype or ("int8" if net.dtype == "int16" else net.dtype)
    tensor = net.tensor(shape, dtype, span=2 / depth**0.5, zero=None if dtype == "uint8" else 0)
    if axis is not None and dtype == "int8":
        coding = net.info(tensor).quantization
        coding.scale = list(tensor.scale * net.rng.uniform(0.3, 1.5, shape[axis]))
        coding.zeroPoint, coding.quantizedDimension = [0] * shape[axis], axis
    return net.fill(tensor, draw(net.rng, dtype, shape) / depth**0.5 if dtype == "float32" else None)


def bias(net: Net, x: Tensor, kernel: Tensor, count: int, dtype: str = "") -> Tensor:
    if net.dtype == "float32":
        return net.fill(net.tensor([count]))
    dtype = dtype or ("int64" if net.dtype == "int16" else "int32")
    tensor = net.tensor([count], dtype, scale=x.scale * kernel.scale)
    coding, scales = net.info(tensor).quantization, net.info(kernel).quantization.scale
    coding.scale, coding.zeroPoint = [x.scale * scale for scale in scales], [0] * len(scales)
    return net.fill(tensor, net.rng.uniform(-1, 1, count) / tensor.scale)


def slide(net: Net, size: Shape, taps: Shape, dilations: Shape) -> tuple[list[int], dict[str, int]]:
    """Seeded strides and padding, as the size of the result and the options that give it."""
    strides, valid = [net.pick(1, 2, 3), net.pick(1, 2)], net.pick(0, 1)
    room = [n - valid * (k - 1) * d for n, k, d in zip(size, taps, dilations, strict=True)]
    options = {"padding": valid, "strideH": strides[0], "strideW": strides[1]}
    positions = [-(-n // stride) for n, stride in zip(room, strides, strict=True)]
    return positions, options | {"fusedActivationFunction": net.pick(0, 0, 1, 2, 3)}


def convolutions(net: Net) -> None:
    for kind in ["CONV_2D", "DEPTHWISE_CONV_2D"] * 3:
        batch, channels, size = net.pick(1, 2), net.pick(1, 3, 8, 34), [net.pick(7, 10), net.pick(8, 9)]
        taps, dilations = [net.pick(1, 2, 3), net.pick(1, 3, 4)], [net.pick(1, 1, 2), net.pick(1, 1, 2)]
        positions, options = slide(net, size, taps, dilations)
        options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        x, depth = net.input(batch, *size, channels), taps[0] * taps[1]
        if kind == "CONV_2D":
            groups = net.pick(1, 2) if channels % 2 == 0 else 1
            count, table = groups * net.pick(1, 5, 17), "Conv2D"
            kernel = weights(net, [count, *taps, channels // groups], depth * channels, 0)
            offsets = bias(net, x, kernel, count, net.pick("", "int32"))
        else:
            options["depthMultiplier"] = net.pick(1, 1, 2)
            count, table = channels * options["depthMultiplier"], "DepthwiseConv2D"
            kernel = weights(net, [1, *taps, count], depth, 3)
            offsets = bias(net, x, kernel, count)
        inputs = [x, kernel] if net.dtype != "uint8" and net.pick(0, 0, 1) else [x, kernel, offsets]
        net.check(kind, inputs, net.tensor([batch, *positions, count]), table, **options)
    for _ in range(2):
        size, taps = [net.pick(6, 7), net.pick(5, 8)], [net.pick(1, 2, 3), net.pick(3, 4)]
        positions, options = slide(net, size, taps, [1, 1])
        x, kernel = net.input(2, *positions, 3), weights(net, [5, *taps, 3], 12, 0)
        inputs = [net.ints([2, *size, 5]), kernel, x, bias(net, x, kernel, 5)]
        net.check("TRANSPOSE_CONV", inputs, net.tensor([2, *size, 5]), "TransposeConv", **options)


def products(net: Net) -> None:
    for rows, depth, axis, width in [
        (1, 600, None, ""),
        (40, 13, 0, ""),
        (30, 8, None, "int32"),
        (30, 9, None, None),
    ]:
        units, keeps = net.pick(7, 33), net.pick(False, True)
        x, kernel = net.input(2, rows, depth), weights(net, [units, depth], depth, axis)
        inputs = [x, kernel, None if width is None else bias(net, x, kernel, units, width)]
        y = net.tensor([2, rows, units] if keeps else [2 * rows, units])
        activation = net.pick(0, 1, 3)
        net.check(
            "FULLY_CONNECTED",
            inputs,
            y,
            "FullyConnected",
            keepNumDims=keeps,
            fusedActivationFunction=activation,
        )
    for turned in [False, True] if net.dtype != "uint8" else []:
        inputs = (
            [net.input(2, 1, 6, 5), net.input(3, 7, 6)]
            if turned
            else [net.input(2, 3, 5, 6), net.input(6, 7)]
        )
        y = net.tensor([2, 3, 5, 7], span=60)
        net.check("BATCH_MATMUL", inputs, y, "BatchMatMul", adjX=turned, adjY=turned)


def byte_weights(net: Net) -> None:
    """Float layers whose weights are int8."""
    x, steps = net.input(1, 5, 5, 4), {"strideH": 1, "strideW": 1}
    for kind, table, shape, axis in [
        ("CONV_2D", "Conv2D", [4, 3, 3, 4], 0),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", [1, 3, 3, 4], 3),
    ]:
        kernel = weights(net, shape, 9, axis, "int8")
        options = steps | ({"depthMultiplier": 1} if axis else {})
        net.check(kind, [x, kernel, bias(net, x, kernel, 4)], net.tensor(x.shape), table, **options)
    for channels in [None, 0]:
        kernel = weights(net, [7, 20], 20, channels, "int8")
        net.check("FULLY_CONNECTED", [x, kernel, None], net.tensor([5, 7]), "FullyConnected")


def pools(net: Net) -> None:
    for kind in ["AVERAGE_POOL_2D", "MAX_POOL_2D"] * 2 + ["L2_POOL_2D"] * (net.dtype == "float32"):
        taps, x = [net.pick(2, 3, 7), net.pick(1, 2, 4)], net.input(2, 7, 9, net.pick(1, 19))
        positions, options = slide(net, x.shape[1:3], taps, [1, 1])
        y = net.like(x, [2, *positions, x.shape[3]])
        net.check(kind, [x], y, "Pool2D", filterHeight=taps[0], filterWidth=taps[1], **options)


def lstm(net: Net) -> None:
    for time_major in [False, True]:
        x, units = net.input(3, 4, 5), 7
        batch = x.shape[time_major]
        hidden = net.variable(net.tensor([batch, units], span=2.5))
        cell_type = "float32" if net.dtype == "float32" else "int16"
        cell = net.variable(net.tensor([batch, units], cell_type, scale=2.0 ** (-11 if time_major else -13)))
        direct = [weights(net, [units, 5], 2) for _ in range(4)]
        recurrent = [weights(net, [units, units], 2) for _ in range(4)]
        biases = [bias(net, x, kernel, units) for kernel in direct]
        inputs = [x, *direct, *recurrent, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
        options = {"fusedActivationFunction": 4, "cellClip": 0.8 * time_major, "timeMajor": time_major}
        y = net.like(hidden, [3, 4, units])
        net.check("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, "UnidirectionalSequenceLSTM", **options)


def svdf(net: Net) -> None:
    for rank, dtype in [(1, "int16"), (2, "int8")]:
        dtype, filters = "float32" if net.dtype == "float32" else dtype, 9 * rank
        x, state = net.input(2, 11), net.variable(net.tensor([2, 3 * filters], dtype, span=16))
        features, times = weights(net, [filters, 11], 11), weights(net, [filters, 3], 3, dtype=dtype)
        inputs = [x, features, times, bias(net, state, times, 9), state]
        net.check("SVDF", inputs, net.tensor([2, 9]), "SVDF", rank=rank, fusedActivationFunction=rank - 1)


def counter(net: Net) -> None:
    """A resource that is set once, and grows in a branch and in a loop."""

    def handle(graph: Net) -> Tensor:
        tensor = graph.tensor([], "resource")
        graph.apply("VAR_HANDLE", [], [tensor], "VarHandle", container="", sharedName="total")
        return tensor

    def accumulate(graph: Net, kind: str, x: Tensor) -> Tensor:
        total, old, new = handle(graph), graph.tensor([3]), graph.tensor([3])
        graph.apply("READ_VARIABLE", [total], [old])
        graph.apply(kind, [old, x], [new], kind.title())
        graph.apply("ASSIGN_VARIABLE", [total, new], [])
        return new

    start, then, otherwise, test, body = (net.inner() for _ in range(5))
    start.apply("ASSIGN_VARIABLE", [handle(start), start.fill(start.tensor([3]))], [])
    then.expose(accumulate(then, "ADD", then.input(3)))
    otherwise.expose(accumulate(otherwise, "SUB", otherwise.input(3)))
    count, _ = test.feed(test.tensor([1], "int32")), test.input(3)
    test.check("LESS", [count, test.ints([0])], test.tensor([1], "bool"))
    count, step = body.feed(body.tensor([1], "int32")), body.input(3)
    body.check("ADD", [count, body.ints([7])], body.tensor([1], "int32"), "Add")
    accumulate(body, "ADD", step)
    body.check("NEG", [step], body.tensor([3]))

    net.apply("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.number)
    x, flag, count = net.input(3), net.feed(net.tensor([1], "bool")), net.feed(net.tensor([1], "int32"))
    net.check(
        "IF",
        [flag, x],
        net.tensor([3]),
        "If",
        thenSubgraphIndex=then.number,
        elseSubgraphIndex=otherwise.number,
    )
    results = [net.tensor([1], "int32"), net.tensor([3])]
    net.apply(
        "WHILE", [count, x], results, "While", condSubgraphIndex=test.number, bodySubgraphIndex=body.number
    )
    net.expose(*results, accumulate(net, "ADD", net.fill(net.tensor([3]), np.ones(3))))
