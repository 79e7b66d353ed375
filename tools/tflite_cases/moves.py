"""Operators that rearrange elements."""

from typing import Any

from .net import Net, Shape


def shapes(net: Net) -> None:
    x = net.input(4, 6, 4, 8)

    def move(kind: str, constants: list[Any], shape: Shape, options: str = "", **fields: Any) -> None:
        net.check(kind, [x, *map(net.ints, constants)], net.like(x, shape), options, **fields)

    move("RESHAPE", [[-1, 16]], [48, 16])
    move("EXPAND_DIMS", [[-2]], [4, 6, 4, 1, 8])
    move("TRANSPOSE", [[3, 0, 2, 1]], [8, 4, 4, 6])
    move("PAD", [[[0, 1], [2, 0], [1, 1], [0, 0]]], [5, 8, 6, 8])
    move("MIRROR_PAD", [[[0, 0], [2, 1], [0, 3], [0, 0]]], [4, 9, 7, 8], "MirrorPad", mode=0)
    move("MIRROR_PAD", [[[1, 0], [0, 0], [4, 2], [0, 0]]], [5, 6, 10, 8], "MirrorPad", mode=1)
    move("SPACE_TO_DEPTH", [], [4, 3, 2, 32], "SpaceToDepth", blockSize=2)
    move("DEPTH_TO_SPACE", [], [4, 12, 8, 2], "DepthToSpace", blockSize=2)
    move("SPACE_TO_BATCH_ND", [[3, 2], [[0, 0], [0, 0]]], [24, 2, 2, 8])
    if net.dtype == "uint8":
        # TFLite Micro pads with a value that it never sets.
        move("SPACE_TO_BATCH_ND", [[2, 3], [[1, 1], [0, 2]]], [24, 4, 2, 8])
    move("BATCH_TO_SPACE_ND", [[2, 2], [[1, 0], [1, 2]]], [1, 11, 5, 8])
    move("SLICE", [[1, 0, 2, 3], [2, -1, 1, -1]], [2, 6, 1, 5])
    move("REVERSE_V2", [[1]], x.shape)
    bounds = [[1, -1, 0, 2], [3, 0, 9, 3], [1, -2, 3, 1]]
    move("STRIDED_SLICE", bounds, [2, 3, 2], "StridedSlice", shrinkAxisMask=8)
    move("STRIDED_SLICE", bounds, [3, 3, 2, 6], "StridedSlice", beginMask=1, endMask=10)
    move("GATHER", [[[2, 0], [5, 5]]], [4, 2, 2, 4, 8], "Gather", axis=1)
    move("GATHER", [[[3, 0], [1, 1], [2, 0], [0, 3]]], [4, 6, 2, 8], "Gather", axis=2, batchDims=1)
    move("GATHER_ND", [[[3, 5], [0, 2], [1, 1]]], [3, 4, 8])

    other, one = net.feed(net.like(x, x.shape)), net.feed(net.like(x, [1, 5, 1]))
    unlike = net.input(*x.shape) if net.dtype == "uint8" else other
    net.check("CONCATENATION", [x, unlike], net.like(x, [4, 6, 8, 8]), "Concatenation", axis=-2)
    net.check("PACK", [x, other], net.like(x, [4, 2, 6, 4, 8]), "Pack", valuesCount=2, axis=1)
    net.check("SQUEEZE", [one], net.like(x, [1, 5]), "Squeeze", squeezeDims=[-1])
    net.check("PADV2", [one, net.ints([[1, 0]] * 3), net.fill(net.like(x, [1]))], net.like(x, [2, 6, 2]))
    net.check(
        "DYNAMIC_UPDATE_SLICE",
        [one, net.feed(net.like(x, [1, 2, 1])), net.feed(net.tensor([3], "int32"))],
        net.like(x, one.shape),
    )
    net.check("SHAPE", [x], net.tensor([4], "int32"), "Shape", outType=2)
    net.check("BROADCAST_ARGS", [net.ints([3, 1]), net.ints([4])], net.tensor([2], "int32"))
    if net.dtype == "int8":
        move("BROADCAST_TO", [[2, 4, 6, 4, 8]], [2, 4, 6, 4, 8])
        net.check("FILL", [net.ints([2, 3]), net.feed(net.like(x, []))], net.like(x, [2, 3]))
        table = net.fill(net.tensor([5, 3], zero=0))
        net.check("EMBEDDING_LOOKUP", [net.ints([4, 0]), table], net.tensor([2, 3], "float32"))
    halves, thirds = ([net.like(x, [4, n, 4, 8]) for n in sizes] for sizes in ([3, 3], [1, 3, 2]))
    slices = [net.like(x, [4, 6, 8]) for _ in range(4)]
    net.apply("SPLIT", [net.ints(1), x], halves, "Split", numSplits=2)
    net.apply("SPLIT_V", [x, net.ints([1, -1, 2]), net.ints(-3)], thirds, "SplitV", numSplits=3)
    net.apply("UNPACK", [x], slices, "Unpack", num=4, axis=2)
    net.expose(halves[1], *thirds[1:], slices[2])


def resizes(net: Net) -> None:
    x = net.input(2, 5, 7, 3)
    for aligned, half in [(False, False), (True, False), (False, True)]:
        size = [net.pick(3, 10, 13), net.pick(4, 14, 16)]
        kinds = {"RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor", "RESIZE_BILINEAR": "ResizeBilinear"}
        for kind, table in list(kinds.items())[: 1 if net.dtype == "int16" else 2]:
            y = net.like(x, [2, *size, 3])
            net.check(kind, [x, net.ints(size)], y, table, alignCorners=aligned, halfPixelCenters=half)
