"""A program for the emulated system's own Python. Its argument is the folder of the digits example."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import precast
import precast.onnxruntime

digits = Path(sys.argv[1])
inputs, expected = (
    {"image": np.load(digits / "zero-to-nine.npy")},
    np.load(digits / "zero-to-nine-expected.npz"),
)


def check(outputs: dict[str, np.ndarray]) -> None:
    np.testing.assert_array_equal(outputs["digit"], expected["digit"])
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-5)


precast.compile(digits / "model.onnx", "digits.precast")
model = precast.load("digits.precast")
with ThreadPoolExecutor(4) as threads:
    for outputs in threads.map(model.run, [inputs] * 8):
        check(outputs)
check(model.session().submit(inputs).result())
check(pickle.loads(pickle.dumps(model)).run(inputs))

session = precast.onnxruntime.InferenceSession("digits.precast")
check(dict(zip(["digit", "probabilities"], session.run(None, inputs), strict=True)))

try:
    model.run({"image": np.zeros(3, np.float32)})
except precast.InputError as error:
    assert "image" in str(error)
else:
    sys.exit("an input of the wrong shape was accepted")
