"""Operators that TFLite Micro lacks, for which LiteRT is the oracle."""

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
