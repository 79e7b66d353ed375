"""Sizes that a signature leaves open, and sizes that a model computes."""

from typing import Any

from .layers import bias, weights
from .net import Net, Tensor


def size_of(net: Net, x: Tensor, axis: int) -> Tensor:
    shape = net.compute("SHAPE", [x], net.tensor([len(x.shape)], "int32"), "Shape", outType=2)
    bounds = [net.ints([axis]), net.ints([axis + 1]), net.ints([1])]
    return net.compute(
        "STRIDED_SLICE", [shape, *bounds], net.tensor([], "int32"), "StridedSlice", shrinkAxisMask=1
    )


def pack(net: Net, *sizes: Tensor | int) -> Tensor:
    scalars = [size if isinstance(size, Tensor) else net.ints(size) for size in sizes]
    return net.compute("PACK", scalars, net.tensor([len(sizes)], "int32"), "Pack", valuesCount=len(sizes))


def open_images(net: Net) -> None:
    x = net.feed(net.open(net.tensor([1, 6, 5, 4]), 0, 1, 2))
    batch, height, width = (size_of(net, x, axis) for axis in range(3))

    def like(rank: int = 4) -> Tensor:
        return net.open(net.like(x, [1] * rank))

    kernel, steps = weights(net, [3, 3, 2, 4], 24, 0), {"strideH": 2, "strideW": 3}
    net.check("CONV_2D", [x, kernel, bias(net, x, kernel, 3)], net.unshaped(4), "Conv2D", **steps)
    net.check("AVERAGE_POOL_2D", [x], like(), "Pool2D", filterHeight=3, filterWidth=4, **steps)
    net.check("MEAN", [x, net.ints([1, 2])], net.unshaped(2), "Reducer")
    doubled = net.compute(
        "MUL", [pack(net, height, width), net.ints([2, 3])], net.tensor([2], "int32"), "Mul"
    )
    net.check("RESIZE_NEAREST_NEIGHBOR", [x, doubled], like(), "ResizeNearestNeighbor", alignCorners=True)
    net.check("RESIZE_BILINEAR", [x, doubled], like(), "ResizeBilinear", halfPixelCenters=True)
    if net.dtype != "float32":
        return
    shape = net.compute("CONCATENATION", [pack(net, batch), doubled, net.ints([3])], net.tensor([4], "int32"))
    net.check("TRANSPOSE_CONV", [shape, kernel, x], like(), "TransposeConv", **steps)
    net.check("FULLY_CONNECTED", [x, weights(net, [3, 4], 4), None], like(2), "FullyConnected")
    net.check("RESHAPE", [x, pack(net, batch, -1, 2)], like(3))
    bounds = [net.ints(bound) for bound in ([-1, -2, 1], [0, 0, -1], [1, -2, 2])]
    net.check("STRIDED_SLICE", [x, *bounds], like(3), "StridedSlice", shrinkAxisMask=1, endMask=2)
    parts = [like(), like()]
    net.apply("SPLIT_V", [x, net.ints([-1, 2]), net.ints(1)], parts, "SplitV", numSplits=2)
    net.expose(*parts)


def computed_sizes(net: Net) -> None:
    x, count, offset = (
        net.input(6, 7),
        net.between(net.tensor([], "int32"), 1, 5),
        net.between(net.tensor([], "int32"), -9, 5),
    )
    # A kernel computes this one.
    best = net.compute(
        "ARG_MAX", [net.input(5), net.ints(0)], net.tensor([], "int32"), "ArgMax", outputType=2
    )
    net.check("SLICE", [x, pack(net, best, 1), pack(net, -1, count)], net.unshaped(2))
    bounds = [pack(net, offset, -1), pack(net, 9, best), pack(net, count, -2)]
    net.check("STRIDED_SLICE", [x, *bounds], net.unshaped(2), "StridedSlice")
    net.check("RANGE", [offset, net.ints(11), count], net.unshaped(1, "int32"))
    half = net.fill(net.tensor([]), 0.5)
    net.check("RANGE", [half, net.between(net.tensor([]), 1, 9), half], net.unshaped(1))
    net.check("TILE", [x, pack(net, count, 2)], net.unshaped(2))
    net.check("FILL", [pack(net, count, 2), half], net.unshaped(2))
    amounts = net.compute(
        "RESHAPE", [pack(net, 0, count, best, 1), net.ints([2, 2])], net.tensor([2, 2], "int32")
    )
    net.check("PAD", [x, amounts], net.unshaped(2))
    top = [net.unshaped(2), net.unshaped(2, "int32")]
    net.apply("TOPK_V2", [x, count], top)
    net.expose(*top)


def recurrence(
    net: Net, x: Tensor, steps: Tensor, batch: Tensor, comparison: str, is_list_read: bool
) -> None:
    """A simple RNN that returns its sequence, as Keras's converter writes it."""
    test, body = net.inner(), net.inner()

    def inputs(graph: Net) -> list[Tensor]:
        counters = [graph.tensor([], "int32") for _ in range(2)]
        return [graph.feed(tensor) for tensor in [*counters, *map(graph.unshaped, [3, 2, 3])]]

    step, limit, *_ = inputs(test)
    test.check(comparison, [step, limit], test.tensor([], "bool"))

    step, limit, items, state, sequence = inputs(body)
    following = body.compute("ADD", [step, body.ints(1)], body.tensor([], "int32"), "Add")
    row = body.compute("GATHER", [sequence, step], body.unshaped(2), "Gather")
    if is_list_read:
        state = body.compute("SUM", [items, body.ints(0)], body.unshaped(2), "Reducer")
    mixed = body.compute(
        "FULLY_CONNECTED", [state, weights(body, [3, 3], 3), None], body.unshaped(2), "FullyConnected"
    )
    state = body.compute(
        "TANH", [body.compute("ADD", [mixed, row], body.unshaped(2), "Add")], body.unshaped(2)
    )

    def along_list(first: Tensor, rest: int) -> Tensor:
        head = body.compute("RESHAPE", [first, body.ints([1])], body.tensor([1], "int32"))
        return body.compute("CONCATENATION", [head, body.ints([rest] * 2)], body.tensor([3], "int32"))

    parts = [
        body.compute("SLICE", [items, body.ints([0] * 3), along_list(step, -1)], body.unshaped(3)),
        body.compute("EXPAND_DIMS", [state, body.ints(0)], body.unshaped(3)),
        body.compute("SLICE", [items, along_list(following, 0), body.ints([-1] * 3)], body.unshaped(3)),
    ]
    body.expose(following, limit, body.compute("CONCATENATION", parts, body.unshaped(3)), state, sequence)

    shapes: list[list[Any]] = [[steps, batch, 3], [batch, 3]]
    zeros = [
        net.compute("FILL", [pack(net, *shape), net.fill(net.tensor([]), 0)], net.unshaped(len(shape)))
        for shape in shapes
    ]
    results = [net.tensor([], "int32"), net.tensor([], "int32"), *map(net.unshaped, [3, 2, 3])]
    subgraphs = {"condSubgraphIndex": test.number, "bodySubgraphIndex": body.number}
    net.apply("WHILE", [net.ints(0), steps, *zeros, x], results, "While", **subgraphs)
    net.expose(results[0], *results[2:4])


def loops(net: Net) -> None:
    x = net.feed(net.open(net.tensor([4, 2, 3]), 0, 1))
    for comparison, is_list_read in [("LESS", False), ("LESS", True), ("NOT_EQUAL", False)]:
        recurrence(net, x, size_of(net, x, 0), size_of(net, x, 1), comparison, is_list_read)
    recurrence(net, net.input(5, 1, 3), net.ints(5), net.ints(1), "LESS", False)
