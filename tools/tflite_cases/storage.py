"""Weights that are sparse, or quantised in blocks."""

from typing import Any

import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from .net import Array, Net, Tensor, draw


def compressed(segments: Any, indices: Any, kind: int) -> Any:
    vector = [schema.Int32VectorT, schema.Uint16VectorT, schema.Uint8VectorT][kind - 1]
    return schema.DimensionMetadataT(1, 0, kind, vector(list(segments)), kind, vector(list(indices)))


def sparse(net: Net, rows: int, columns: int, block: tuple[int, int], kind: int, dtype: str = "") -> Tensor:
    """A matrix in which about half of the blocks are stored."""
    tensor = net.tensor([rows, columns], dtype, zero=0)
    is_stored = net.rng.random([rows // block[0], columns // block[1]]) < 0.5
    net.fill(
        tensor,
        draw(net.rng, "float32" if dtype == "float16" else tensor.dtype, [int(is_stored.sum()), *block]),
    )
    blocked = [axis for axis in range(2) if block[axis] > 1]
    levels = [
        schema.DimensionMetadataT(0, len(is_stored)),
        compressed([0, *is_stored.sum(1).cumsum()], is_stored.nonzero()[1], kind),
        *(schema.DimensionMetadataT(0, block[axis]) for axis in blocked),
    ]
    net.info(tensor).sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    return tensor


def nibbles(net: Net, rows: int, columns: int, block: int) -> Tensor:
    """A matrix of 4-bit codes, with a scale for each block of a row."""
    tensor = net.fill(net.tensor([rows, columns], "uint8"), net.rng.integers(0, 256, rows * columns // 2))
    shape = [rows, columns // block]
    scales = net.fill(net.tensor(shape, "float16"), net.rng.uniform(0.01, 0.2, shape))
    details = schema.BlockwiseQuantizationT(scales.index, -1, block)
    net.info(tensor).type = schema.TensorType.INT4
    net.info(tensor).quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    return tensor


def on_grid(rng: np.random.Generator) -> Array:
    """Rows that LiteRT quantises without loss."""
    return np.concatenate([[[-128, 127]] * 3, rng.integers(-128, 128, [3, 62])], axis=1) / 64


def stored_weights(net: Net) -> None:
    for block, kind, dtype in [((1, 1), 1, "float32"), ((2, 4), 2, "int8"), ((3, 1), 3, "float16")]:
        matrix = sparse(net, 6, 8, block, kind, dtype)
        dense = net.compute("DENSIFY", [matrix], net.like(matrix, matrix.shape))
        net.check("ABS" if dtype == "float32" else "DEQUANTIZE", [dense], net.tensor(dense.shape))
    inputs = [net.input(2, 8), sparse(net, 6, 8, (1, 4), 1), None]
    net.check("FULLY_CONNECTED", inputs, net.tensor([2, 6]), "FullyConnected")

    x = net.input(3, 64)
    net.sources[x.index] = on_grid
    net.check("FULLY_CONNECTED", [x, nibbles(net, 5, 64, 32), None], net.tensor([3, 5]), "FullyConnected")
    ids = net.between(net.tensor([4], "int32"), 0, 4)
    net.check("EMBEDDING_LOOKUP", [ids, nibbles(net, 5, 64, 32)], net.tensor([4, 64]))
