"""The MLPerf Tiny models as firmware: instructions counted under QEMU, and memory."""

import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware.boards import BOARDS, Firmware

from .report import Row, table
from .run import Bench

FOLDER = Path("../shared/tiny")
CORES = {"m4": "Cortex-M4", "m55": "Cortex-M55"}


@dataclass
class Baseline:
    # CMSIS-NN 99f736a6 under gcc 12 -O2, its kernels called directly. These counts are not rerun.
    instructions: dict[str, int]
    # The largest sum of whole tensors that are alive at one operator.
    live_bytes: int
    constant_bytes: int


BASELINES = {
    "kws_ref_model": Baseline({"m4": 7_695_092, "m55": 1_810_740}, 16_000, 24_376),
    "vww_96_int8": Baseline({"m4": 24_092_242, "m55": 6_547_987}, 55_296, 219_072),
    "pretrainedResnet_quant": Baseline({"m4": 29_859_172, "m55": 4_907_006}, 49_152, 78_752),
    "ad01_int8": Baseline({"m4": 579_877, "m55": 146_857}, 768, 270_880),
}


def measured(bench: Bench, name: str, core: str) -> tuple[Row, float]:
    """A model's row, and its share of CMSIS-NN's instructions. It must give what the CPU device does."""
    model, folder, baseline = FOLDER / f"{name}.tflite", bench.scratch / f"{name}-{core}", BASELINES[name]

    def precast(*arguments: str | Path) -> bytes:
        return subprocess.run(
            [bench.programs / "precast", *arguments], check=True, capture_output=True
        ).stdout

    precast("export-c", model, "-o", folder, "--target", BOARDS[core].target)
    shape = json.loads(precast("inspect", model, "--json"))["inputs"][0]["shape"]
    codes = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    np.save(folder / "input.npy", codes)
    precast("run", model, "-i", folder / "input.npy", "-o", folder / "expected.npy")
    expected, firmware = np.load(folder / "expected.npy"), Firmware(BOARDS[core], folder)
    (run,) = firmware.run([[codes]], [expected])
    ram = (folder / "model.h").read_text().split("#define MODEL_POOL0_BYTES ")[1].split()[0]
    share = run.instructions / baseline.instructions[core]
    return {
        "model": name,
        "core": CORES[core],
        "instructions": f"{run.instructions:,}",
        "CMSIS-NN's, not rerun": f"{baseline.instructions[core]:,}",
        "share": f"{share:.2f} ×",
        "RAM": f"{int(ram):,}",
        "live-tensor bound": f"{baseline.live_bytes:,}",
        "stack": f"{run.stack:,}",
        "flash": f"{firmware.flash():,}",
        "constant tensors": f"{baseline.constant_bytes:,}",
        "outputs": "equal" if np.array_equal(run.outputs[0], expected) else "WRONG",
    }, share


def microcontrollers(bench: Bench) -> str:
    """Exported C: instructions under emulation, not cycles on a board; and bytes of memory"""
    if not FOLDER.is_dir():
        return f"Skipped: there is no {FOLDER}.\n"
    rows: list[Row] = []
    for core, title in CORES.items():
        results = [measured(bench, name, core) for name in BASELINES]
        mean = statistics.geometric_mean(share for _, share in results)
        rows += [row for row, _ in results]
        rows.append({"model": "**geometric mean**", "core": title, "share": f"**{mean:.2f} ×**"})
    return table(rows)
