"""Small networks with seeded weights, of kinds and sizes that the pretrained ones lack.

They keep the benchmark honest about shapes that nobody tuned for. Each is written with ONNX's own
helpers, so that its graph does not change with an exporter's version.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Feeds = dict[str, np.ndarray]


class Network:
    """A graph under construction."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int, fan_in: int) -> str:
        """Scaled so that activations neither vanish nor grow from layer to layer."""
        return self.constant(self.random.normal(0, (1.5 / fan_in) ** 0.5, shape).astype(np.float32))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))
        return self.op("Add", product, self.weights(outputs, fan_in=100))

    def conv(
        self,
        x: str,
        inputs: int,
        outputs: int,
        kernel: list[int],
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
    ) -> str:
        depth, rank = inputs // groups, len(kernel)
        return self.op(
            "Conv",
            x,
            self.weights(outputs, depth, *kernel, fan_in=depth * int(np.prod(kernel))),
            self.weights(outputs, fan_in=100),
            group=groups,
            strides=[stride] * rank,
            dilations=[dilation] * rank,
            pads=[dilation * (size // 2) for size in kernel] * 2,
        )

    def upsample(self, x: str, inputs: int, outputs: int, factor: int, rank: int) -> str:
        """A transposed convolution with a kernel of twice its stride."""
        weights = self.weights(inputs, outputs, *[2 * factor] * rank, fan_in=inputs * 2**rank)
        return self.op("ConvTranspose", x, weights, strides=[factor] * rank, pads=[factor // 2] * 2 * rank)

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def model(self, shapes: Mapping[str, Sequence[int]], outputs: Sequence[str]) -> onnx.ModelProto:
        """The graph so far, with `f32` inputs of these shapes."""
        inputs, results = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes.get(name)) for name in names]
            for names in (shapes, outputs)
        )
        graph = helper.make_graph(self.nodes, "seeded", inputs, results, self.constants)
        versions = {"": 17} | {node.domain: 3 for node in self.nodes if node.domain == "ai.onnx.ml"}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def odd_channels(net: Network) -> str:
    """Residual blocks whose widths and image sizes are multiples of no vector length."""
    x, width = "x", 3
    for next_width in (19, 43, 77, 139):
        x = net.relu(net.conv(x, width, next_width, [3, 3], stride=2))
        width = next_width
        for _ in range(2):
            inner = net.relu(net.conv(x, width, width + 6, [3, 3]))
            x = net.relu(net.op("Add", x, net.conv(inner, width + 6, width, [1, 1])))
    return net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), width, 37)


def large_depthwise(net: Network) -> str:
    """Depthwise kernels of 7 to 13, each followed by squeeze-and-excite and a wide projection."""
    x, width = "x", 3
    for next_width, stride, kernel in ((56, 4, 7), (112, 2, 9), (224, 2, 13)):
        x = net.conv(x, width, next_width, [stride + 1] * 2, stride=stride)
        width = next_width
        for _ in range(2):
            mixed = net.conv(x, width, width, [kernel, kernel], groups=width)
            squeezed = net.relu(net.conv(net.op("GlobalAveragePool", mixed), width, width // 4, [1, 1]))
            gated = net.op("Mul", mixed, net.op("Sigmoid", net.conv(squeezed, width // 4, width, [1, 1])))
            wide = net.op("HardSwish", net.conv(gated, width, 3 * width, [1, 1]))
            x = net.op("Add", x, net.conv(wide, 3 * width, width, [1, 1]))
    return x


def unet(net: Network) -> str:
    """An encoder and a decoder with skips, going up by resizing and by transposed convolution."""
    x, width, skips = "x", 3, []
    for next_width in (20, 40, 80):
        x = net.relu(
            net.conv(net.relu(net.conv(x, width, next_width, [3, 3])), next_width, next_width, [3, 3])
        )
        width = next_width
        skips.append((x, width))
        x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    doubled = net.constant(np.array([1, 1, 2, 2], np.float32))
    for mode, (skip, skip_width) in zip(("nearest", None, "linear"), reversed(skips), strict=True):
        x = net.op("Resize", x, "", doubled, mode=mode) if mode else net.upsample(x, width, width, 2, rank=2)
        x = net.relu(net.conv(net.op("Concat", x, skip, axis=1), width + skip_width, skip_width, [3, 3]))
        width = skip_width
    return net.conv(x, width, 2, [1, 1])


def vocoder(net: Network) -> str:
    """Dilated and transposed 1-D convolutions, from a spectrogram to a waveform."""
    x, width = net.conv("x", 80, 192, [7]), 192
    for factor in (8, 4, 2):
        x = net.upsample(net.op("LeakyRelu", x, alpha=0.1), width, width // 2, factor, rank=1)
        width //= 2
        for kernel, dilation in ((3, 1), (7, 3), (11, 5)):
            x = net.op(
                "Add",
                x,
                net.conv(net.op("LeakyRelu", x, alpha=0.1), width, width, [kernel], dilation=dilation),
            )
    return net.op("Tanh", net.conv(x, width, 1, [7]))


def recurrent(net: Network) -> str:
    """A bidirectional LSTM, then a GRU, over one sequence."""

    def layer(kind: str, x: str, inputs: int, hidden: int, directions: int) -> str:
        rows = {"LSTM": 4, "GRU": 3}[kind] * hidden
        states = net.op(
            kind,
            x,
            net.weights(directions, rows, inputs, fan_in=inputs),
            net.weights(directions, rows, hidden, fan_in=hidden),
            net.weights(directions, 2 * rows, fan_in=100),
            hidden_size=hidden,
            direction="forward" if directions == 1 else "bidirectional",
            **({"linear_before_reset": 1} if kind == "GRU" else {}),
        )
        return net.op("Reshape", states, net.constant(np.array([0, 1, -1])))

    return net.dense(layer("GRU", layer("LSTM", "x", 80, 256, 2), 512, 192, 1), 192, 29)


def small(net: Network) -> str:
    """So little arithmetic that the time is all in the call."""
    hidden = net.relu(net.dense(net.relu(net.dense("x", 32, 64)), 64, 64))
    return net.op("Softmax", net.dense(hidden, 64, 10))


def saved(define: Callable[[Network], str], *shape: int) -> Callable[[Path], Feeds]:
    def build(path: Path) -> Feeds:
        net = Network()
        onnx.save(onnx.shape_inference.infer_shapes(net.model({"x": shape}, [define(net)])), path)
        return {"x": net.random.normal(size=shape).astype(np.float32)}

    return build


MODELS = {
    "odd-channels": saved(odd_channels, 1, 3, 211, 173),
    "large-depthwise": saved(large_depthwise, 1, 3, 224, 224),
    "unet": saved(unet, 1, 3, 128, 160),
    "vocoder": saved(vocoder, 1, 80, 100),
    "recurrent": saved(recurrent, 150, 1, 80),
    "small": saved(small, 1, 32),
}
