"""ONNX Runtime's providers, as precast's devices."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import precast

from .. import _native
from ._errors import InvalidArgument

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


@functools.cache
def has_cuda_driver() -> bool:
    """Whether it is installed. It is not started, so the process may still fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Provider:
    """Where a session runs."""

    card: int | None = None
    """The N of `cuda:N`, or None for the CPU."""
    stream: int | None = None
    """The CUDA stream on which the caller uses the addresses that it binds, if it has named one."""
    _opened: _native.Memory | None = field(default=None, compare=False, repr=False)

    @property
    def device(self) -> str:
        """precast's name for the device."""
        return "cpu" if self.card is None else f"cuda:{self.card}"

    def options(self) -> dict[str, dict[str, str]]:
        """The providers in use, the preferred one first, each with its options."""
        cuda = {"device_id": str(self.card), "user_compute_stream": str(self.stream or 0)}
        return ({} if self.card is None else {CUDA_PROVIDER: cuda}) | {CPU_PROVIDER: {}}


def _cuda(options: Mapping[Any, Any]) -> Provider:
    try:
        card, stream = (int(options.get(key, 0)) for key in ("device_id", "user_compute_stream"))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"device_id and user_compute_stream must be integers: {error}") from None
    return Provider(card, stream or None)


def _opened(provider: Provider) -> Provider:
    """Opens its device, and keeps it open, since a card takes most of a second to open."""
    return replace(provider, _opened=_native.Memory.zeros(provider.device, 0))


def choose(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> Provider:
    """The first that can be used, or else the CPU. As ONNX Runtime does, it warns of those that it skips."""
    for position, entry in enumerate([providers] if isinstance(providers, str) else providers or []):
        name, given = (entry, {}) if isinstance(entry, str) else entry
        if name == CPU_PROVIDER:
            break
        why = f"precast has only {CUDA_PROVIDER} and {CPU_PROVIDER}"
        if name == CUDA_PROVIDER:
            try:
                return _opened(_cuda(options[position] if options and position < len(options) else given))
            except precast.DeviceError as error:
                why = str(error)
        warnings.warn(f"{name} is not available, so the model does not run on it: {why}", stacklevel=3)
    return Provider()
