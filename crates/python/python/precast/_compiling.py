"""Compiling a model to a file, and the options for compiling it anywhere."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from . import _native
from ._errors import InputError, MissingFileError
from ._samples import Samples
from ._tensors import Array
from ._values import Value, as_value

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview

_MAX_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Artifact:
    """The path or the bytes of what the caller has said is an artifact."""

    artifact: str | Array


# What the extension module takes for a source. An array holds bytes that nothing will change.
File = str | Array | Artifact | _native.Snapshot


class CompileOptions(TypedDict, total=False):
    """The keyword arguments that say how to compile a model. They are the command's flags."""

    targets: str | Sequence[str]
    """A variant is made for each: `host` (the default), `portable`, or a name such as `x86-64-v3`."""
    signature: str
    """The signature of a TFLite model to compile, in place of its first subgraph."""
    outputs: str | Sequence[str]
    """The only outputs to compute, as in `["logits[:, -1:]", "present.*"]`. They may be inner tensors."""
    dims: Mapping[str, int]
    """Values for sizes that the model names. The others stay symbolic."""
    shapes: Mapping[str, Sequence[int]]
    """Whole shapes for inputs."""
    constants: Mapping[str, object]
    """Values for inputs, which runs leave out. An artifact needs those that decide a rank or an axis."""
    feed: str | Sequence[str]
    """Inputs that every run gives, in the place of their initialisers. Only an artifact needs this."""
    functions: Source | Sequence[Source]
    """The meanings of custom operators: paths or bytes of ONNX functions, or of models that hold some."""
    precision: Literal["f32", "tf32", "bf16", "f16", "int8", "int4"]
    """The least precision that the operands of products may have. `int8` and `int4` quantise the model."""
    calibrate: Path | Array | Mapping[str, object] | Iterable[object]
    """Typical inputs to quantise by: a path, an array or a dict of arrays whose first axis counts samples,
    or any other iterable of samples. Each of those is a dict of inputs, or the array for the only one."""
    keep_float: str | Sequence[str]
    """The nodes that quantising leaves in float."""
    direct: bool
    """Does without Winograd's method, which makes 3x3 convolutions faster and their weights larger."""
    tune: float
    """Seconds to spend first on measuring other schedules. Later compiles reuse the winners."""
    debug: bool
    """Keeps kernel names and source lines for gdb and perf."""
    cc: Path
    """The C compiler."""
    emit: Path
    """A folder for the IR after each pass, and the generated code."""
    notes: Callable[[str], object]
    """Is given each of the compiler's notes, on any thread. By default they are warnings."""


@dataclass
class Settings:
    """Those options, checked and complete, as the extension module reads them."""

    targets: list[str]
    signature: str | None
    outputs: list[str]
    dims: dict[str, int]
    shapes: dict[str, list[int]]
    constants: dict[str, Value]
    feed: list[str]
    functions: list[str | bytes]
    precision: str
    calibrate: str | Samples | None
    keep_float: list[str]
    direct: bool
    tune: float | None
    debug: bool
    cc: str | None
    emit: str | None
    notes: Callable[[str], object]

    @staticmethod
    def of(options: CompileOptions) -> Settings:
        if unknown := options.keys() - CompileOptions.__optional_keys__:
            known = ", ".join(CompileOptions.__annotations__)
            raise TypeError(f"there is no option {min(unknown)!r}; those for compiling are {known}")
        return Settings(
            targets=_names(options.get("targets")),
            signature=options.get("signature"),
            outputs=_names(options.get("outputs")),
            dims={name: count(f"dims[{name!r}]", n) for name, n in (options.get("dims") or {}).items()},
            shapes={
                name: [count(f"a size in shapes[{name!r}]", size) for size in shape]
                for name, shape in (options.get("shapes") or {}).items()
            },
            constants={
                name: as_value(f'the constant "{name}"', x)
                for name, x in (options.get("constants") or {}).items()
            },
            feed=_names(options.get("feed")),
            functions=function_files(options.get("functions")),
            precision=options.get("precision") or "f32",
            calibrate=_samples(options.get("calibrate")),
            keep_float=_names(options.get("keep_float")),
            direct=bool(options.get("direct")),
            tune=options.get("tune"),
            debug=bool(options.get("debug")),
            cc=path_or_none(options.get("cc")),
            emit=path_or_none(options.get("emit")),
            notes=options.get("notes") or warn,
        )


@dataclass
class Placement:
    """Where a model runs, as the extension module reads it."""

    device: str = "cpu"
    threads: int = 0
    variant: str | None = None
    keys: str | None = None

    @staticmethod
    def of(device: str, threads: int | None, variant: str | None, keys: Path | None) -> Placement:
        return Placement(device, count("threads", threads or 0), variant, path_or_none(keys))


@dataclass
class Weights:
    """What a model is given in the place of its own weights, as the extension module reads it."""

    folder: str | None = None
    files: dict[str, Array] = field(default_factory=dict)
    initialisers: Mapping[str, Value] = field(default_factory=dict)


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if names and isinstance(names, str) else list(names or [])


def _samples(given: object) -> str | Samples | None:
    if isinstance(given, str | os.PathLike):
        return absolute(given)
    return None if given is None else Samples(given)


def warn(note: str) -> None:
    # The compiler's thread has no caller to raise to, where warnings are errors.
    with suppress(UserWarning):
        warnings.warn(note, stacklevel=1)


def count(what: str, value: int) -> int:
    """`value`, which must be a whole number that a size can be."""
    if not hasattr(value, "__index__") or not 0 <= value <= _MAX_SIZE:
        raise InputError(f"{what} must be a whole number from 0 to {_MAX_SIZE}, not {value!r}")
    return operator.index(value)


def as_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or not 0 <= seed < 2**64:
        raise InputError(f"a seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return operator.index(seed)


def path_or_none(path: Path | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def function_files(given: Any) -> list[str | bytes]:
    """Each is the path of a file, or its contents."""
    if isinstance(given, str | os.PathLike):
        return [absolute(given)]
    if isinstance(given, bytes | bytearray | memoryview):
        return [bytes(given)]
    if not isinstance(given, Sequence | None):
        raise TypeError(f"functions must be paths or serialised bytes, not {type(given).__name__}")
    return [file for part in given or [] for file in function_files(part)]


def as_file(source: Source, artifact: bool = False) -> File:
    """`artifact` is the caller's word that it is one."""
    if not isinstance(source, bytes | bytearray | memoryview):
        return Artifact(absolute(source)) if artifact else absolute(source)
    view = memoryview(source)
    # A view that is read-only may still be of a mapped file. Only an artifact's is shared on purpose.
    is_steady = view.c_contiguous and (view.readonly if artifact else isinstance(view.obj, bytes))
    contents = np.frombuffer(view if is_steady else bytes(view), np.uint8)
    return Artifact(contents) if artifact else contents


def as_snapshot(source: Source, artifact: bool = False, weights: Weights | None = None) -> File:
    """Reads a model now that may be compiled later. An artifact is loaded only once, and at once."""
    file = as_file(source, artifact)
    if not _native.is_artifact(file):
        return _native.Snapshot(file, weights)
    if weights and weights.initialisers:
        raise InputError(
            "an artifact's weights are compiled in, and cannot be replaced; give the model itself"
        )
    return file


def absolute(source: Path) -> str:
    """A path that can be opened again from another folder or process."""
    path = os.fsdecode(source)
    try:
        os.stat(path)
    except FileNotFoundError:
        raise MissingFileError(f"cannot read {path}: there is no such file") from None
    except OSError:
        pass  # Opening it will say what else is wrong.
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def check_use_on(file: File, options: CompileOptions) -> None:
    """Refuses options that can no longer change anything."""
    is_given = (value is not None if name == "calibrate" else value for name, value in options.items())
    if any(is_given) and _native.is_artifact(file):
        raise InputError(
            f"an artifact is already compiled, so {', '.join(options)} can have no effect\n"
            "help: give the model itself, or leave that out; `variant` chooses among an artifact's targets"
        )


def compile(model: Source, output: Path, **options: Unpack[CompileOptions]) -> None:
    """Compiles an ONNX or TFLite model, given by its path or its bytes, into an artifact at `output`.

    This needs a C compiler, and running the artifact does not. A failure or Ctrl-C leaves the file
    at `output` as it was. Only those who can read the model can read the artifact, and if it is
    given as bytes, only this user.

    The options are those of `CompileOptions`: `targets`, `signature`, `outputs`, `dims`, `shapes`,
    `constants`, `feed`, `functions`, `precision`, `calibrate`, `keep_float`, `direct`, `tune`, `debug`,
    `cc`, `emit` and `notes`.
    """
    _native.compile(as_file(model), os.fsdecode(output), Settings.of(options))


def compile_static_library(
    model: Source, folder: Path, *, name: str = "model", **options: Unpack[CompileOptions]
) -> None:
    """Compiles a model into a folder for a program to link, as `precast compile --static-library` does.

    What was last written there is replaced, other files stay, and a failure changes nothing.

    Args:
        name: The C identifier that its files and symbols begin with.
        options: Those of `compile`. The targets must be CPUs.
    """
    _native.compile_static_library(as_file(model), os.fsdecode(folder), name, Settings.of(options))


# The extra `toolchain` installs this package, whose compiler is on nobody's PATH. Windows adds `.exe`.
if (_ziglang := find_spec("ziglang")) and _ziglang.origin:
    _native.register_compiler(os.path.join(os.path.dirname(_ziglang.origin), "zig"))
