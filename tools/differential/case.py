"""One random model while it is drawn, and what the two oracles make of it."""

import itertools
import math
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]

FLOATS = ("float32",) * 6 + ("float64", "float16")
WIDE_INTEGERS = ("int32", "int64")
INTEGERS = (*WIDE_INTEGERS, "int8", "uint8", "int16", "uint16", "uint32", "uint64")
NUMBERS = FLOATS + INTEGERS
ANY = (*NUMBERS, "bool")

# Relative tolerances, which for elements within ±1 are absolute ones.
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}

# What rasters and tables hold where they have no data.
MARKERS = (1e9, -1e30, -9999.0)


@dataclass
class Tensor:
    """A tensor of the model, and the value that it has."""

    name: str
    value: Array
    # Whether no rounding has touched it, so that a discontinuous operator can take it.
    exact: bool = True


def agree(got: Array, expected: Array, slack: Array | float) -> bool:
    """Element by element, to within the tolerance and each element's own slack."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype) or np.shape(slack) not in ((), got.shape):
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(got, expected))
    tolerance, ours, theirs = (
        TOLERANCES[expected.dtype.name],
        *(x.astype(np.float64) for x in (got, expected)),
    )
    with np.errstate(all="ignore"):
        room = tolerance * np.maximum(np.abs(theirs), 1.0) + slack
        is_close = np.isfinite(theirs) & (np.abs(ours - theirs) <= room)
    return bool(np.all(is_close | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)))


def declare(name: str, dtype: str, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model_of(cases: Sequence["Case"]) -> onnx.ModelProto:
    """Cases of one opset, side by side in one model."""
    graph = helper.make_graph(
        [node for case in cases for node in case.nodes],
        "cases",
        [info for case in cases for info in case.inputs],
        [helper.make_empty_tensor_value_info(name) for case in cases for name in case.outputs],
        [tensor for case in cases for tensor in case.initialisers],
    )
    versions = {"": cases[0].opset, "ai.onnx.ml": 3, "com.microsoft": 1}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_onnxruntime(model: onnx.ModelProto, feeds: dict[str, Array]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_reference(model: onnx.ModelProto, feeds: dict[str, Array]) -> Any:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, {name: value.copy() for name, value in feeds.items()})


ORACLES = {"onnxruntime": run_onnxruntime, "reference": run_reference}


class Case(random.Random):
    """A short chain of operators, and the source of every choice in it."""

    def __init__(self, number: int, opset: int) -> None:
        super().__init__(number)
        self.number, self.opset = number, opset
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.initialisers: list[onnx.TensorProto] = []
        self.outputs: list[str] = []
        self.feeds: dict[str, Array] = {}
        # The outputs according to each oracle that can run the model.
        self.answers: dict[str, list[Array]] = {}
        # The result so far, which the next operator takes if it can.
        self.latest: Tensor | None = None
        # The oracles that are known to depart from the specification on this model.
        self.distrusted: set[str] = set()
        self.symbolic = self.chance(0.5)
        # The value of each symbolic size.
        self.dims: dict[str, int] = {}
        # Whether some step rounds, and whether some input has numbers far from 1.
        self.rounds = self.is_wide = False
        # For each output, how much rounding may move each of its elements.
        self.slacks: list[Array | float] = []
        self.names = 0

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def name(self) -> str:
        self.names += 1
        return f"c{self.number}_{self.names}"

    def shape(self, ranks: tuple[int, int] = (0, 4), empty: bool = True) -> list[int]:
        shape = [self.choice((1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 17)) for _ in range(self.randint(*ranks))]
        while math.prod(shape) > 1500:
            shape[shape.index(max(shape))] //= 2
        if shape and empty and self.chance(0.05):
            shape[self.randrange(len(shape))] = 0
        return shape

    def values(self, shape: Sequence[int], dtype: str, extreme: bool = False) -> Array:
        """Small numbers with many ties. With `extreme`, some are NaN, infinite or about to overflow."""
        generator, kind = np.random.default_rng(self.getrandbits(32)), np.dtype(dtype).kind
        whole = generator.integers(0 if kind in "ub" else -12, 2 if kind == "b" else 13, shape)
        values = np.asarray(whole / 4 if kind == "f" else whole).astype(dtype)
        if extreme and kind != "b" and self.chance(0.3):
            limits = np.iinfo(dtype) if kind != "f" else None
            odd = [limits.min, limits.max, limits.max // 3] if limits else [np.nan, np.inf, -np.inf, -0.0]
            chosen = generator.choice(np.array(odd, dtype), shape)
            values = np.where(generator.random(shape) < 0.15, chosen, values)
        return values

    def wide_values(self, shape: Sequence[int], dtype: str) -> Array:
        """Finite numbers of every magnitude, or around a large offset, or small with a few markers."""
        generator, small = np.random.default_rng(self.getrandbits(32)), self.values(shape, dtype)
        if small.dtype.kind == "b":
            return small
        self.is_wide, kind = True, self.choice(("magnitudes", "offset", "markers"))
        if small.dtype.kind != "f":
            limits = np.iinfo(dtype)
            anything = generator.integers(limits.min, limits.max, shape, small.dtype, endpoint=True)
            shifts = generator.integers(0, limits.bits, shape, small.dtype)
            return np.asarray(small + limits.max // 2 if kind == "offset" else anything >> shifts, dtype)
        if kind == "magnitudes":
            reach = 7 if dtype == "float16" else 24
            values = generator.uniform(-1, 1, shape) * np.exp2(generator.uniform(-reach, reach, shape))
        elif kind == "offset":
            values = small.astype(np.float64) + self.choice((290.0, -1e4, 1e6))
        else:
            values = np.where(generator.random(shape) < 0.05, self.choice(MARKERS), small.astype(np.float64))
        greatest = float(np.finfo(dtype).max)
        return np.asarray(np.clip(values, -greatest, greatest), dtype)

    def input(self, value: Array, fixed: bool = False) -> Tensor:
        """An input. Any size but 1, which may broadcast, can be a symbol that equal sizes share or not."""

        def size(n: int) -> int | str:
            if fixed or n == 1 or not self.symbolic or self.chance(0.3):
                return n
            symbol = f"c{self.number}_n{n}" if self.chance(0.7) else self.name()
            self.dims[symbol] = n
            return symbol

        name = self.name()
        self.inputs.append(declare(name, value.dtype.name, [size(n) for n in value.shape]))
        self.feeds[name] = value
        return Tensor(name, value)

    def constant(self, value: Any, dtype: str = "int64") -> str:
        name = self.name()
        self.initialisers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def parameter(self, value: Any, dtype: str = "int64") -> str:
        """A constant, or now and then an input, so that the value is known only at run time."""
        return (
            self.input(np.array(value, dtype), fixed=True).name
            if self.chance(0.3)
            else self.constant(value, dtype)
        )

    def like(self, x: Tensor, shape: Sequence[int], extreme: bool = False) -> str:
        """A constant or an input of the type of `x`."""
        value = self.values(shape, x.value.dtype.name, extreme)
        return self.input(value).name if self.chance(0.5) else self.constant(value, value.dtype.name)

    def operand(
        self,
        dtypes: Sequence[str],
        ranks: tuple[int, int] = (0, 4),
        *,
        empty: bool = True,
        exact: bool = False,
        extreme: bool = False,
        wide: bool = False,
    ) -> Tensor:
        """The result so far if it is of the kind asked for, or else a new input.

        With `wide` a new input may have any finite numbers, and with `extreme` any at all.
        """
        x = self.latest
        if (
            x is not None
            and x.value.dtype.name in dtypes
            and ranks[0] <= x.value.ndim <= ranks[1]
            and (0 if empty else 1) <= x.value.size <= 2000
            and (x.exact or not exact)
            and (extreme or bool(np.all(np.abs(x.value.astype(np.float64)) < 50)))
        ):
            return x
        shape, dtype = self.shape(ranks, empty), self.choice(dtypes)
        is_wide = (extreme or (wide and dtype in FLOATS)) and self.chance(0.4)
        self.latest = self.input(
            self.wide_values(shape, dtype) if is_wide else self.values(shape, dtype, extreme)
        )
        return self.latest

    def axis(self, rank: int) -> int:
        return self.signed(self.randrange(rank), rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        return [self.signed(axis, rank) for axis in self.sample(range(rank), self.randint(least, rank))]

    def signed(self, axis: int, rank: int) -> int:
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def maybe(self, value: Any, since: int = 0) -> Any:
        """The value of an attribute, or `None` to leave it out."""
        return value if self.opset >= since and self.chance(0.7) else None

    def add(self, operator: str, *inputs: Tensor | str, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [x if isinstance(x, str) else x.name for x in inputs]
        results = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def distrust(self, oracle: str, condition: object = True) -> None:
        if condition:
            self.distrusted.add(oracle)

    def consult(self) -> None:
        """Asks the oracles for the outputs. One that fails has no opinion."""
        model, self.answers = model_of([self]), {}
        for oracle in sorted(ORACLES.keys() - self.distrusted):
            try:
                self.answers[oracle] = [np.asarray(output) for output in ORACLES[oracle](model, self.feeds)]
            except Exception:
                continue
        self.slacks = [0.0] * len(self.outputs)
        if self.rounds and self.answers:
            self.estimate_slacks(model)

    def estimate_slacks(self, model: onnx.ModelProto) -> None:
        """Estimates each element's condition, by how far it moves when the float inputs move a little."""
        (oracle, answer), generator = next(iter(self.answers.items())), np.random.default_rng(self.number)

        def nudged(x: Array) -> Array:
            if x.dtype.kind != "f":
                return x
            shares = generator.choice((-1, 1), x.shape) * generator.uniform(0.125, 0.25, x.shape)
            return np.asarray(x * (1 + shares * TOLERANCES[x.dtype.name]), x.dtype)

        with np.errstate(all="ignore"):
            for _ in range(3):
                try:
                    moved = ORACLES[oracle](model, {name: nudged(x) for name, x in self.feeds.items()})
                except Exception:
                    continue
                for n, (old, new) in enumerate(zip(answer, moved, strict=True)):
                    if old.dtype.kind != "f" or old.shape != np.shape(new):
                        continue
                    slack = 4 * np.nan_to_num(np.abs(old.astype(np.float64) - new), posinf=0.0)
                    # A step in a function is no rounding, and small inputs cannot cancel by much.
                    most = TOLERANCES[old.dtype.name] * float(np.abs(old[np.isfinite(old)]).max(initial=0.0))
                    self.slacks[n] = np.maximum(
                        self.slacks[n], slack if self.is_wide else np.minimum(slack, most)
                    )

    def agree(self, got: Sequence[Array], expected: Sequence[Array]) -> bool:
        return all(itertools.starmap(agree, zip(got, expected, self.slacks, strict=True)))

    def is_undisputed(self) -> bool:
        answers = list(self.answers.values())
        return bool(answers) and self.agree(answers[-1], answers[0])
