"""Runs a model several times in a row, and keeps its inputs and outputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from .net import Array, Source, draw, serialise

Run = Callable[[list[Array]], list[Array]]
DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
# LiteRT's reference kernels, its own fast ones, and those together with XNNPACK's.
KERNELS = {
    "litert": OpResolverType.BUILTIN_REF,
    "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}


def micro(model: Any) -> Run:
    interpreter = runtime.Interpreter.from_bytes(serialise(model), arena_size=1 << 23)

    def run(inputs: list[Array]) -> list[Array]:
        for number, value in enumerate(inputs):
            interpreter.set_input(value, number)
        interpreter.invoke()
        return [interpreter.get_output(n).copy() for n in range(len(model.subgraphs[0].outputs))]

    return run


def litert(model: Any, kernels: OpResolverType = OpResolverType.BUILTIN_REF) -> Run:
    interpreter = Interpreter(model_content=serialise(model), experimental_op_resolver_type=kernels)

    def run(inputs: list[Array]) -> list[Array]:
        given = list(zip(map(int, model.subgraphs[0].inputs), inputs, strict=True))
        for tensor, value in given:
            interpreter.resize_tensor_input(tensor, value.shape)
        interpreter.allocate_tensors()
        for tensor, value in given:
            interpreter.set_tensor(tensor, value)
        interpreter.invoke()
        return [interpreter.get_tensor(int(tensor)) for tensor in model.subgraphs[0].outputs]

    return run


def dequantise_weights(model: Any) -> None:
    """Gives a float model with int8 weights the floats that those stand for."""
    tensors = model.subgraphs[0].tensors
    for operator in model.subgraphs[0].operators:
        if len(operator.inputs) < 2:
            continue
        x, kernel = (tensors[n] for n in operator.inputs[:2])
        if (DTYPES[x.type], DTYPES[kernel.type]) == ("float32", "int8"):
            buffer, coding = model.buffers[kernel.buffer], kernel.quantization
            shape = [-1 if axis == coding.quantizedDimension else 1 for axis in range(len(kernel.shape))]
            values = buffer.data.view(np.int8).reshape(kernel.shape) * np.reshape(coding.scale, shape)
            buffer.data = values.astype(np.float32).ravel().view(np.uint8)
            kernel.type, kernel.quantization = schema.TensorType.FLOAT32, None


def record(
    file: bytes, folder: Path, runs: int, rng: np.random.Generator, sources: Mapping[int, Source] = {}
) -> None:
    """Writes a model, and its inputs and outputs in each run.

    The oracle is TFLite Micro, but for uint8, which it lacks, and for cases named after one of `KERNELS`.
    In those, each size that an input leaves open grows from run to run.
    """
    folder.mkdir()
    (folder / "model.tflite").write_bytes(file)
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    dequantise_weights(model)
    graph = model.subgraphs[0]
    kernels = [kernels for word, kernels in KERNELS.items() if word in folder.name]
    needs_litert = kernels or any(DTYPES[tensor.type] == "uint8" for tensor in graph.tensors)
    run = litert(model, *kernels) if needs_litert else micro(model)

    def value(index: int, number: int) -> Array:
        tensor = graph.tensors[index]
        if index in sources:
            return np.array(sources[index](rng), DTYPES[tensor.type], order="C")
        growth = (
            number * (tensor.shapeSignature == -1) if kernels and tensor.shapeSignature is not None else 0
        )
        return draw(rng, DTYPES[tensor.type], tensor.shape + growth)

    def save(name: str, role: str, tensors: list[int], values: list[Array]) -> None:
        names = [(graph.tensors[t].name or b"").decode() or f"{role}_{n}" for n, t in enumerate(tensors)]
        arrays: dict[str, Any] = dict(zip(names, values, strict=True))
        np.savez(folder / name, **arrays)

    for number in range(runs):
        inputs = [value(index, number) for index in graph.inputs]
        save(f"inputs-{number}.npz", "input", graph.inputs, inputs)
        save(f"expected-{number}.npz", "output", graph.outputs, run(inputs))
