"""Build the zoo's kernels for wide GPUs with clang, and assemble them for an H100 with NVIDIA's ptxas.

    ptxas.py PRECAST [NAME ...]        (`cargo xtask ptxas` runs it, with requirements-zoo.txt)

NVIDIA's driver has another front end, so its counts of registers will differ a little. This fails
if a source is refused, or if a kernel spills registers.
"""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from make_zoo import make
from spills import report

# PyTorch depends on Triton, which ships the assembler and NVIDIA's maths library.
NVIDIA = Path(sysconfig.get_path("platlib")) / "triton/backends/nvidia"
LIBRARIES = [Path("/usr/lib/clc/nvptx64--nvidiacl.bc"), NVIDIA / "lib/libdevice.10.bc"]
# The first four are what the OpenCL device gives the driver.
FLAGS = (
    "-cl-std=CL1.2 -w -DPRECAST_DP4A -cl-fp32-correctly-rounded-divide-sqrt "
    "-O3 -S --target=nvptx64-nvidia-nvcl -march=sm_90 -Xclang -target-feature -Xclang +ptx80"
)


def assemble(source: Path) -> str:
    """What the assembler says of each kernel."""
    ptx = source.with_suffix(".ptx")
    links = [
        word for path in LIBRARIES for word in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(path))
    ]
    subprocess.run(["clang-22", *FLAGS.split(), *links, source, "-o", ptx], check=True)
    command: list[str | Path] = [NVIDIA / "bin/ptxas", "-v", "-arch", "sm_90", ptx, "-o", ptx.with_suffix("")]
    built = subprocess.run(command, capture_output=True, text=True)
    if built.returncode != 0:
        sys.exit(f"ptxas refuses the code:\n{built.stderr}")
    return built.stderr


def check(precast: str, name: str, scratch: Path) -> tuple[list[object], bool]:
    compiling: list[str | Path] = [precast, "compile", make(name) / "model.onnx", "--emit", scratch]
    subprocess.run([*compiling, "--target", "opencl+units=132", "-o", scratch / "model.precast"], check=True)
    log = assemble(scratch / "kernels.cl")
    registers, local, spilled = (
        [int(count) for count in re.findall(pattern, log)]
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes spill stores")
    )
    if not registers or not spilled:
        sys.exit(f"ptxas words its report in a new way:\n{log}")
    return [len(registers), max(registers), max(local, default=0), sum(spilled)], not any(spilled)


if __name__ == "__main__":
    sys.exit(report(["kernels", "most registers", "most local bytes", "bytes spilled"], check, *sys.argv[1:]))
