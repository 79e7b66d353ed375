"""Print how compile time and memory grow with a model's nodes, its weights and its like parts.

scale.py PRECAST        (`cargo xtask scale` runs it)
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.report import Row, figure, table

NODES_PER_BLOCK = 5


def write_residual(path: Path, blocks: int, width: int) -> None:
    """Residual blocks, each with weights of its own."""
    from seeded_models import Network, saved

    def residual(net: Network) -> str:
        x = "x"
        for _ in range(blocks):
            x = net.op("Add", x, net.relu(net.dense(x, width, width)))
            x = net.op("LayerNormalization", x, net.weights(width, fan_in=1))
        return x

    saved(residual, 16, width)(path)


def write_repetitive(path: Path, kind: str, count: int) -> None:
    """A model of `count` parts that differ only in offsets and scalar constants."""
    import numpy as np
    import onnx
    from onnx import TensorProto, helper

    from seeded_models import Network

    net, width = Network(), 64
    if kind == "operands of a Concat":
        shapes = {f"x{n}": [1, width] for n in range(count)}
        outputs = [net.op("Concat", *shapes, axis=1)]
    elif kind == "outputs":
        shapes = {"x": [1, width]}
        outputs = [net.op("Mul", "x", net.constant(np.array(n + 2, np.float32))) for n in range(count)]
    else:
        shapes, state, states = {"x": [count, 1, width], "state": [1, width]}, "state", []
        of_input, of_state = (net.weights(width, width, fan_in=width) for _ in range(2))
        for step in range(count):
            item = net.op("Gather", "x", net.constant(np.array(step)))
            state = net.op(
                "Tanh", net.op("Add", net.op("MatMul", item, of_input), net.op("MatMul", state, of_state))
            )
            states.append(state)
        outputs = [net.op("Concat", *states, axis=0)]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(net.nodes, kind, inputs, results, net.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def measure(precast: str, write: Callable[[Path], None]) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        model, artifact = Path(folder, "model.onnx"), Path(folder, "model.precast")
        # A child's peak memory starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write, args=(model,))
        writer.start()
        writer.join()
        start = time.perf_counter()
        command = [precast, "compile", str(model), "-o", str(artifact)]
        _, status, usage = os.wait4(os.posix_spawn(precast, command, os.environ), 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"`{' '.join(command)}` failed")
        [variant] = json.loads(subprocess.check_output([precast, "inspect", artifact, "--json"]))["variants"]
        return {
            "model, MB": figure(model.stat().st_size / 1e6),
            "kernels": f"{variant['kernels']:,}",
            "compile, s": figure(seconds),
            "CPU, s": figure(usage.ru_utime + usage.ru_stime),
            "peak memory, MB": figure(usage.ru_maxrss * 1024 / 1e6),
            "artifact, MB": figure(artifact.stat().st_size / 1e6),
        }


def main(precast: str) -> None:
    residual, repetitive = [], []
    for blocks, width in [(200, 32), (2000, 32), (6, 2048), (60, 2048)]:
        write = partial(write_residual, blocks=blocks, width=width)
        residual.append({"nodes": f"{blocks * NODES_PER_BLOCK:,}", **measure(precast, write)})
    for kind, fewer in [("operands of a Concat", 1000), ("outputs", 2000), ("unrolled RNN steps", 300)]:
        for count in (fewer, 10 * fewer):
            write = partial(write_repetitive, kind=kind, count=count)
            repetitive.append({"model": f"{count:,} {kind}", **measure(precast, write)})
    print(table(residual), table(repetitive), sep="\n")
    print("Peak memory is that of the largest process. CPU time includes the C compiler's.")


if __name__ == "__main__":
    main(sys.argv[1])
