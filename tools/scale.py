"""Print how compile time and memory grow with a model's nodes and with its weights.

scale.py PRECAST        (`cargo xtask scale` runs it)
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from bench.report import Row, figure, table

NODES_PER_BLOCK = 5


def write_model(path: Path, blocks: int, width: int) -> None:
    """Residual blocks, each with weights of its own."""
    from seeded_models import Network, saved

    def residual(net: Network) -> str:
        x = "x"
        for _ in range(blocks):
            x = net.op("Add", x, net.relu(net.dense(x, width, width)))
            x = net.op("LayerNormalization", x, net.weights(width, fan_in=1))
        return x

    saved(residual, 16, width)(path)


def measure(precast: str, blocks: int, width: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        model, artifact = Path(folder, "model.onnx"), Path(folder, "model.precast")
        # A child's peak memory starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write_model, args=(model, blocks, width))
        writer.start()
        writer.join()
        start = time.perf_counter()
        command = [precast, "compile", str(model), "-o", str(artifact)]
        _, status, usage = os.wait4(os.posix_spawn(precast, command, os.environ), 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"`{' '.join(command)}` failed")
        return {
            "nodes": f"{blocks * NODES_PER_BLOCK:,}",
            "model, MB": figure(model.stat().st_size / 1e6),
            "compile, s": figure(seconds),
            "peak memory, MB": figure(usage.ru_maxrss * 1024 / 1e6),
            "artifact, MB": figure(artifact.stat().st_size / 1e6),
        }


if __name__ == "__main__":
    sizes = [(200, 32), (2000, 32), (6, 2048), (60, 2048)]
    print(table([measure(sys.argv[1], blocks, width) for blocks, width in sizes]))
    print("Peak memory is that of the largest process, and counts the model's file, which is mapped.")
