"""`python -m tools.tflite_cases.samples` writes the small models that tests keep in the repository."""

from pathlib import Path

import numpy as np

from .layers import bias, counter, weights
from .net import Net, serialise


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
    for kind, name in [("CUSTOM", "warped"), ("CUSTOM", "again"), ("TOPK_V2", "best")]:
        y = net.tensor([2])
        net.check(kind, [x], y)
        net.info(y).name, net.model.operatorCodes[-1].customCode = name, "Warp"


def endless(net: Net) -> None:
    net.check("WHILE", [net.input(1)], net.tensor([1]), "While")


if __name__ == "__main__":
    for sample in [small, unsupported, endless, counter]:
        net = Net("int8" if sample is small else "float32", np.random.default_rng(0))
        sample(net)
        Path(f"crates/tflite/tests/models/{sample.__name__}.tflite").write_bytes(serialise(net.model))
