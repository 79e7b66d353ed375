"""What the machine is, and the most that it can do."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from command import execute

THREADS = 2


def physical_cores() -> list[int]:
    """One CPU of each physical core that this process may use."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return sorted({Path(siblings.format(cpu)).read_text(): cpu for cpu in os.sched_getaffinity(0)}.values())


@contextmanager
def pinned(cpus: list[int]) -> Iterator[None]:
    """Keeps the programs that are started meanwhile to these CPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@dataclass
class Machine:
    cpu: dict[str, str]
    gflops: float
    gbytes: float

    @staticmethod
    def measure(scratch: Path) -> "Machine":
        source, program = Path(__file__).with_name("limits.c"), scratch / "limits"
        execute("cc", "-O2", "-march=native", "-ffp-contract=fast", "-pthread", source, "-o", program)
        gflops, gbytes = map(float, execute(program, THREADS).stdout.split())
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        return Machine({key.strip(): value.strip() for key, _, value in lines}, gflops, gbytes)

    def has(self, flag: str) -> bool:
        return flag in self.cpu.get("flags", "").split()

    def describe(self) -> str:
        flags = ", ".join(filter(self.has, ("avx2", "avx512f", "avx512_vnni", "avx512_bf16")))
        return (
            f"{self.cpu.get('model name', platform.machine())} ({flags}). On {THREADS} threads it does "
            f"{self.gflops:.0f} GFLOP/s of f32 multiply-adds and reads memory at {self.gbytes:.0f} GB/s. "
            f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}.\n"
        )
