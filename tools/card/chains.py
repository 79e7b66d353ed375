"""A model that is one product or convolution, many times in a row with weights of its own each time."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from seeded_models import Network

# A chain has about this many weights, within these numbers of links.
WEIGHTS, FEWEST_LINKS, MOST_LINKS = 1 << 24, 8, 32


@dataclass(frozen=True)
class Layer:
    """A product has `size` rows and no window. A convolution reads `batch` images of `size` by `size`."""

    size: int
    inputs: int
    outputs: int
    window: int = 0
    stride: int = 1
    batch: int = 1

    @staticmethod
    def read(text: str) -> "Layer":
        """ROWSxDEPTHxCOLUMNS, or SIZExINPUTSxOUTPUTSkWINDOW with sSTRIDE and bBATCH unless they are 1."""
        if not (match := re.fullmatch(r"(\d+)x(\d+)x(\d+)(?:k(\d+)(?:s(\d+))?(?:b(\d+))?)?", text)):
            raise ValueError(f"{text} is no layer; they are like 128x768x3072 and 56x64x128k3s2")
        size, inputs, outputs, window, stride, batch = match.groups()
        return Layer(
            int(size), int(inputs), int(outputs), int(window or 0), int(stride or 1), int(batch or 1)
        )

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, self.inputs, self.size, self.size) if self.window else (self.size, self.inputs)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (
            (self.outputs, self.inputs, self.window, self.window)
            if self.window
            else (self.inputs, self.outputs)
        )

    @property
    def links(self) -> int:
        return min(max(WEIGHTS // int(np.prod(self.weight_shape)), FEWEST_LINKS), MOST_LINKS)

    def write(self, folder: Path) -> None:
        """Each link waits for the last: it reads that one's result, or where the shapes differ, adds it."""
        net, x, y = Network(), "x", None
        for _ in range(self.links):
            if self.window:
                link = net.conv(x, self.inputs, self.outputs, [self.window] * 2, self.stride)
            else:
                link = net.dense(x, self.inputs, self.outputs)
            if self.inputs == self.outputs and self.stride == 1:
                x = y = net.relu(link)
            else:
                y = net.relu(net.op("Add", link, y) if y else link)
        assert y
        folder.mkdir(exist_ok=True)
        onnx.save(net.model({"x": self.input_shape}, [y]), folder / "model.onnx")
        np.savez(folder / "inputs.npz", x=net.random.standard_normal(self.input_shape, np.float32))
