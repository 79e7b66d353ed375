"""Compare a quantised model with ONNX Runtime one layer at a time.

A last-bit change early in such a model moves its outputs a long way, so their error says little.
Here the model is cut at each quantisation, and every piece gets ONNX Runtime's own codes.
"""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")


def reference(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def differences(precast: Path, folder: Path, scratch: Path, *flags: str) -> list[np.ndarray]:
    """For each quantisation, by how many steps precast's codes differ from ONNX Runtime's."""
    model, feeds = onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz"))
    quantisers = [node for node in model.graph.node if node.op_type in QUANTISERS]
    cuts = [name for node in quantisers for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    expected = reference(model, feeds)

    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in expected else name for name in node.input]
    for name, value in expected.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", kind, value.shape))
        feeds[f"given {name}"] = value
    cut, inputs, outputs = (scratch / name for name in ("cut.onnx", "cut-inputs.npz", "cut-outputs.npz"))
    onnx.save(model, cut)
    np.savez(inputs, allow_pickle=False, **feeds)
    subprocess.run(
        [precast, "run", cut, "--inputs", inputs, "-o", outputs, *flags],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    got = np.load(outputs)
    return [np.abs(got[node.output[0]].astype(int) - expected[node.output[0]]) for node in quantisers]
