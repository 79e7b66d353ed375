"""ONNX Runtime's descriptions of devices. They are only names: none of them opens a device."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from ._environment import VERSION
from ._errors import InvalidArgument
from ._providers import CPU_PROVIDER


class OrtHardwareDeviceType(IntEnum):
    """The kinds of hardware."""

    CPU = 0
    GPU = 1
    NPU = 2


class OrtMemoryInfoDeviceType(IntEnum):
    """The kinds of device that memory can be on."""

    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(IntEnum):
    """Whether the host can reach a device's memory."""

    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtDeviceVendorId(IntEnum):
    """The makers' numbers on the PCI bus."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(IntEnum):
    """precast chooses alike for each."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


_KINDS = {
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "gpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "webgpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
    "dml": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.MICROSOFT),
    "npu": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.NONE),
    "cann": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.HUAWEI),
}


@dataclass(frozen=True)
class OrtDevice:
    """A kind of device, its maker and its number."""

    _type: int
    _vendor: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        """The device of a name such as `cpu` or `cuda`, whether or not this machine has it."""
        if ort_device_name not in _KINDS:
            raise InvalidArgument(
                f'there is no kind of device "{ort_device_name}"; there are {", ".join(_KINDS)}'
            )
        kind, vendor = _KINDS[ort_device_name]
        return OrtDevice(kind, vendor if vendor_id < 0 else vendor_id, device_id)

    def device_type(self) -> int:
        """An `OrtMemoryInfoDeviceType`."""
        return self._type

    def device_vendor_id(self) -> int:
        """An `OrtDeviceVendorId`."""
        return self._vendor

    def device_id(self) -> int:
        """Its number among those of its kind."""
        return self._id

    def device_mem_type(self) -> int:
        """`OrtDeviceMemoryType.DEFAULT`."""
        return OrtDeviceMemoryType.DEFAULT


@dataclass
class OrtHardwareDevice:
    """A piece of hardware. Its maker is not told."""

    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    device_id: int = 0
    vendor: str = ""
    vendor_id: int = OrtDeviceVendorId.NONE
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class OrtEpDevice:
    """A provider, and the hardware that it runs on."""

    ep_name: str = CPU_PROVIDER
    ep_vendor: str = "precast"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": VERSION})
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)


def get_ep_devices() -> list[OrtEpDevice]:
    """Only that of `CPUExecutionProvider`."""
    return [OrtEpDevice()]
