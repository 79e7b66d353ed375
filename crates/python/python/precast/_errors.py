"""The exceptions: one for each `ErrorKind` of the Rust crate."""

from collections.abc import Sequence


class Error(Exception):
    """Any failure of precast's. The message names the cause and what to do about it."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no model or artifact at the path."""


class ModelError(Error):
    """The model is malformed, or cannot be compiled as it is."""


class ToolchainError(Error):
    """There is no working C compiler. `pip install ziglang` brings one."""


class ArtifactError(Error):
    """The artifact is damaged or too new, or has no variant that the device can run."""


class DeviceError(Error):
    """The device is missing, has too little memory, or failed."""


class InputError(Error, ValueError):
    """A tensor, a name or an option does not suit the model."""


class CancelledError(Error):
    """The run was cancelled."""


class InternalError(Error):
    """A fault in precast itself."""


_OF_KIND: dict[str, type[Error]] = {
    "Io": FileError,
    "Model": ModelError,
    "Toolchain": ToolchainError,
    "Artifact": ArtifactError,
    "Device": DeviceError,
    "Input": InputError,
    "Internal": InternalError,
    "Cancelled": CancelledError,
}


def listed(names: Sequence[str]) -> str:
    """The first few names and a count of the rest, for a message."""
    more = f", and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(f'"{name}"' for name in names[:5]) + more


def make(kind: str, message: str) -> Error:
    """The exception that the extension module raises."""
    return _OF_KIND.get(kind, Error)(message)
