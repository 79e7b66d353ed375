"""Estimates for Arm servers: QEMU counts a layer's instructions, and llvm-mca times its busiest loop."""

import json
import re
import struct
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from command import execute

from .report import Row, figure, table
from .run import Bench

# For each core: its target, and how many products its vector units start in a cycle.
CORES = {"N1": ("aarch64+dotprod", 2), "V1": ("aarch64+dotprod+i8mm+bf16", 4)}
PRODUCTS = ("fmla", "sdot", "usdot", "sudot", "usmmla", "bfdot", "bfmmla")
SERVER = ("crates/harness/src/server.c", "-Icrates/artifact/src")
ALLOCATE, WRITE, DISPATCH = 0, 1, 3


@dataclass
class Layer:
    # In ONNX's text form, but for the weights `w`.
    text: str
    weights: np.ndarray
    multiply_adds: int
    precision: str = "f32"


def layers() -> dict[str, Layer]:
    draw = np.random.default_rng(0)
    matrix, kernel = draw.random((256, 64), np.float32), draw.random((32, 64, 3, 3), np.float32)
    product = "(float[48, 256] x) => (float[48, 64] y) { y = MatMul(x, w) }"
    codes = """(uint8[48, 256] x) => (uint8[48, 64] y) <float s = {0.02}, uint8 z = {7}, int8 zw = {0}>
        { y = QLinearMatMul(x, s, z, w, s, zw, s, z) }"""
    conv = "(float[1, 64, 14, 18] x) => (float[1, 32, 12, 16] y) { y = Conv(x, w) }"
    attention = """(float[1, 64, 64] q, float[1, 64, 96] k, float[1, 96, 64] v) => (float[1, 64, 64] y)
        { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    size = 48 * matrix.size
    return {
        "product, f32": Layer(product, matrix, size),
        "product, int8": Layer(codes, draw.integers(-128, 128, matrix.shape, np.int8), size),
        "product, bf16": Layer(product, matrix, size, "bf16"),
        "3 × 3 convolution, f32": Layer(conv, kernel, 12 * 16 * kernel.size),
        "attention, f32": Layer(attention, matrix, 2 * 64 * 64 * 96),
    }


def requests(program: dict[str, Any]) -> bytes:
    """What makes the tests' harness run a program of fixed shapes, on zeros and one thread."""

    def value(size: int | str) -> int:
        # A size is spelt as Python would spell it, and its only symbol is the number of threads.
        return int(eval(re.sub(r"\b[sv]\d+", "1", str(size)), {"div": lambda a, b: b and a // b}))

    def words(*sizes: int | str) -> bytes:
        return struct.pack(f"<{len(sizes)}q", *map(value, sizes))

    scratch, sent = len(program["buffers"]), b""
    for n, size in enumerate(value(buffer["bytes"]) for buffer in program["buffers"]):
        sent += words(ALLOCATE, n, 0, size, WRITE, n, 0, size) + bytes(size)
    for step in (step["dispatch"] for step in program["steps"]):
        name, scalars, bindings = (
            program["entry_points"][step["entry_point"]],
            step["scalars"],
            step["bindings"],
        )
        sent += words(ALLOCATE, scratch, 0, step["scratch_bytes"])
        sent += words(DISPATCH, len(name), len(scalars), len(bindings), scratch, *step["grid"], *scalars)
        sent += words(*bindings) + name.encode()
    return sent


def executed(folder: Path, artifact: bytes) -> list[tuple[int, str, int]]:
    """Each instruction of an artifact's code: its address, its text, and how often a run reaches it."""
    table = struct.iter_unpack("<3Q", artifact[32 : 32 + 24 * struct.unpack_from("<I", artifact, 12)[0]])
    sections = [artifact[offset : offset + length] for offset, length, _ in table]
    (variant,) = json.loads(sections[-1])["variants"]
    (folder / "kernels.so").write_bytes(sections[variant["code"]])
    qemu = (
        "qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_DEBUG=files -singlestep -d exec,nochain -D trace server"
    )
    sent = requests(json.loads(sections[variant["program"]]))
    said = subprocess.run(qemu.split(), input=sent, cwd=folder, check=True, capture_output=True).stderr
    base = int(re.findall(rb"base: (\w+)", said)[-1], 16)
    counts = Counter(re.findall(r"\[\w+/(\w+)/", (folder / "trace").read_text()))
    dump = "llvm-objdump-22 -d --no-show-raw-insn --mattr=+all kernels.so"
    lines = re.findall(
        r"(?m)^ +(\w+):\s+([^<\n]*)", subprocess.check_output(dump.split(), cwd=folder, text=True)
    )
    return [(int(at, 16), text, counts[f"{base + int(at, 16):016x}"]) for at, text in lines]


def busiest_loop(code: list[tuple[int, str, int]]) -> list[str]:
    """Of the loops with no other branch in them, the one that runs most instructions."""
    loops, branch = [], re.compile(r"(b|b\.\w+|[ct]bn?z)\s.*0x(\w+)")
    for n, (at, text, count) in enumerate(code):
        if (jump := branch.match(text)) and (back := (at - int(jump[2], 16)) // 4) > 0:
            body = [text for _, text, _ in code[n - back : n]]
            if not any(map(branch.match, body)):
                loops.append((count * len(body), [*body, text]))
    return max(loops)[1]


def cycles(loop: list[str], core: str) -> float:
    rounds = 100
    command = f"llvm-mca-22 -mtriple=aarch64 -mcpu=neoverse-{core.lower()} -iterations={rounds} -json"
    report = json.loads(subprocess.check_output(command.split(), input="\n".join(loop), text=True))
    return float(report["CodeRegions"][0]["SummaryView"]["TotalCycles"] / rounds)


def estimate(bench: Bench, name: str, layer: Layer) -> Row:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> layer {layer.text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(layer.weights, "w"))
    source, artifact, row = bench.scratch / "layer.onnx", bench.scratch / "layer.precast", {"layer": name}
    onnx.save(model, source)
    for core, (target, units) in CORES.items():
        if layer.precision == "f32" or layer.precision in target:
            bench.precast(
                "compile", source, "-o", artifact, "--target", target, "--precision", layer.precision
            )
            code = executed(bench.scratch, artifact.read_bytes())
            loop = busiest_loop(code)
            products = sum(text.split()[0] in PRODUCTS for text in loop)
            row[f"{core}, share of peak"] = f"{products / units / cycles(loop, core):.0%}"
            row[f"{core}, work per instruction"] = figure(layer.multiply_adds / sum(n for _, _, n in code))
    return row


def arm(bench: Bench) -> str:
    """Estimates for Arm's Neoverse cores"""
    execute("aarch64-linux-gnu-gcc", *SERVER, "-o", bench.scratch / "server")
    return table([estimate(bench, name, layer) for name, layer in layers().items()])
