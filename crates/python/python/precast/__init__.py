"""Compiles a trained ONNX or TFLite model ahead of time into one file, and runs it.

    precast.compile("model.onnx", "model.precast")        # once, where there is a C compiler
    model = precast.load("model.precast", threads=2)      # or the model itself, through a cache
    outputs = model.run({"image": array})                 # a dict of NumPy arrays

`precast.onnxruntime` stands in for ONNX Runtime, `precast.backend` is an `onnx.backend`, and
`precast.ray` runs a model over a Ray dataset.
"""

import importlib
import typing

from . import _native
from ._buffers import DeviceBuffer
from ._compiling import CompileOptions, compile, compile_static_library
from ._devices import Device, devices
from ._errors import (
    ArtifactError,
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InputError,
    InternalError,
    MissingFileError,
    ModelError,
    ToolchainError,
)
from ._exporting import Footprint, export_c
from ._pending import PendingRun
from ._reports import Report, inspect, verify
from ._running import Model, Port, Session, load

__version__ = _native.VERSION

__all__ = [
    "ArtifactError",
    "CancelledError",
    "CompileOptions",
    "Device",
    "DeviceBuffer",
    "DeviceError",
    "Error",
    "FileError",
    "Footprint",
    "InputError",
    "InternalError",
    "MissingFileError",
    "Model",
    "ModelError",
    "PendingRun",
    "Port",
    "Report",
    "Session",
    "ToolchainError",
    "compile",
    "compile_static_library",
    "devices",
    "export_c",
    "inspect",
    "load",
    "verify",
]

# Tracebacks and pickles then hold no name of a private module.
for _name in __all__:
    globals()[_name].__module__ = __name__

# Hidden from type checkers, which would take it to allow any name.
if not typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in ("backend", "onnxruntime", "ray"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
