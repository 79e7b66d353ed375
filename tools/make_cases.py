"""Write ONNX's own operator test cases as folders, and an index of them.

Each case is DIR/NAME/{model.onnx, input_N.pb, output_N.pb}. DIR/index.json gives each case's
tolerances and, where it is out of scope, why: working on text, training, or
a result that is random by definition.
"""

import argparse
import ctypes
import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

Values = list[onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto]

TEXT = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def is_plain(port: onnx.ValueInfoProto) -> bool:
    """Whether it is a tensor of numbers."""
    return port.type.HasField("tensor_type") and port.type.tensor_type.elem_type != onnx.TensorProto.STRING


def out_of_scope(name: str, graph: onnx.GraphProto) -> str | None:
    operators = {node.op_type for node in nodes(graph)}
    if operators & TEXT:
        return "text"
    if any("training" in node.domain for node in nodes(graph)) or name.startswith("test_training_"):
        return "training"
    if any(operator.startswith(RANDOM) for operator in operators):
        return "random"
    if "ImageDecoder" in operators:
        return "image files"
    return None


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


def to_python(value: Any) -> Any:
    """An array, a list of them or None."""
    if isinstance(value, onnx.OptionalProto):
        return numpy_helper.to_optional(value)
    return (
        numpy_helper.to_list(value) if isinstance(value, onnx.SequenceProto) else numpy_helper.to_array(value)
    )


def agree(got: Any, want: Any, rtol: float, atol: float) -> bool:
    if isinstance(want, list) and isinstance(got, list):
        return len(got) == len(want) and all(agree(a, b, rtol, atol) for a, b in zip(got, want, strict=True))
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return got is want
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if "float" not in want.dtype.name:
        return np.array_equal(got, want)
    if want.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)  # As in ONNX's own runner.
    return np.allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, equal_nan=True)


def outcome(model: Path, inputs: Values, outputs: Values, rtol: float, atol: float) -> str:
    """ONNX Runtime's, by the tolerances that precast must meet."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    numbers = [x for x in inputs + outputs if isinstance(x, onnx.TensorProto) and x.data_type != x.STRING]
    try:
        session = onnxruntime.InferenceSession(model, options)
        if len(numbers) == len(inputs + outputs):
            feed = {tensor.name: to_runtime(tensor) for tensor in numbers[: len(inputs)]}
            results = list(map(from_runtime, session.run_with_ort_values(None, feed)))
        else:
            results = session.run(None, {value.name: to_python(value) for value in inputs})
    except Exception:  # Its errors share no narrower base.
        return "refused"
    pairs = zip(results, map(to_python, outputs), strict=True)
    return "passed" if all(agree(got, want, rtol, atol) for got, want in pairs) else "outside the tolerance"


def save(folder: Path, role: str, ports: Iterable[onnx.ValueInfoProto], values: Iterable[Any]) -> Values:
    saved: Values = []
    for n, (port, value) in enumerate(zip(ports, values, strict=False)):
        if port.type.HasField("optional_type"):
            saved.append(numpy_helper.from_optional(value))
        elif port.type.HasField("sequence_type"):
            saved.append(numpy_helper.from_list([np.asarray(element) for element in value]))
        else:
            saved.append(
                value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
            )
        saved[n].name = port.name
        (folder / f"{role}_{n}.pb").write_bytes(saved[n].SerializeToString())
    return saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="DIR")
    parser.add_argument("--score", action="store_true", help="also count the cases that ONNX Runtime passes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    index, outcomes = {}, Counter[str]()
    for case in collect_testcases(None):
        assert case.model is not None and case.data_sets is not None
        graph, folder, (given, results) = case.model.graph, args.root / case.name, case.data_sets[0]
        why = out_of_scope(case.name, graph)
        index[case.name] = {"rtol": case.rtol, "atol": case.atol, "out_of_scope": why}
        index[case.name]["marshalled"] = not all(map(is_plain, (*graph.input, *graph.output)))
        if why:
            continue
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        tensors = save(folder, "input", graph.input, given), save(folder, "output", graph.output, results)
        outcomes[
            outcome(folder / "model.onnx", *tensors, case.rtol, case.atol) if args.score else "in scope"
        ] += 1
    (args.root / "index.json").write_text(json.dumps(index, indent=1))
    (args.root / "version").write_text(f"onnx=={onnx.__version__}")
    (args.root / "script").write_bytes(Path(__file__).read_bytes())
    print(f"{len(index)} cases:", ", ".join(f"{count} {name}" for name, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
