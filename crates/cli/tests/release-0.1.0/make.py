"""Write this folder's models and expected results, and have release 0.1.0 make its files from them."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser
from tools.tflite_cases import layers, oracles, samples
from tools.tflite_cases.net import Array, Net, serialise

HEADER = '<ir_version: 9, opset_import: ["" : 18]>'
RANDOM = np.random.default_rng(0)
DEVICES = "--target spirv --target opencl --target hexagon-v68"

STEPS = """steps (float[before, 4] past, float[added, 4] new, float[m] offsets, bool negates,
    int64[added] rows)
    => (float[after, 4] present, float[added] picked, int64[1, ?] positive, float[?] doubled)
    <float limit = {20}, bool yes = {1}, int64 most = {9}, int64[1] columns = {1}> {
    present = Concat<axis = 0>(past, new)
    sums = ReduceSum<keepdims = 0>(present, columns)
    [look_up] found = Gather(sums, rows)
    [shift] shifted = Add(found, offsets)
    picked = If(negates) <
        then_branch = negated () => (float[added] y) { y = Neg(shifted) },
        else_branch = kept () => (float[added] y) { y = Identity(shifted) }>
    above = Relu(sums)
    positive = NonZero(above)
    doubled = Loop(most, yes, above) <body = twice (int64 n, bool on, float[?] x) => (bool more, float[?] y) {
        y = Concat<axis = 0>(x, x)
        total = ReduceSum<keepdims = 0>(y)
        more = Less(total, limit)
    }>
}"""

LAYERS = """layers (float[1, 16, 8, 8] image, int64[3] shape) => (float[1, 64, 16] y) {
    convolved = Conv<pads = [1, 1, 1, 1]>(image, kernel)
    features = Relu(convolved)
    flat = Reshape(features, shape)
    tokens = Transpose<perm = [0, 2, 1]>(flat)
    scores = MatMul(tokens, weights)
    y = Softmax(scores)
}"""

# A C compiler that does not optimise its first library, so that tuning finds a winner at every site.
SLOW_AT_FIRST = """#!/bin/sh
case " $* " in *" -shared "*) touch "$0.linked" ;; esac
if [ -e "$0.linked" ]; then exec gcc "$@"; else exec gcc "$@" -O0; fi
"""


def normal(*shape: int) -> Array:
    return RANDOM.normal(size=shape).astype(np.float32)


def onnx_case(folder: Path, text: str, weights: dict[str, Array]) -> Any:
    model = parser.parse_model(f"{HEADER} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    helper.set_model_props(model, {"purpose": "a test"})
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return onnxruntime.InferenceSession(model.SerializeToString())


def record(folder: Path, number: int, session: Any, inputs: dict[str, Any], **fixed: Array) -> dict[str, Any]:
    outputs = {port.name: session.run([port.name], inputs | fixed)[0] for port in session.get_outputs()}
    np.savez(folder / f"inputs-{number}.npz", **inputs)
    np.savez(folder / f"expected-{number}.npz", **outputs)
    return outputs


def write_cases() -> None:
    session, past = onnx_case(Path("steps"), STEPS, {}), normal(2, 4)
    for number, added in enumerate([3, 1, 2]):
        inputs = {"past": past, "new": normal(added, 4), "offsets": normal(added)}
        inputs |= {"negates": np.array(number == 1), "rows": RANDOM.integers(-3, 3, added)}
        past = record(Path("steps"), number, session, inputs)["present"]

    weights = {"kernel": normal(16, 16, 3, 3) / 12, "weights": normal(16, 16) / 8}
    session, shape = onnx_case(Path("layers"), LAYERS, weights), np.array([1, 16, 64])
    record(Path("layers"), 0, session, {"image": normal(1, 16, 8, 8)}, shape=shape)
    np.save("layers/shape.npy", shape)

    for name, family, dtype in [("counter", layers.counter, "float32"), ("small", samples.small, "int8")]:
        net = Net(dtype, RANDOM)
        family(net)
        oracles.record(serialise(net.model), Path(name), 3, RANDOM)


def main() -> None:
    program = Path(sys.argv[1]).resolve()
    os.chdir(Path(__file__).parent)
    for folder in ["steps", "layers", "counter", "small", "keys", "cache"]:
        shutil.rmtree(folder, ignore_errors=True)
    write_cases()

    def precast(line: str) -> None:
        subprocess.run([program, *line.split()], check=True, env=os.environ | {"PRECAST_CACHE": "cache"})

    layers_model = "layers/model.onnx --const shape=layers/shape.npy"
    precast(f"compile steps/model.onnx --target x86-64 {DEVICES} -o steps/model.precast")
    precast(f"compile {layers_model} --target portable {DEVICES} -o layers/model.precast")
    precast(f"compile counter/model.tflite --target x86-64 {DEVICES} -o counter/model.precast")
    precast("compile small/model.tflite --target x86-64 --target hexagon-v68 -o small/model.precast")
    precast("compile counter/model.tflite --target x86-64 --debug -o counter/debug.precast")
    precast("export-c counter/model.tflite --name counter --pool sram=1K --microtvm -o counter/c")
    precast("export-c small/model.tflite --microtvm --field SOFTMAX_int8_8=scores -o small/c")
    precast("keys keys")
    with tempfile.TemporaryDirectory() as scratch:
        cc = Path(scratch, "cc")
        cc.write_text(SLOW_AT_FIRST)
        cc.chmod(0o755)
        precast(f"compile {layers_model} --target x86-64-v3 --cc {cc} --tune 20 -o /dev/null")


if __name__ == "__main__":
    main()
