"""`python -m tools.tflite_cases OUT [MODELS]` records cases, one a folder, in OUT.

They are models of single operators side by side, or else the models in the folder MODELS.
PRECAST_TEST_SEED chooses other shapes and values, and PRECAST_TEST_ONLY keeps the cases whose names
hold one of its comma-separated words.
"""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from . import beyond, detection, elements, hashes, layers, moves, recurrent, sizes, stablehlo, storage
from .net import Net, Source, serialise
from .oracles import record

EVERY_TYPE = ("float32", "int8", "int16", "uint8")
FAMILIES: list[tuple[Callable[[Net], None], tuple[str, ...]]] = [
    (layers.convolutions, EVERY_TYPE),
    (layers.products, EVERY_TYPE),
    (layers.byte_weights, ("float32",)),
    (layers.pools, EVERY_TYPE),
    (layers.lstm, ("float32", "int8", "int16")),
    (layers.svdf, ("float32", "int8")),
    (layers.counter, ("float32",)),
    (elements.arithmetic, EVERY_TYPE),
    (elements.plain, ("float32",)),
    (elements.activations, EVERY_TYPE),
    (elements.conversions, ("int8", "int16", "uint8")),
    (elements.softmax, EVERY_TYPE),
    (elements.reductions, EVERY_TYPE),
    (moves.shapes, ("int8", "uint8")),
    (moves.resizes, EVERY_TYPE),
    (beyond.litert_only, ("float32", "int8", "uint8")),
]
# These are for the kernels of LiteRT that each row names.
LITERT_FAMILIES: list[tuple[Callable[[Net], None], tuple[str, ...], str]] = [
    (sizes.open_images, ("float32", "int8"), "litert"),
    (sizes.computed_sizes, ("float32",), "litert"),
    (sizes.loops, ("float32",), "litert"),
    (recurrent.cells, ("float32", "int8"), "litert"),
    (storage.stored_weights, ("float32",), "optimised"),
    (beyond.functions_of_codes, ("int8", "int16"), "litert"),
    (beyond.volumes, ("float32",), "litert"),
    (beyond.spectra, ("float32",), "litert"),
    (beyond.positions, ("float32",), "optimised"),
    (beyond.bits, ("float32",), "optimised"),
    (stablehlo.stablehlo, ("float32",), "optimised"),
    (hashes.random_bits, ("float32",), "optimised"),
    (hashes.projections, ("float32",), "optimised"),
    (detection.detectors, ("float32", "uint8"), "litert"),
    (detection.mediapipe_layers, ("float32",), "xnnpack"),
]
# A case's name, its file, and what draws those of its inputs that cannot have any values.
Case = tuple[str, bytes, dict[int, Source]]


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng([int(os.environ.get("PRECAST_TEST_SEED", 0)), zlib.crc32(name.encode())])


def operator_cases() -> Iterator[Case]:
    families = [(family, dtypes, family.__name__) for family, dtypes in FAMILIES]
    families += [
        (family, dtypes, f"{family.__name__}-{kernels}") for family, dtypes, kernels in LITERT_FAMILIES
    ]
    for family, dtypes, stem in families:
        for dtype in dtypes:
            name = f"{stem}-{dtype}"
            net = Net(dtype, seeded(name))
            family(net)
            yield name, serialise(net.model), net.sources


def model_cases(folder: Path) -> Iterator[Case]:
    """Each model as it is, and if it is quantised, again with every intermediate tensor an output."""
    for path in sorted(folder.glob("*.tflite")):
        yield path.stem, path.read_bytes(), {}
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        graph = model.subgraphs[0]
        if graph.tensors[graph.operators[0].outputs[0]].type != schema.TensorType.FLOAT32:
            graph.outputs = [tensor for operator in graph.operators for tensor in operator.outputs]
            yield f"{path.stem}-exposed", serialise(model), {}


def main() -> None:
    out, *models = map(Path, sys.argv[1:])
    words = os.environ.get("PRECAST_TEST_ONLY", "").split(",")
    for name, file, sources in model_cases(models[0]) if models else operator_cases():
        if any(word in name for word in words):
            print(name, file=sys.stderr)
            record(file, out / name, 20 if models else 5, seeded(name), sources)


if __name__ == "__main__":
    main()
