"""Writes small models as ONNX Runtime's own optimisers and quantisers leave them.

Each folder gets `model.onnx`, `inputs.npz`, and ONNX Runtime's outputs as `expected.npz`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from onnxruntime import quantization

RANDOM = np.random.default_rng(0)

# One block of a transformer, spelt as PyTorch's exporter spells it.
TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
text (float[batch, tokens, 32] x) => (float[batch, tokens, 32] y)
<int64[4] heads = {0, 0, 4, 8}, int64[3] rows = {0, 0, 32}, float root = {2.8284271}, float one = {1},
 float two = {2}, float half = {0.5}, float root2 = {1.4142135}, float epsilon = {1e-5}> {
    q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
    s0 = MatMul(q, k)  s = Div(s0, root)  p = Softmax(s)
    a0 = MatMul(p, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, rows)
    o0 = MatMul(a, wo)  o1 = Add(o0, bo)  o2 = Add(o1, x)  o = LayerNormalization(o2, gamma, beta)
    f0 = MatMul(o, wf)  f = Add(f0, bf)
    g0 = Div(f, root2)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(f, g2)  g = Mul(g3, half)
    u0 = MatMul(g, wu)  u1 = Sigmoid(u0)  u = Mul(u0, u1)
    n0 = Pow(u, two)  n1 = ReduceMean<axes = [-1]>(n0)  n2 = Add(n1, epsilon)  n3 = Sqrt(n2)
    n4 = Div(u, n3)  y = Mul(n4, gamma)
}
"""
TEXT_WEIGHTS = {name: (32, 32) for name in ("wq", "wk", "wv", "wo", "wf", "wu")} | {
    name: (32,) for name in ("bo", "bf", "gamma", "beta")
}

IMAGE = """
<ir_version: 8, opset_import: ["" : 17]>
image (float[batch, 8, 10, 10] x) => (float[batch, 10] y) {
    a0 = Conv<pads = [1, 1, 1, 1]>(x, wa, ba)  a = LeakyRelu<alpha = 0.1>(a0)
    b = Add(a, x)  gate = Sigmoid(b)  c = Mul(a, gate)  d = Concat<axis = 1>(b, c)
    e = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(d)
    f0 = GlobalAveragePool(e)  f = Flatten(f0)
    g = Gemm<transB = 1>(f, wg, bg)  y = Tanh(g)
}
"""
IMAGE_WEIGHTS = {"wa": (8, 8, 3, 3), "ba": (8,), "wg": (10, 16), "bg": (10,)}

RECURRENT = """
<ir_version: 8, opset_import: ["" : 17]>
recurrent (float[steps, 1, 8] x) => (float[steps, 2, 1, 16] y) {
    y = LSTM<hidden_size = 16, direction = "bidirectional">(x, w, r, b)
}
"""
RECURRENT_WEIGHTS = {"w": (2, 64, 8), "r": (2, 64, 16), "b": (2, 128)}

Feeds = dict[str, Any]
Rewrite = Callable[[Path, Feeds], None]


def normal(shape: tuple[int, ...]) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def session(path: Path, level: str, result: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(result or "")
    return onnxruntime.InferenceSession(path.read_bytes(), options)


def optimise(path: Path, _: Feeds) -> None:
    session(path, "ORT_ENABLE_EXTENDED", path)


def quantise_dynamically(path: Path, _: Feeds) -> None:
    quantization.quantize_dynamic(path, path, reduce_range=True)


def quantise_operators(path: Path, feeds: Feeds) -> None:
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self) -> Feeds | None:
            return next(self.batches, None)

    quantization.quantize_static(
        path,
        path,
        Calibration(),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


def write(
    name: str, source: str, weights: dict[str, Any], shape: tuple[int, ...], *rewrites: Rewrite
) -> None:
    model, folder, feeds = parser.parse_model(source), Path(name), {"x": normal(shape)}
    model.graph.initializer.extend(numpy_helper.from_array(normal(s) / 6, n) for n, s in weights.items())
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    for rewrite in rewrites:
        rewrite(folder / "model.onnx", feeds)
    np.savez(folder / "inputs.npz", **feeds)
    np.savez(folder / "expected.npz", y=session(folder / "model.onnx", "ORT_DISABLE_ALL").run(None, feeds)[0])


write("text", TEXT, TEXT_WEIGHTS, (2, 5, 32), optimise)
write("text-dynamic", TEXT, TEXT_WEIGHTS, (2, 5, 32), quantise_dynamically, optimise)
write("image", IMAGE, IMAGE_WEIGHTS, (2, 8, 10, 10), optimise)
write("image-static", IMAGE, IMAGE_WEIGHTS, (2, 8, 10, 10), quantise_operators)
write("recurrent-dynamic", RECURRENT, RECURRENT_WEIGHTS, (6, 1, 8), quantise_dynamically)
