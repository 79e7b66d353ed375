"""Builds the zoo's kernels with the GPU makers' own compilers, to look for spilled registers."""

import itertools
import json
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from command import execute

from .report import Row, table
from .run import Bench
from .workloads import F32, INT8, PRECISIONS, Workload, fixed_shapes, folder

# What the GPU devices give every driver.
ROUNDING = "-cl-fp32-correctly-rounded-divide-sqrt"

INTEL_GPUS = ["tgllp", "dg2", "pvc"]
CONTRACTIONS = ("matmul", "conv", "depthwise")

# The toolkit's that `cargo xtask` installs, or else the machine's own.
PTXAS = Path(os.environ.get("PRECAST_TEST_CUDA_BIN", "")) / "ptxas"
REPORT = r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers"
# The models whose symbolic sizes give them other kernels than their inputs' own shapes do.
SYMBOLIC = ["minilm", "minilm-int8", "smollm2-decode"]


class Multiprocessor(NamedTuple):
    """What one holds at a time, beside 65,536 registers in four parts."""

    warps: int
    blocks: int
    shared_bytes: int
    # What each block takes of those beyond its own.
    reserved_bytes: int

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """A thread gets its registers in eights."""
        warps = min(self.warps, 4 * (512 // (-(-registers // 8) * 8)))
        by_memory = self.shared_bytes // max(shared_bytes + self.reserved_bytes, 1)
        return min(self.blocks, warps // -(-threads // 32), by_memory)


# Those of a T4, an A100 and an H100.
MULTIPROCESSORS = {
    "cuda-sm75": Multiprocessor(32, 16, 64 << 10, 0),
    "cuda-sm80": Multiprocessor(64, 32, 164 << 10, 1024),
    "cuda-sm90": Multiprocessor(64, 32, 228 << 10, 1024),
}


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
    for model in bench.only or F32 + INT8:
        module = bench.scratch / f"{model}-spirv" / "kernels.spv"
        artifact, _ = bench.artifact(Workload(model, flags=("--target=spirv", f"--emit={module.parent}")))
        execute("spirv-val", "--target-env", "opencl2.2", module)
        (variant,) = bench.precast.json("inspect", artifact)["variants"]
        artifact.unlink()
        lines.append({"model": model, "kernels": str(variant["kernels"])})
        for gpu in INTEL_GPUS:
            kernels = spilling_kernels(module, gpu)
            lines[-1][f"spills on {gpu}"] = ", ".join(kernels) or "none"
            bench.faults += [f"{model}'s {k} spills on {gpu}" for k in kernels if k.startswith(CONTRACTIONS)]
    return table(lines)


class Kernel(NamedTuple):
    kernel: str
    registers: int
    spilled_bytes: int
    stack_bytes: int
    threads: int
    shared_bytes: int
    resident_blocks: int
    launches: int
    # Those of its first launch, or 0 if their number is symbolic.
    blocks: int


class Assembly(NamedTuple):
    """One module of PTX."""

    model: str
    sizes: str
    target: str
    precision: str

    def __str__(self) -> str:
        return f"{self.model}, with {self.sizes} sizes, for {self.target} in {self.precision}"

    def kernels(self, programs: Path, model: Path, scratch: Path, *prefix: object) -> list[Kernel]:
        """`model` is its folder, and each command is run under `prefix`."""
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            flags = [
                f"--target={self.target}",
                f"--precision={self.precision}",
                f"--emit={out}",
                f"-o={out}/a.precast",
            ]
            flags += fixed_shapes(model / "inputs.npz") if self.sizes == "fixed" else ()
            execute(*prefix, programs / "precast", "compile", model / "model.onnx", *flags)
            launches = json.loads(execute(programs / "bench-worker", "launches", f"{out}/a.precast").stdout)
            arch = self.target.replace("cuda-sm", "-arch=sm_")
            log = execute(
                *prefix, PTXAS, "-v", arch, f"{out}/kernels.ptx", "-o", f"{out}/kernels.cubin"
            ).stderr
        reports, kernels = re.findall(REPORT, log), []
        if not reports or len(reports) != log.count("Compiling entry function"):
            raise ValueError(f"ptxas words its report in a new way:\n{log}")
        for name, stack, spilled, registers in sorted(reports):
            own = [launch for launch in launches if launch["kernel"] == name]
            # A kernel that only a branch or a loop launches has none listed.
            threads, shared, blocks = (
                own and own[0][key] or 0 for key in ("items", "shared_bytes", "workgroups")
            )
            resident = threads and MULTIPROCESSORS[self.target].resident_blocks(
                threads, int(registers), shared
            )
            kernels.append(
                Kernel(
                    name,
                    int(registers),
                    int(spilled),
                    int(stack),
                    threads,
                    shared,
                    resident,
                    len(own),
                    blocks,
                )
            )
        return kernels

    def faults(self, kernels: list[Kernel]) -> Iterator[str]:
        if spilling := [kernel.kernel for kernel in kernels if kernel.spilled_bytes]:
            yield f"{self}, spills in {', '.join(spilling)}"

    def row(self, kernels: list[Kernel]) -> Row:
        """The medians are over launches."""
        launched = [kernel for kernel in kernels for _ in range(kernel.launches)]
        counts = {
            "kernels": len(kernels),
            "launches": len(launched),
            "most registers": max(kernel.registers for kernel in kernels),
            "bytes spilled": sum(kernel.spilled_bytes for kernel in kernels),
            "median blocks": statistics.median_low(kernel.blocks for kernel in launched) or "",
            "median that fit a multiprocessor": statistics.median_low(
                kernel.resident_blocks for kernel in launched
            ),
        }
        return self._asdict() | {column: str(count) for column, count in counts.items()}


def assemblies(models: Sequence[str], targets: Sequence[str], precisions: Sequence[str]) -> list[Assembly]:
    """With no models or no targets, those of all. Turing has neither bf16 nor tf32."""
    every = itertools.product(
        targets or MULTIPROCESSORS, precisions, models or F32 + INT8, ("fixed", "symbolic")
    )
    return [
        Assembly(model, sizes, target, precision)
        for target, precision, model, sizes in every
        if sizes == "fixed" or model in SYMBOLIC
        if precision == "f32" or model not in INT8
        if precision in ("f32", "f16") or target != "cuda-sm75"
    ]


def ptxas(bench: Bench) -> str:
    """PTX, assembled by NVIDIA's ptxas for each target and precision; no kernel may spill"""
    lines = []
    for job in assemblies(bench.only, [], PRECISIONS):
        print(f"assembling {job}", file=sys.stderr)
        kernels = job.kernels(bench.programs, folder(job.model), bench.scratch)
        bench.faults += job.faults(kernels)
        lines.append(job.row(kernels))
    return table(lines)
