"""Validate the SPIR-V of the zoo's models, and build it with Intel's compiler for three of its GPUs.

    ocloc.py PRECAST [NAME ...]        (`cargo xtask ocloc` runs it, with requirements-zoo.txt)

It fails if a module is refused, or if a contraction or a convolution spills registers.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from make_zoo import make
from spills import report

GPUS = ["tgllp", "dg2", "pvc"]
CONTRACTIONS = ("matmul", "conv", "depthwise")
# What the Level Zero device gives the driver.
OPTIONS = "-cl-fp32-correctly-rounded-divide-sqrt"


def spills(module: Path, gpu: str) -> list[str]:
    """The kernels that spill. The compiler only warns of them."""
    command = ["ocloc", "compile", "-spirv_input", "-file", module.name, "-device", gpu, "-options", OPTIONS]
    built = subprocess.run(command, cwd=module.parent, capture_output=True, text=True)
    log = built.stdout + built.stderr
    if built.returncode != 0:
        sys.exit(f"ocloc cannot build for {gpu}:\n{log}")
    names = re.findall(r"kernel (\S+) +compiled .* spilled around", log)
    if len(names) != log.count("spilled around"):
        sys.exit(f"ocloc words its warnings in a new way:\n{log}")
    return sorted(set(names))


def check(precast: str, name: str, scratch: Path) -> tuple[list[object], bool]:
    artifact, module = scratch / "model.precast", scratch / "kernels.spv"
    compiling: list[str | Path] = [precast, "compile", make(name) / "model.onnx", "--target", "spirv"]
    subprocess.run([*compiling, "-o", artifact, "--emit", scratch], check=True)
    subprocess.run(["spirv-val", "--target-env", "opencl2.2", module], check=True)
    (variant,) = json.loads(subprocess.check_output([precast, "inspect", artifact, "--json"]))["variants"]
    spilled = [spills(module, gpu) for gpu in GPUS]
    cells = [", ".join(kernels) or "none" for kernels in spilled]
    passes = not any(kernel.startswith(CONTRACTIONS) for kernels in spilled for kernel in kernels)
    return [variant["kernels"], *cells], passes


if __name__ == "__main__":
    sys.exit(report(["kernels", *(f"spills on {gpu}" for gpu in GPUS)], check, *sys.argv[1:]))
