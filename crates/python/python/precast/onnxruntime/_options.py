"""The options of a session and of a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from .._compiling import Weights, count
from .._native import Cancellation
from .._tensors import Array, as_tensor
from ._devices import OrtEpDevice
from ._errors import InvalidArgument

WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
WEIGHTS_OF_COPY = "session.optimized_model_external_initializers_file_name"


class GraphOptimizationLevel(IntEnum):
    """precast optimises alike at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """precast runs alike in either mode."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """precast chooses its own order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(eq=False)
class SessionOptions:
    """Of the fields, `intra_op_num_threads` and `optimized_model_filepath` have an effect."""

    intra_op_num_threads: int = 0
    """With 0, the physical cores within the process's affinity and CPU quota."""
    optimized_model_filepath: str = ""
    """Where to write a copy of the model with its weights, for the programs that load that file next."""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _functions: list[Path] = field(default_factory=list, repr=False)
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _providers: list[tuple[str, Mapping[str, str]]] = field(default_factory=list, repr=False)
    _initializers: dict[str, object] = field(default_factory=dict, repr=False)
    _external_initializers: dict[str, object] = field(default_factory=dict, repr=False)
    _files: dict[str, Array] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Fixes the size that the model calls `name`."""
        self._dims[name] = count(f"the size {name!r}", value)

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Does nothing: the size stays symbolic."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry. Only two have an effect, both of which say where weights are.

        `session.model_external_initializers_file_folder_path` is the folder of the model's own, and
        `session.optimized_model_external_initializers_file_name` a file for those of its copy.
        """
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value of an entry that was added."""
        return _entry(self._entries, key)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Adds a provider for the sessions that are given none of their own."""
        self._providers.append((name, options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        """The same, for that of some of `get_ep_devices`."""
        self._providers += [(device.ep_name, options) for device in devices[:1]]

    def has_providers(self) -> bool:
        """Whether any has been added."""
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: int) -> None:
        """Does nothing."""

    def register_custom_ops_library(self, path: str) -> None:
        """Takes a file of ONNX functions. For a library, it takes `path + ".onnx"` if that exists."""
        file = Path(os.fsdecode(path)).absolute()
        if (beside := Path(f"{file}.onnx")).is_file():
            self._functions.append(beside)
        elif file.is_file():
            with file.open("rb") as contents:
                if contents.read(4) != b"\x7fELF":
                    self._functions.append(file)

    def add_initializer(self, name: str, value: object) -> None:
        """Replaces the initialiser of this name, in any model that has one, with an `OrtValue`."""
        self._add(self._initializers, name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[object]) -> None:
        """Replaces the initialisers of these names, which the model must have. Their files are not read."""
        if len(names) != len(values):
            raise InvalidArgument(f"there are {len(names)} names for {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self._add(self._external_initializers, name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the files that the model calls by these names."""
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgument("there must be a buffer and a length for each name")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            contents = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= len(contents):
                raise InvalidArgument(f'the buffer for "{name}" has {len(contents)} bytes, not {length}')
            self._files[name] = contents[:length]

    @staticmethod
    def _add(values: dict[str, object], name: str, value: object) -> None:
        if name in values:
            raise InvalidArgument(f'the initialiser "{name}" has been added already')
        values[name] = value

    def _weights(self) -> Weights:
        values = self._external_initializers | self._initializers
        tensors = {name: as_tensor(f'the initialiser "{name}"', np.asarray(x)) for name, x in values.items()}
        return Weights(self._entries.get(WEIGHTS_FOLDER) or None, self._files, tensors)


@dataclass(eq=False)
class RunOptions:
    """Of the fields, `terminate` has an effect."""

    terminate: bool = False
    """Setting it stops the runs that have these options. While it is set, runs fail instead of starting."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _cancellation: Cancellation = field(default_factory=Cancellation, init=False, repr=False)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "terminate" and value and hasattr(self, "_cancellation"):
            # A token stays cancelled, so the runs after `terminate` is cleared need another.
            self._cancellation.cancel()
            self._cancellation = Cancellation()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cancellation"}

    def __setstate__(self, state: dict[str, object]) -> None:
        # A copy stops only the runs that have the copy.
        vars(self).update(state, _cancellation=Cancellation())

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value of an entry that was added."""
        return _entry(self._entries, key)
