"""The options of a session and of a run."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .._compiling import count
from .._native import Cancellation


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
    """Where to write a copy of the model, for the programs that load that file next."""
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
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Fixes the size that the model calls `name`."""
        self._dims[name] = count(f"the size {name!r}", value)

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Does nothing: the size stays symbolic."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value of an entry that was added."""
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str) -> None:
        """Does nothing. A model that uses the library's operators is refused, with their names."""

    def add_initializer(self, *_: object) -> NoReturn:
        """Raises `NotImplemented`."""
        raise NotImplementedError("a model's own weights are compiled in; put these into its file")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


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
