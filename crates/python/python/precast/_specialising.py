"""Runs any model on any inputs, as an interpreter would, by compiling it for as much as it needs to know.

Most models are compiled once, as they are declared. But an input may decide a rank or an axis, a
symbolic size may turn out to be a 1 that broadcasts, and sizes of one name may differ. Then each
of these is tried in turn, since the less that is fixed, the more runs one compile serves:

1. only the values of the small integer inputs that the importer asks for;
2. the ranks, which sizes are 1, and which sizes of one name are equal;
3. the shapes;
4. the shapes and the values of all small integer inputs, from which sizes may be computed.

Each step also fixes whatever values the importer then asks for.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from . import _native
from ._compiling import File, Settings
from ._errors import InputError, ModelError, ToolchainError, make
from ._running import Model
from ._tensors import OWN_NAMES, Array, as_input, numpy_type

# How many ways of compiling a model are remembered. Beyond that there is the cache on disk.
_MOST_LOADED = 32
# An integer input with more elements than this is taken to be data, and no list of sizes or axes.
_MOST_SIZES = 8
# The names that the importer takes to say nothing of a size.
_NO_NAMES = (None, "?", "-1", "None")


@dataclass(frozen=True)
class Declared:
    """An input or an output as its file has it, with precast's name for the type."""

    name: str
    type: str | None
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class _Known:
    """What a compile is told of the inputs, in a form that can be a key."""

    declared: tuple[tuple[str, tuple[int | str, ...]], ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    values: frozenset[tuple[str, np.dtype[Any], tuple[int, ...], bytes]] = frozenset()

    def fixed(self) -> set[str]:
        return {name for name, *_ in self.values}

    def fixing(self, names: set[str], arrays: dict[str, Array]) -> "_Known":
        more = {(name, x.dtype, x.shape, x.tobytes()) for name, x in arrays.items() if name in names}
        return replace(self, values=self.values | more)


def _compile(
    file: File, threads: int, dims: dict[str, int], sequence: _native.RandomSequence, known: _Known
) -> Model | ModelError:
    """A refusal is a result too, so that it is remembered."""
    constants = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in known.values}
    dims = {} if known.declared else dims
    settings = Settings.of({"dims": dims, "shapes": dict(known.shapes), "constants": constants})
    settings.declared = {name: list(shape) for name, shape in known.declared}
    try:
        return Model(file, "cpu", threads, None, None, settings, sequence=sequence)
    except ModelError as refusal:
        return refusal.with_traceback(None)


def _merged(declared: Declared, inferred: tuple[int | str, ...]) -> Declared:
    """An output with the sizes that compiling has found. Those that it declares are only hints."""
    hints = declared.shape if declared.shape and len(declared.shape) == len(inferred) else None
    sizes = zip(inferred, hints or [None] * len(inferred), strict=True)
    return replace(declared, shape=[size if isinstance(size, int) else hint for size, hint in sizes])


def _can_vary(port: Declared) -> bool:
    """Whether a compile could be told more of an input than it declares."""
    sizes = [size for size in port.shape or [] if isinstance(size, int)]
    is_integer = port.type is None or numpy_type(port.type).kind in "iub"
    return sizes != port.shape or (is_integer and math.prod(sizes) <= _MOST_SIZES)


class Specialiser:
    """A model, an artifact or their bytes. Any number of threads can run it at once."""

    def __init__(
        self, file: File, threads: int, dims: Mapping[str, int], sequence: _native.RandomSequence
    ) -> None:
        """`file` is from `as_snapshot`. `dims` fixes named sizes, and may name some that the model lacks."""
        self.description = _native.describe(file)
        self.inputs = [Declared(*port) for port in self.description["inputs"]] if self.description else []
        names = {size for port in self.inputs for size in port.shape or []}
        dims = {name: size for name, size in dims.items() if name in names and name not in _NO_NAMES}
        for shape in (port.shape for port in self.inputs if port.shape):
            shape[:] = [dims.get(size, size) if isinstance(size, str) else size for size in shape]
        self._compile = lru_cache(_MOST_LOADED)(partial(_compile, file, threads, dims, sequence))

        general = self._compile(_Known())
        self.general = general if isinstance(general, Model) else None
        if isinstance(general, ModelError) and (general._unsettled is None or not self.description):
            raise general
        self._wanted = set(general._unsettled or ()) if isinstance(general, ModelError) else set()
        if self.description:
            self.outputs = [Declared(*port) for port in self.description["outputs"]]
            if self.general:
                inferred = {port.name: port.shape for port in self.general.outputs}
                self.outputs = [_merged(port, inferred[port.name]) for port in self.outputs]
        elif self.general:
            self.inputs, self.outputs = (
                [Declared(port.name, OWN_NAMES[port.dtype.name], list(port.shape)) for port in ports]
                for ports in (self.general.inputs, self.general.outputs)
            )
        self._is_final = not (self.description and any(map(_can_vary, self.inputs)))
        if self.general and self._is_final:
            # These hold the model's bytes, which take as much memory as its weights.
            del self._compile, self.general._arguments

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        if self.general is None:
            return self._run_specialised(self._checked(inputs))
        try:
            return self.general._model.run(inputs)
        except InputError as error:
            if error._unsettled is None or self._is_final:
                raise
            try:
                return self._run_specialised(self._checked(inputs))
            except ToolchainError as refusal:
                raise error from refusal

    def _run_specialised(self, arrays: dict[str, Array]) -> dict[str, Array]:
        for known in self._attempts(arrays):
            model = self._compile(known)
            while isinstance(model, ModelError) and (wanted := set(model._unsettled or ()) - known.fixed()):
                known = known.fixing(wanted, arrays)
                model = self._compile(known)
            try:
                if isinstance(model, ModelError):
                    raise make("Input", str(model), model._unsettled)
                return model.run({name: x for name, x in arrays.items() if name not in known.fixed()})
            except InputError as error:
                if error._unsettled is None:
                    raise
                failure = error
        raise failure

    def _attempts(self, arrays: dict[str, Array]) -> Iterator[_Known]:
        small = {name for name, x in arrays.items() if x.dtype.kind in "iub" and x.size <= _MOST_SIZES}
        if self._wanted and self._wanted <= small:
            yield _Known()
        yield _Known(declared=self._pattern(arrays))
        exact = _Known(shapes=tuple((name, array.shape) for name, array in arrays.items()))
        yield exact
        yield exact.fixing(small, arrays)

    def _pattern(self, arrays: dict[str, Array]) -> tuple[tuple[str, tuple[int | str, ...]], ...]:
        """The shapes of the second step, in which sizes share a name only if they are equal."""
        seen: dict[str, dict[int, int]] = {}

        def spelt(port: Declared, axis: int, size: int) -> int | str:
            declared = port.shape[axis] if port.shape else None
            if size == 1 or isinstance(declared, int):
                return size
            name = f"{port.name}.{axis}" if declared in _NO_NAMES else str(declared)
            values = seen.setdefault(name, {})
            return name + "'" * values.setdefault(size, len(values))

        return tuple(
            (port.name, tuple(spelt(port, axis, size) for axis, size in enumerate(arrays[port.name].shape)))
            for port in self.inputs
        )

    def _checked(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """The inputs in the model's order, checked against the shapes that specialising will replace."""
        names = [port.name for port in self.inputs]
        if set(inputs) != set(names):
            raise InputError(f"the model takes the inputs {names}, and is given {list(inputs)}")
        arrays = {}
        for port in self.inputs:
            if port.type is None:
                raise ModelError(f'input "{port.name}" is not a tensor of numbers')
            array = arrays[port.name] = as_input(port.name, inputs[port.name], numpy_type(port.type))
            if port.shape is not None and (
                len(port.shape) != array.ndim
                or any(isinstance(a, int) and a != b for a, b in zip(port.shape, array.shape, strict=True))
            ):
                found = f"it is {list(array.shape)}, and the model takes {port.shape}"
                raise InputError(f'input "{port.name}" has the wrong shape: {found}')
        return arrays
