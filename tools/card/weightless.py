"""A model of the zoo without its large weights, small enough to send, and with seeded ones again.

A seeded weight has the mean and the deviation of the one that it stands for, for each output channel if it is
a convolution's. Floats get full mantissas, so precast cannot store them narrower.

`python -m card.weightless FOLDER` puts the stripped model of FOLDER in the zoo, with reference outputs.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from make_zoo import Feeds, make

GRAPH, INPUTS = "graph.onnx", "inputs.npz"
# Smaller tensors are kept.
LARGE = 4096


def is_seeded(array: np.ndarray) -> bool:
    """A tensor of few values is a mask or a table, which means something and compresses well."""
    is_numeric = array.dtype in (np.float32, np.int8, np.uint8)
    return is_numeric and array.size >= LARGE and len(np.unique(array.ravel()[:: array.size // LARGE])) > 8


def describe(array: np.ndarray) -> str:
    lines = array.reshape(len(array) if array.ndim > 2 else 1, -1)
    sample = lines[:, :: lines.shape[1] // 100_000 | 1].astype(np.float64)
    moments = [[float(f"{x:.4g}") for x in moment] for moment in (sample.mean(1), sample.std(1))]
    return json.dumps([array.dtype.name, array.shape, *moments])


def seeded(description: str, random: np.random.Generator) -> np.ndarray:
    dtype, shape, means, deviations = json.loads(description)
    values = random.standard_normal(shape, np.float32).reshape(len(means), -1)
    values *= np.array(deviations, np.float32)[:, None]
    values += np.array(means, np.float32)[:, None]
    if dtype != "float32":
        values = values.round().clip(max(np.iinfo(dtype).min, -127), np.iinfo(dtype).max)
    return values.astype(dtype, copy=False).reshape(shape)


def strip(source: Path, folder: Path) -> None:
    """Writes what `restore` needs of the model whose folder is `source`."""
    model = onnx.load(source / "model.onnx")
    for tensor in model.graph.initializer:
        if is_seeded(array := numpy_helper.to_array(tensor)):
            tensor.CopyFrom(TensorProto(name=tensor.name, doc_string=describe(array)))
    for node in model.graph.node:
        # These hold stack traces, which are most of what is left.
        del node.metadata_props[:]
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / GRAPH)
    feeds = np.load(source / "inputs.npz")
    kept = {name: np.array(describe(x)) if is_seeded(x) else x for name, x in feeds.items()}
    np.savez(folder / INPUTS, allow_pickle=False, **kept)


def restore(folder: Path, path: Path) -> Feeds:
    """Writes the model to `path`, and gives its inputs."""
    model, random = onnx.load(folder / GRAPH), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if not tensor.data_type:
            tensor.CopyFrom(numpy_helper.from_array(seeded(tensor.doc_string, random), tensor.name))
    onnx.save(model, path)
    feeds = np.load(folder / INPUTS)
    return {name: seeded(str(x), random) if x.dtype.kind == "U" else x for name, x in feeds.items()}


if __name__ == "__main__":
    make(Path(sys.argv[1]).name, partial(restore, Path(sys.argv[1])))
