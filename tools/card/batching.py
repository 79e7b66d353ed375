"""`python -m card.batching FOLDER SIZE OUT` writes a model of the zoo and its inputs, for a batch of SIZE.

Most were exported for one item, so their graphs state a 1 where the batch belongs. Every item of the new
inputs is the same, so the right outputs are those of the original, repeated.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def widen(graph: onnx.GraphProto, size: int) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}

    def replace(node: onnx.NodeProto, operand: int, value: np.ndarray) -> None:
        node.input[operand] = f"{node.output[0]}.batched.{operand}"
        graph.initializer.append(numpy_helper.from_array(value, node.input[operand]))

    def constant(node: onnx.NodeProto, operand: int) -> np.ndarray | None:
        name = node.input[operand]
        return numpy_helper.to_array(constants[name]) if name in constants else None

    for node in graph.node:
        if node.op_type == "Reshape":
            # The shape is a constant, or is put together from its sizes.
            holder, operand = (makers[node.input[1]], 0) if node.input[1] in makers else (node, 1)
            shape = constant(holder, operand) if holder is node or holder.op_type == "Concat" else None
            if shape is not None and shape[0] == 1:
                replace(holder, operand, np.array([size, *shape[1:]]))
        # A class token is put before each item.
        if node.op_type == "Concat" and (token := constant(node, 0)) is not None and token.ndim > 1:
            replace(node, 0, token.repeat(size, 0))
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = size
    del graph.value_info[:]


def main() -> None:
    source, size, out = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    model = onnx.load(source / "model.onnx")
    widen(model.graph, size)
    out.mkdir()
    onnx.save(model, out / "model.onnx")
    feeds = {name: value.repeat(size, 0) for name, value in np.load(source / "inputs.npz").items()}
    np.savez(out / "inputs.npz", allow_pickle=False, **feeds)


if __name__ == "__main__":
    main()
