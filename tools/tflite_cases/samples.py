"""`python -m tools.tflite_cases.samples` writes the small models that tests keep in the repository."""

from pathlib import Path

import numpy as np

from .layers import bias, counter, weights
from .net import Net, Tensor, serialise


def small(net: Net) -> None:
    """A classifier with an unnamed input, an open batch size, and a bias that names a wrong axis."""
    x, features, pooled, logits = (
        net.input(1, 4, 4, 2),
        net.tensor([1, 4, 4, 3]),
        net.tensor([1, 3]),
        net.tensor([1, 2]),
    )
    net.info(x).name, net.info(x).shapeSignature, net.info(features).name = None, [-1, 4, 4, 2], "features"
    net.info(x).quantization.scale, net.info(x).quantization.zeroPoint = [0.03125], [-3]
    kernel, matrix = weights(net, [3, 3, 3, 2], 18, 0), weights(net, [2, 3], 3)
    offsets = bias(net, x, kernel, 3)
    net.info(offsets).quantization.quantizedDimension = 3
    net.apply("CONV_2D", [x, kernel, offsets], [features], "Conv2D", strideH=1, strideW=1)
    net.apply("MEAN", [features, net.ints([1, 2])], [pooled], "Reducer")
    net.apply("FULLY_CONNECTED", [pooled, matrix, None], [logits], "FullyConnected")
    net.check("SOFTMAX", [logits], net.tensor([1, 2], scale=1 / 256, zero=-128), "Softmax", beta=1.0)


def unsupported(net: Net) -> None:
    x = net.input(2)
    for kind, name in [("CUSTOM", "warped"), ("CUSTOM", "again"), ("UNIQUE", "best")]:
        y = net.tensor([2])
        net.check(kind, [x], y)
        net.info(y).name, net.model.operatorCodes[-1].customCode = name, "Warp"


def endless(net: Net) -> None:
    net.check("WHILE", [net.input(1)], net.tensor([1]), "While")


def assign_once(net: Net, once: Net, value: Tensor) -> None:
    handle = once.tensor([], "int32")
    once.apply("VAR_HANDLE", [], [handle], "VarHandle", sharedName="state")
    once.apply("ASSIGN_VARIABLE", [handle, value], [])
    net.apply("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=once.number)
    net.expose(net.input(1))


def spinning(net: Net) -> None:
    """The first value of its variable comes from a loop that never ends."""
    once, test, body = net.inner(), net.inner(), net.inner()
    test.input(1)
    test.expose(test.fill(test.tensor([], "bool"), True))
    body.check("NEG", [body.input(1)], body.tensor([1]))
    last = once.tensor([1])
    subgraphs = {"condSubgraphIndex": test.number, "bodySubgraphIndex": body.number}
    once.apply("WHILE", [once.fill(once.tensor([1]))], [last], "While", **subgraphs)
    assign_once(net, once, last)


def swollen(net: Net) -> None:
    """The first value of its variable is the sum of 2^38 numbers."""
    once, shape = net.inner(), [1 << 19] * 2
    ones, total = once.tensor(shape), once.tensor([])
    once.apply("FILL", [once.ints(shape), once.fill(once.tensor([]), 1)], [ones])
    once.apply("SUM", [ones, once.ints([0, 1])], [total], "Reducer")
    assign_once(net, once, total)


if __name__ == "__main__":
    for sample in [small, unsupported, endless, spinning, swollen, counter]:
        net = Net("int8" if sample is small else "float32", np.random.default_rng(0))
        sample(net)
        Path(f"crates/tflite/tests/models/{sample.__name__}.tflite").write_bytes(serialise(net.model))
