"""Write ONNX's own operator test cases as folders, and an index of them. Needs only `onnx`.

    make_cases.py [DIR]        (default ~/.cache/onnx-cases)

Each case is DIR/NAME/{model.onnx, input_N.pb, output_N.pb}. DIR/index.json gives each case's
tolerances and, where it is out of scope, why: strings, sequences and optionals, training, or
a result that is random by definition.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def out_of_scope(name: str, graph: onnx.GraphProto) -> str | None:
    types = [value.type for value in (*graph.input, *graph.output)]
    operators = {node.op_type for node in nodes(graph)}
    if any(t.tensor_type.elem_type == onnx.TensorProto.STRING for t in types):
        return "strings"
    if not all(t.HasField("tensor_type") for t in types):
        return "sequence or optional inputs or outputs"
    if any("training" in node.domain for node in nodes(graph)) or name.startswith("test_training_"):
        return "training"
    if operators & RANDOM:
        return "random"
    if "ImageDecoder" in operators:
        return "image files"
    return None


def main() -> None:
    root = Path(sys.argv[1] if sys.argv[1:] else Path.home() / ".cache/onnx-cases")
    warnings.simplefilter("ignore")
    index = {}
    for case in collect_testcases(None):
        assert case.model is not None and case.data_sets is not None
        why = out_of_scope(case.name, case.model.graph)
        index[case.name] = {"rtol": case.rtol, "atol": case.atol, "out_of_scope": why}
        if why:
            continue
        folder = root / case.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        graph = case.model.graph
        for kind, infos, values in zip(
            ("input", "output"), (graph.input, graph.output), case.data_sets[0], strict=True
        ):
            for n, (info, value) in enumerate(zip(infos, values, strict=False)):
                if not isinstance(value, onnx.TensorProto):
                    value = onnx.numpy_helper.from_array(np.asarray(value))
                value.name = info.name
                onnx.save_tensor(value, folder / f"{kind}_{n}.pb")
    (root / "index.json").write_text(json.dumps(index, indent=1))
    (root / "version").write_text(f"onnx=={onnx.__version__}")
    print(f"{len(index)} cases, {sum(not c['out_of_scope'] for c in index.values())} in scope")


if __name__ == "__main__":
    main()
