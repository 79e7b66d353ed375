"""Builds TFLite models out of seeded tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

Shape = Sequence[int]
Array = np.typing.NDArray[Any]
# What draws the values of an input.
Source = Callable[[np.random.Generator], Array]
QUANTISED = ("int8", "uint8", "int16")


@dataclass
class Tensor:
    """A tensor of one subgraph. Its scale is 0 unless it is quantised."""

    index: int
    dtype: str
    shape: Shape
    scale: float
    zero: int


def serialise(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def draw(rng: np.random.Generator, dtype: str, shape: Shape) -> Array:
    """Values over the whole range of a code, and small ones of any other type."""
    if dtype == "float32":
        return np.asarray(rng.normal(0, 2, shape), dtype)
    if dtype in QUANTISED:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)
    return np.asarray(rng.integers(0, 2, shape) if dtype == "bool" else rng.integers(-50, 50, shape), dtype)


class Net:
    """One subgraph, whose tensors are of type `dtype` unless they say otherwise."""

    def __init__(self, dtype: str, rng: np.random.Generator, model: Any = None) -> None:
        self.dtype, self.rng = dtype, rng
        self.model = model or schema.ModelT(3, [], [], None, [schema.BufferT()])
        self.graph = schema.SubGraphT([], [], [], [])
        self.sources: dict[int, Source] = {}
        self.number = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def inner(self) -> "Net":
        """Another subgraph of the same model."""
        return Net(self.dtype, self.rng, self.model)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def tensor(
        self, shape: Shape, dtype: str = "", span: float = 8, scale: float = 0, zero: int | None = None
    ) -> Tensor:
        """A tensor whose codes, if it has them, cover about `span` unless it is given a scale."""
        dtype = dtype or self.dtype
        info = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()))
        info.name = f"t{len(self.graph.tensors)}"
        if dtype in QUANTISED:
            scale = float(np.float32(scale or span * self.rng.uniform(0.7, 1.4) / 2 ** np.iinfo(dtype).bits))
            if zero is None:
                zero = 0 if dtype == "int16" else int(self.rng.integers(-60, 60)) + 128 * (dtype == "uint8")
        if scale and dtype != "float32":
            info.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero or 0])
        self.graph.tensors.append(info)
        return Tensor(len(self.graph.tensors) - 1, dtype, shape, scale, zero or 0)

    def like(self, other: Tensor, shape: Shape) -> Tensor:
        return self.tensor(shape, other.dtype, scale=other.scale, zero=other.zero)

    def info(self, tensor: Tensor) -> Any:
        return self.graph.tensors[tensor.index]

    def feed(self, tensor: Tensor) -> Tensor:
        """Makes a tensor an input."""
        self.graph.inputs.append(tensor.index)
        return tensor

    def input(self, *shape: int) -> Tensor:
        return self.feed(self.tensor(shape))

    def between(self, tensor: Tensor, least: float, most: float) -> Tensor:
        """Makes a tensor an input whose numbers lie in a range."""

        def source(rng: np.random.Generator) -> Array:
            if tensor.dtype == "int32":
                return rng.integers(int(least), int(most) + 1, tensor.shape)
            numbers = rng.uniform(least, most, tensor.shape)
            if tensor.dtype not in QUANTISED:
                return numbers
            return np.minimum(numbers / tensor.scale + tensor.zero, np.iinfo(tensor.dtype).max)

        self.sources[tensor.index] = source
        return self.feed(tensor)

    def open(self, tensor: Tensor, *axes: int) -> Tensor:
        """Has a tensor's signature leave some sizes open, or if none is named, all."""
        sizes = enumerate(tensor.shape)
        self.info(tensor).shapeSignature = [size if axes and axis not in axes else -1 for axis, size in sizes]
        return tensor

    def unshaped(self, rank: int, dtype: str = "") -> Tensor:
        return self.open(self.tensor([1] * rank, dtype))

    def fill(self, tensor: Tensor, values: Any = None) -> Tensor:
        """Makes a tensor a constant, of seeded values unless it is given some."""
        values = draw(self.rng, tensor.dtype, tensor.shape) if values is None else values
        self.info(tensor).buffer = len(self.model.buffers)
        data = np.asarray(values, tensor.dtype).tobytes()
        self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return tensor

    def ints(self, values: Any) -> Tensor:
        return self.fill(self.tensor(np.shape(values), "int32"), values)

    def variable(self, tensor: Tensor) -> Tensor:
        self.info(tensor).isVariable = True
        return tensor

    def apply(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options: str = "",
        **fields: Any,
    ) -> None:
        """Adds an operator, whose options are of the schema's table `options`, less that word."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1)
        operator.inputs = [-1 if tensor is None else tensor.index for tensor in inputs]
        operator.outputs = [tensor.index for tensor in outputs]
        if options:
            table = getattr(schema, f"{options}OptionsT")(**fields)
            if kind := getattr(schema.BuiltinOptions, f"{options}Options", ""):
                operator.builtinOptionsType, operator.builtinOptions = kind, table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
                operator.builtinOptions2 = table
        self.graph.operators.append(operator)

    def compute(
        self, kind: str, inputs: Sequence[Tensor | None], output: Tensor, options: str = "", **fields: Any
    ) -> Tensor:
        """Adds an operator, and gives its only result."""
        self.apply(kind, inputs, [output], options, **fields)
        return output

    def custom(
        self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], options: bytes, version: int = 1
    ) -> None:
        self.apply("CUSTOM", inputs, outputs)
        self.model.operatorCodes[-1].customCode, self.model.operatorCodes[-1].version = name, version
        self.graph.operators[-1].customOptions = list(options)

    def expose(self, *tensors: Tensor) -> None:
        """Makes tensors outputs."""
        self.graph.outputs += [tensor.index for tensor in tensors]

    def check(
        self, kind: str, inputs: Sequence[Tensor | None], output: Tensor, options: str = "", **fields: Any
    ) -> None:
        """Adds an operator whose result is an output, named so that a failure says which it is."""
        self.apply(kind, inputs, [output], options, **fields)
        self.info(output).name = f"{kind}_{output.dtype}_{output.index}"
        self.expose(output)
