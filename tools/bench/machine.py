"""What the machine is, and the most that it can do."""

import platform
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

THREADS = 2


@dataclass
class Machine:
    cpu: dict[str, str]
    gflops: float
    gbytes: float

    @staticmethod
    def measure(scratch: Path) -> "Machine":
        source, program = Path(__file__).with_name("limits.c"), scratch / "limits"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
        gflops, gbytes = map(float, subprocess.check_output([program, str(THREADS)]).split())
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
