"""Runs a model several times in a row, and keeps its inputs and outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from .net import Array, draw, serialise

Run = Callable[[list[Array]], list[Array]]
DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def micro(model: Any) -> Run:
    interpreter = runtime.Interpreter.from_bytes(serialise(model), arena_size=1 << 23)

    def run(inputs: list[Array]) -> list[Array]:
        for number, value in enumerate(inputs):
            interpreter.set_input(value, number)
        interpreter.invoke()
        return [interpreter.get_output(n).copy() for n in range(len(model.subgraphs[0].outputs))]

    return run


def litert(model: Any) -> Run:
    reference = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=serialise(model), experimental_op_resolver_type=reference)
    interpreter.allocate_tensors()

    def run(inputs: list[Array]) -> list[Array]:
        for tensor, value in zip(model.subgraphs[0].inputs, inputs, strict=True):
            interpreter.set_tensor(int(tensor), value)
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


def record(file: bytes, folder: Path, runs: int, rng: np.random.Generator) -> None:
    """Writes a model, and its inputs and outputs in each run.

    The oracle is TFLite Micro, but for uint8, which it lacks, and for cases that are named after LiteRT.
    """
    folder.mkdir()
    (folder / "model.tflite").write_bytes(file)
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    dequantise_weights(model)
    graph = model.subgraphs[0]
    needs_litert = "litert" in folder.name or any(DTYPES[tensor.type] == "uint8" for tensor in graph.tensors)
    run = (litert if needs_litert else micro)(model)

    def save(name: str, role: str, tensors: list[int], values: list[Array]) -> None:
        names = [(graph.tensors[t].name or b"").decode() or f"{role}_{n}" for n, t in enumerate(tensors)]
        arrays: dict[str, Any] = dict(zip(names, values, strict=True))
        np.savez(folder / name, **arrays)

    for number in range(runs):
        inputs = [draw(rng, DTYPES[graph.tensors[n].type], graph.tensors[n].shape) for n in graph.inputs]
        save(f"inputs-{number}.npz", "input", graph.inputs, inputs)
        save(f"expected-{number}.npz", "output", graph.outputs, run(inputs))
