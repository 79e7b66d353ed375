"""`python -m tflite_cases.mobilenet DTYPE FILE` writes MobileNetV2 with seeded weights, for the benchmark."""

import sys
from pathlib import Path

import numpy as np

from .layers import bias, weights
from .net import Net, Shape, Tensor, serialise

# The expansion, the channels, the number of blocks, and the first one's stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
RELU6, VALID = 3, 1


def filters(net: Net, shape: Shape, depth: int, axis: int) -> Tensor:
    """Weights of the size at which activations neither die away nor grow from layer to layer."""
    return weights(net, shape, depth * 3 if net.dtype == "float32" else depth // 4, axis)


def convolve(
    net: Net, x: Tensor, channels: int | None, taps: int, stride: int, is_linear: bool = False
) -> Tensor:
    """It is depthwise where no channels are given."""
    _, size, _, inputs = x.shape
    shape = [1, size // stride, size // stride, channels or inputs]
    least = {"int8": -128, "uint8": 0}.get(net.dtype)
    y = net.tensor(shape, span=16) if is_linear else net.tensor(shape, scale=6 / 255, zero=least)
    options = {"strideH": stride, "strideW": stride, "fusedActivationFunction": 0 if is_linear else RELU6}
    if channels:
        kernel = filters(net, [channels, taps, taps, inputs], taps * taps * inputs, 0)
        net.apply("CONV_2D", [x, kernel, bias(net, x, kernel, channels)], [y], "Conv2D", **options)
    else:
        kernel, options = (
            filters(net, [1, taps, taps, inputs], taps * taps, 3),
            options | {"depthMultiplier": 1},
        )
        net.apply(
            "DEPTHWISE_CONV_2D", [x, kernel, bias(net, x, kernel, inputs)], [y], "DepthwiseConv2D", **options
        )
    return y


def block(net: Net, x: Tensor, expansion: int, channels: int, stride: int) -> Tensor:
    wide = convolve(net, x, x.shape[3] * expansion, 1, 1) if expansion > 1 else x
    narrow = convolve(net, convolve(net, wide, None, 3, stride), channels, 1, 1, is_linear=True)
    if narrow.shape != x.shape:
        return narrow
    y = net.tensor(x.shape, span=24)
    net.apply("ADD", [x, narrow], [y], "Add")
    return y


def main(dtype: str, file: str) -> None:
    net = Net(dtype, np.random.default_rng(0))
    x = convolve(net, net.input(1, 224, 224, 3), 32, 3, 2)
    for expansion, channels, count, stride in STAGES:
        for n in range(count):
            x = block(net, x, expansion, channels, 1 if n else stride)
    x = convolve(net, x, 1280, 1, 1)
    pooled = net.like(x, [1, 1, 1, 1280])
    window = {"filterHeight": 7, "filterWidth": 7, "strideH": 1, "strideW": 1}
    net.apply("AVERAGE_POOL_2D", [x], [pooled], "Pool2D", padding=VALID, **window)
    net.expose(convolve(net, pooled, 1000, 1, 1, is_linear=True))
    Path(file).write_bytes(serialise(net.model))


if __name__ == "__main__":
    main(*sys.argv[1:])
