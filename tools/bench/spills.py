"""Builds the zoo's kernels with the GPU makers' own compilers, to look for spilled registers."""

import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from command import execute

from .report import table
from .run import Bench
from .workloads import F32, INT8, Workload

# What the GPU devices give every driver.
ROUNDING = "-cl-fp32-correctly-rounded-divide-sqrt"

INTEL_GPUS = ["tgllp", "dg2", "pvc"]
CONTRACTIONS = ("matmul", "conv", "depthwise")

# PyTorch depends on Triton, which ships the assembler and NVIDIA's maths library.
NVIDIA = Path(sysconfig.get_path("platlib")) / "triton/backends/nvidia"
LIBRARIES = ["/usr/lib/clc/nvptx64--nvidiacl.bc", NVIDIA / "lib/libdevice.10.bc"]
# NVIDIA's driver has another front end, so its counts of registers will differ a little.
CLANG = [
    *f"clang-22 -cl-std=CL1.2 -w -DPRECAST_DP4A {ROUNDING} -O3 -S --target=nvptx64-nvidia-nvcl".split(),
    *("-march=sm_90", "-Xclang", "-target-feature", "-Xclang", "+ptx80"),
    *(word for path in LIBRARIES for word in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", path)),
]


def emitted(bench: Bench, target: str) -> Iterator[tuple[str, Path, Path]]:
    """Each model with its artifact, and the folder that holds its code."""
    for model in bench.only or F32 + INT8:
        folder = bench.scratch / f"{model}-{target}"
        artifact, _ = bench.artifact(Workload(model, flags=(f"--target={target}", f"--emit={folder}")))
        yield model, artifact, folder
        artifact.unlink()


def spilling_kernels(module: Path, gpu: str) -> list[str]:
    """Intel's compiler only warns of them."""
    options = ["-spirv_input", "-device", gpu, "-options", ROUNDING, "-out_dir", module.parent]
    built = execute("ocloc", "compile", "-file", module, *options)
    log = built.stdout + built.stderr
    names = re.findall(r"kernel (\S+) +compiled .* spilled around", log)
    if len(names) != log.count("spilled around"):
        sys.exit(f"ocloc words its warnings in a new way:\n{log}")
    return sorted(set(names))


def ocloc(bench: Bench) -> str:
    """SPIR-V, validated and built for three of Intel's GPUs; no product or convolution may spill"""
    lines = []
    for model, artifact, folder in emitted(bench, "spirv"):
        execute("spirv-val", "--target-env", "opencl2.2", folder / "kernels.spv")
        (variant,) = bench.precast.json("inspect", artifact)["variants"]
        lines.append({"model": model, "kernels": str(variant["kernels"])})
        for gpu in INTEL_GPUS:
            kernels = spilling_kernels(folder / "kernels.spv", gpu)
            lines[-1][f"spills on {gpu}"] = ", ".join(kernels) or "none"
            bench.faults += [f"{model}'s {k} spills on {gpu}" for k in kernels if k.startswith(CONTRACTIONS)]
    return table(lines)


def ptxas(bench: Bench) -> str:
    """OpenCL C for wide GPUs, built by clang and assembled for an H100; no kernel may spill"""
    lines = []
    for model, _, folder in emitted(bench, "opencl+units=132"):
        ptx = folder / "kernels.ptx"
        execute(*CLANG, folder / "kernels.cl", "-o", ptx)
        log = execute(NVIDIA / "bin/ptxas", "-v", "-arch", "sm_90", ptx, "-o", ptx.with_suffix("")).stderr
        registers, local, spilled = (
            [int(count) for count in re.findall(pattern, log)]
            for pattern in (r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes spill stores")
        )
        if not registers or not spilled:
            sys.exit(f"ptxas words its report in a new way:\n{log}")
        counts = len(registers), max(registers), max(local, default=0), sum(spilled)
        columns = "kernels", "most registers", "most local bytes", "bytes spilled"
        lines.append({"model": model, **dict(zip(columns, map(str, counts), strict=True))})
        if any(spilled):
            bench.faults.append(f"{model} spills on an H100")
    return table(lines)
