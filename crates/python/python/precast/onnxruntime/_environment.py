"""ONNX Runtime's functions about itself and the process."""

import precast

from ._providers import CPU_PROVIDER, CUDA_PROVIDER, has_card

# The release whose interface this follows. Packages compare it with the least that they need.
VERSION = "1.32.0"


def get_available_providers() -> list[str]:
    """`CUDAExecutionProvider` if this process can see an NVIDIA card, and `CPUExecutionProvider`."""
    return get_all_providers() if has_card() else [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """`CUDAExecutionProvider` and `CPUExecutionProvider`."""
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """`GPU` if this process can see an NVIDIA card, and otherwise `CPU`."""
    return "GPU" if has_card() else "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows."""
    return VERSION


def get_build_info() -> str:
    """Says that this is precast."""
    return f"precast {precast.__version__}, in the place of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    """Prints what `get_build_info` gives."""
    print(get_build_info())


def disable_telemetry_events() -> None:
    """Does nothing: precast has no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing: precast has no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Does nothing: precast keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing: precast keeps no log."""


def set_default_logger_callback(callback: object, severity: int = 2) -> None:
    """Does nothing: precast keeps no log."""


def has_collective_ops() -> bool:
    """False."""
    return False


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Does nothing: each session's options give its number of threads."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Does nothing: precast needs no libraries."""
