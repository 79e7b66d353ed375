"""Features that precast lacks. Packages can import them, and using one raises `NotImplemented`."""

from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn

from . import _errors


class _Lacking(type):
    """Makes a class whose constructor and static methods all raise its docstring."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise _errors.NotImplemented(f"{cls.__name__}: {cls.__doc__}")

    def __getattr__(cls, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls.__call__


class SparseTensor(metaclass=_Lacking):
    """precast has no sparse tensors as inputs or outputs."""


class AdapterFormat(metaclass=_Lacking):
    """precast has no adapters."""


class LoraAdapter(metaclass=_Lacking):
    """precast has no adapters."""


class ModelPackage(metaclass=_Lacking):
    """precast has no packages of models."""


class ModelPackageComponentContext(metaclass=_Lacking):
    """precast has no packages of models."""


class ModelPackageContext(metaclass=_Lacking):
    """precast has no packages of models."""


class ModelPackageOptions(metaclass=_Lacking):
    """precast has no packages of models."""


class ModelCompiler(metaclass=_Lacking):
    """precast has no models that hold a provider's code; `precast.compile` writes an artifact."""


class OrtEpContextData(metaclass=_Lacking):
    """precast has no models that hold a provider's code; `precast.compile` writes an artifact."""


class OrtEpContextDataBuffer(metaclass=_Lacking):
    """precast has no models that hold a provider's code; `precast.compile` writes an artifact."""


class OrtExternalInitializerInfo(metaclass=_Lacking):
    """precast has no models that hold a provider's code; `precast.compile` writes an artifact."""


class OrtEpAssignedNode(metaclass=_Lacking):
    """precast has no providers that share a model."""


class OrtEpAssignedSubgraph(metaclass=_Lacking):
    """precast has no providers that share a model."""


class OrtSyncStream(metaclass=_Lacking):
    """precast has no streams here."""


class OrtSparseFormat(IntEnum):
    """For `SparseTensor`."""

    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


class OrtCompileApiFlags(IntEnum):
    """For `ModelCompiler`."""

    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class ModelPackageWriteMode(IntEnum):
    """For `ModelPackage`."""

    PRESERVE = 0
    DENSE = 1


def register_execution_provider_library(name: str, path: str) -> NoReturn:
    """Raises `NotImplemented`."""
    raise _errors.NotImplemented(f"precast cannot load {path}, which is a provider for ONNX Runtime")


def unregister_execution_provider_library(name: str) -> NoReturn:
    """Raises `NotFound`, since none can have been registered."""
    raise _errors.NotFound(f'no library is registered as "{name}"')
