"""ONNX Runtime's providers, as precast's devices."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import precast

from .. import _native
from ._errors import InvalidArgument

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

_CUDA, _NVML = ("nvcuda.dll", "nvml.dll") if os.name == "nt" else ("libcuda.so.1", "libnvidia-ml.so.1")
_SYSTEM32_ONLY = 0x800

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


@functools.cache
def _card_count() -> int | None:
    """How many cards NVIDIA's driver has, or None if it lacks NVML, its library that would say."""
    try:
        ctypes.CDLL(_CUDA, winmode=_SYSTEM32_ONLY)
    except OSError:
        return 0
    try:
        nvml, count = ctypes.CDLL(_NVML, winmode=_SYSTEM32_ONLY), ctypes.c_uint(0)
    except OSError:
        return None
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.pointer(count))
        nvml.nvmlShutdown()
    return count.value


def has_card() -> bool:
    """Whether CUDA would show one. It is not started to ask, so the process may still fork."""
    # CUDA reads the list as far as the first entry that names no card.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not (first.isdecimal() or first.startswith(("GPU-", "MIG-"))):
        return False
    count = _card_count()
    return count is None or count > (int(first) if first.isdecimal() else 0)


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


def warn_skipped(name: str, why: object, stacklevel: int) -> None:
    """Warns, as ONNX Runtime does. `stacklevel` counts from the caller."""
    message = f"{name} is not available, so the model does not run on it: {why}"
    warnings.warn(message, stacklevel=stacklevel + 1)


def usable(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> Iterator[Provider]:
    """Each that can be opened, in order, and last the CPU. It warns of the others as it passes them."""
    for position, entry in enumerate([providers] if isinstance(providers, str) else providers or []):
        name, given = (entry, {}) if isinstance(entry, str) else entry
        if name == CPU_PROVIDER:
            break
        why = f"precast has only {CUDA_PROVIDER} and {CPU_PROVIDER}"
        if name == CUDA_PROVIDER:
            try:
                yield _opened(_cuda(options[position] if options and position < len(options) else given))
                continue
            except precast.DeviceError as error:
                why = str(error)
        warn_skipped(name, why, stacklevel=3)
    yield Provider()
