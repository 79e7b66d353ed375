"""Count the cases from make_cases.py that ONNX Runtime passes, by the tolerances that precast must meet.

score_onnxruntime.py [DIR]        (default ~/.cache/onnx-cases)
"""

import ctypes
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def tensors(folder: Path, role: str) -> list[onnx.TensorProto]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.load_tensor(folder / f"{role}_{n}.pb") for n in range(count)]


def to_runtime(tensor: onnx.TensorProto) -> onnxruntime.OrtValue:
    """Goes by raw bytes, so that a type that NumPy lacks does not count against the engine."""
    raw = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
    ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def from_runtime(value: onnxruntime.OrtValue) -> np.ndarray:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def agree(got: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if "float" not in want.dtype.name:
        return np.array_equal(got, want)
    if want.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)  # As in ONNX's own runner.
    return np.allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, equal_nan=True)


def outcome(folder: Path, rtol: float, atol: float) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        feeds = {tensor.name: to_runtime(tensor) for tensor in tensors(folder, "input")}
        results = session.run_with_ort_values(None, feeds)
    except Exception:  # Its errors share no narrower base.
        return "refused"
    pairs = zip(
        map(from_runtime, results), map(numpy_helper.to_array, tensors(folder, "output")), strict=True
    )
    return "passed" if all(agree(got, want, rtol, atol) for got, want in pairs) else "outside the tolerance"


def main() -> None:
    root = Path(sys.argv[1] if sys.argv[1:] else Path.home() / ".cache/onnx-cases")
    onnxruntime.set_default_logger_severity(4)
    index = json.loads((root / "index.json").read_text())
    outcomes = Counter(
        outcome(root / name, case["rtol"], case["atol"])
        for name, case in index.items()
        if not case["out_of_scope"]
    )
    counts = ", ".join(f"{count} {name}" for name, count in outcomes.most_common())
    print(f"ONNX Runtime {onnxruntime.__version__} on {outcomes.total()} cases: {counts}")


if __name__ == "__main__":
    main()
