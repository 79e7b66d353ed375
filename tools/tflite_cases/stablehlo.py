"""The operators of StableHLO that LiteRT runs."""

from .net import Net


def body(net: Net, kind: str, *shape: int) -> int:
    """A subgraph that applies an operator to its two inputs, or with none, gives the second."""
    inner = net.inner()
    inputs = [inner.input(*shape), inner.input(*shape)]
    inner.expose(inner.compute(kind, inputs, inner.tensor(shape)) if kind else inputs[1])
    return inner.number


def stablehlo(net: Net) -> None:
    x, fill = net.input(4, 5, 6), net.input()
    fields = {
        "name": "lesser",
        "decompositionSubgraphIndex": body(net, "STABLEHLO_MINIMUM", *x.shape),
        "compositeAttributes": [0],
    }
    net.check(
        "STABLEHLO_COMPOSITE", [x, net.input(*x.shape)], net.tensor(x.shape), "StableHLOComposite", **fields
    )
    for kind in ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM"]:
        net.check(kind, [x, net.input(*x.shape)], net.tensor(x.shape))
    bits = [net.between(net.tensor([9], "int32"), 0, 20) for _ in range(2)]
    for kind in ["STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT"]:
        net.check(kind, bits, net.tensor([9], "int32"))

    edges = {"edgePaddingLow": [1, -2, 0], "edgePaddingHigh": [0, 1, -1], "interiorPadding": [0, 2, 1]}
    net.check("STABLEHLO_PAD", [x, fill], net.tensor([5, 12, 10]), "StablehloPad", **edges)
    net.check("DILATE", [x, net.ints([1, 3, 2]), fill], net.tensor([4, 13, 11]), "Dilate")
    net.check(
        "STABLEHLO_REDUCE_WINDOW",
        [x, fill],
        net.tensor([3, 5, 3]),
        "StablehloReduceWindow",
        windowDimensions=[2, 3, 2],
        windowStrides=[1, 2, 1],
        baseDilations=[1, 2, 1],
        windowDilations=[1, 1, 2],
        padding=[0, 0, 1, 1, -1, 0],
        bodySubgraphIndex=body(net, "STABLEHLO_MAXIMUM"),
    )
    windows = [net.fill(net.tensor([3], "int64"), each) for each in ([2, 1, 3], [2, 1, 1], [1, 1, 2])]
    net.check("REDUCE_WINDOW", [x, fill, *windows], net.tensor([2, 5, 2]), "ReduceWindow", reduceFunction=1)

    starts = net.between(net.tensor([3, 2], "int32"), 0, 5)
    net.check(
        "STABLEHLO_GATHER",
        [x, starts],
        net.tensor([3, 2, 6]),
        "StablehloGather",
        offsetDims=[1, 2],
        collapsedSliceDims=[0],
        startIndexMap=[1, 0],
        indexVectorDim=1,
        sliceSizes=[1, 2, 6],
    )
    for kind in ["STABLEHLO_ADD", ""]:
        net.check(
            "STABLEHLO_SCATTER",
            [x, starts, net.input(3, 2, 6)],
            net.tensor(x.shape),
            "StablehloScatter",
            updateWindowDims=[1, 2],
            insertedWindowDims=[0],
            scatterDimsToOperandDims=[1, 0],
            indexVectorDim=1,
            updateComputationSubgraphIndex=body(net, kind),
        )
