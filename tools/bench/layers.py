"""Compare a quantised model with ONNX Runtime one layer at a time.

A last-bit change early in such a model moves its outputs a long way, so their error says little.
Here the model is cut at each quantisation, and every piece gets ONNX Runtime's own codes.
"""

import numpy as np
import onnx

from make_zoo import reference

from .report import table
from .run import Bench
from .workloads import INT8, folder

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")


def differences(bench: Bench, source: str, *flags: str) -> list[np.ndarray]:
    """For each quantisation, by how many steps precast's codes differ from ONNX Runtime's."""
    model, feeds = onnx.load(folder(source) / "model.onnx"), dict(np.load(folder(source) / "inputs.npz"))
    quantisers = [node for node in model.graph.node if node.op_type in QUANTISERS]
    cuts = [name for node in quantisers for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    expected = reference(model.SerializeToString(), feeds)

    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in expected else name for name in node.input]
    for name, value in expected.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", kind, value.shape))
        feeds[f"given {name}"] = value
    cut, inputs = bench.scratch / "cut.onnx", bench.scratch / "cut.npz"
    onnx.save(model, cut)
    np.savez(inputs, allow_pickle=False, **feeds)
    got = bench.precast.outputs(cut, inputs, *flags)
    return [np.abs(got[node.output[0]].astype(int) - expected[node.output[0]]) for node in quantisers]


def layers(bench: Bench) -> str:
    """Quantised layers, one by one, against ONNX Runtime"""
    lines = []
    for model in filter(bench.wants, INT8):
        steps = differences(bench, model)
        differing = sum(np.count_nonzero(layer) for layer in steps) / sum(layer.size for layer in steps)
        counts = {"layers": str(len(steps)), "most steps": str(max(map(np.max, steps)))}
        lines.append({"model": model, **counts, "codes that differ": f"{differing:.4%}"})
    return table(lines)
