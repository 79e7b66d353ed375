"""ONNX Runtime's shared allocators. They only tune it, and precast plans a model's memory ahead."""

from enum import IntEnum


class OrtAllocatorType(IntEnum):
    """precast allocates alike for each."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    """precast allocates alike for each."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    """Takes a description of some memory, which has no effect."""

    def __init__(self, *_: object) -> None: ...


class OrtArenaCfg:
    """Takes the settings of an arena, which have no effect."""

    def __init__(self, *_: object) -> None: ...


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Does nothing."""
