"""`python -m tools.tflite_cases.samples` writes the small models that tests keep in the repository."""

from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from .layers import bias, counter, weights
from .net import Net, Tensor, serialise
from .storage import sparse


def small(net: Net) -> None:
    """A classifier with an unnamed input, an open batch size, and a bias that names a wrong axis."""
    x, features, pooled, logits = (
        net.input(1, 4, 4, 2),
        net.tensor([1, 4, 4, 3]),
        net.tensor([1, 3]),
        net.tensor([1, 2]),
    )
    net.info(x).name, net.info(x).shapeSignature, net.info(features).name = None, [-1, 4, 4, 2], "features"
    net.info(x).quantization.scale, net.info(x).quantization.zeroPoint = [0.03125], [-3]
    kernel, matrix = weights(net, [3, 3, 3, 2], 18, 0), weights(net, [2, 3], 3)
    offsets = bias(net, x, kernel, 3)
    net.info(offsets).quantization.quantizedDimension = 3
    net.apply("CONV_2D", [x, kernel, offsets], [features], "Conv2D", strideH=1, strideW=1)
    net.apply("MEAN", [features, net.ints([1, 2])], [pooled], "Reducer")
    net.apply("FULLY_CONNECTED", [pooled, matrix, None], [logits], "FullyConnected")
    net.check("SOFTMAX", [logits], net.tensor([1, 2], scale=1 / 256, zero=-128), "Softmax", beta=1.0)


def noise(net: Net) -> None:
    shape = net.ints([4000])
    for name, kind, seed in [
        ("uniform", "RANDOM_UNIFORM", 0),
        ("normal", "RANDOM_STANDARD_NORMAL", 0),
        ("fixed", "RANDOM_UNIFORM", 5),
    ]:
        y = net.tensor([4000])
        net.check(kind, [shape], y, "Random", seed2=seed)
        net.info(y).name = name
    logits, classes = net.fill(net.tensor([1, 3]), [0, -200, np.log(3)]), net.tensor([1, 4000], "int64")
    net.check("MULTINOMIAL", [logits, net.ints(4000)], classes, "Random")
    net.info(classes).name = "classes"


def checked(net: Net) -> None:
    """Operators that fail a run on some values, each of which has an input of its own."""
    table, rows = net.fill(net.tensor([4]), range(4)), net.fill(net.tensor([4, 1]), range(4))

    def given(dtype: str = "int32", *shape: int) -> Tensor:
        return net.feed(net.tensor(shape or [1], dtype, scale=0.1 * (dtype != "int32"), zero=0))

    def add(name: str, kind: str, inputs: list[Tensor], y: Tensor, options: str = "") -> None:
        net.check(kind, inputs, y, options)
        net.info(y).name = name

    add("slice", "SLICE", [table, given(), net.ints([2])], net.tensor([2]))
    add("gather", "GATHER", [table, given()], net.tensor([1]), "Gather")
    add("gather_nd", "GATHER_ND", [table, given("int32", 1, 1)], net.tensor([1]))
    add("lookup", "EMBEDDING_LOOKUP", [given(), rows], net.tensor([1, 1]))
    for kind in ["DIV", "FLOOR_DIV", "FLOOR_MOD", "POW"]:
        add(kind.lower(), kind, [net.ints([7]), given()], net.tensor([1], "int32"), "Div" * (kind == "DIV"))
    for dtype in ["int8", "int16"]:
        x = given(dtype)
        add(f"rsqrt_{dtype}", "RSQRT", [x], net.like(x, [1]))
    x = given("int8")
    add("div_int8", "DIV", [net.fill(net.like(x, [1]), 7), x], net.like(x, [1]), "Div")


def remembered(net: Net) -> None:
    """Gives -x in every other run, as a variable decides."""
    x, handle, flag, flipped = net.input(1), net.tensor([], "int32"), *[net.tensor([], "bool") for _ in "ab"]
    then, otherwise = net.inner(), net.inner()
    then.check("NEG", [then.input(1)], then.tensor([1]))
    otherwise.expose(otherwise.input(1))
    net.apply("VAR_HANDLE", [], [handle], "VarHandle", sharedName="flag")
    net.apply("READ_VARIABLE", [handle], [flag])
    net.apply("LOGICAL_NOT", [flag], [flipped])
    net.apply("ASSIGN_VARIABLE", [handle, flipped], [])
    net.check("IF", [flag, x], net.tensor([1]), "If", thenSubgraphIndex=1, elseSubgraphIndex=2)


def twins(net: Net) -> None:
    """Two states that begin equal: the running sum of a running sum, which is added to an open batch."""
    x, batch = net.input(1, 1), net.feed(net.open(net.tensor([1, 1]), 0))
    one, zero = net.fill(net.tensor([1, 1]), 1), net.fill(net.tensor([1]), 0)
    net.info(x).name, net.info(batch).name = "x", "batch"
    for _ in range(2):
        total = net.tensor([1, 1])
        net.apply("RNN", [x, one, one, zero, net.variable(net.tensor([1, 1]))], [total], "RNN")
        x = total
    net.check("ADD", [batch, x], net.tensor([1, 1]), "Add")


def unsupported(net: Net) -> None:
    x = net.input(2)
    for kind, name in [("CUSTOM", "warped"), ("CUSTOM", "again"), ("SKIP_GRAM", "best")]:
        y = net.tensor([2])
        net.check(kind, [x], y)
        net.info(y).name, net.model.operatorCodes[-1].customCode = name, "Warp"


def customised(net: Net) -> None:
    """Operators for the functions of the command's tests, with options stored in several ways."""

    def custom(name: str, kind: str, inputs: list[Tensor], y: Tensor, options: bytes) -> None:
        net.custom(kind, inputs, [y], options)
        net.info(y).name = name
        net.expose(y)

    x, codes = net.input(3), net.feed(net.tensor([3], "int8", scale=0.5, zero=3))
    net.info(x).name, net.info(codes).name = "x", "codes"
    custom("line", "Affine", [x], net.tensor([3]), flexbuffers.Dumps({"gain": 2, "offsets": [1, 0.5, -1]}))
    line, frame = flexbuffers.Builder(), flexbuffers.Builder()
    with line.Map():
        line.IndirectFloat("gain", 1.5)
        line.FixedTypedVectorFromElements("offsets", [0.1, 0.0, 100.0])
    with frame.Map():
        frame.String("mode", "edge")
        frame.TypedVectorFromElements("pads", [2, -1])
    custom("coded", "Affine", [codes], net.tensor([3], "int8", scale=0.25, zero=-10), line.Finish())
    custom("framed", "Frame", [x], net.tensor([4]), frame.Finish())
    custom("warped", "Warp", [x], net.tensor([3]), b"")
    custom("total", "Accumulate", [x, net.variable(net.tensor([3]))], net.tensor([3]), bytes([1, 2, 200]))


def signatures(net: Net) -> None:
    """Two that can be compiled, and one that cannot."""
    net.model.signatureDefs = []
    for key, kind, graph in [
        ("negate", "NEG", net),
        ("square", "SQUARE", net.inner()),
        ("split", "SKIP_GRAM", net.inner()),
    ]:
        x = graph.input(2)
        y = graph.compute(kind, [x], graph.tensor([2]))
        graph.expose(y)
        ports = [[schema.TensorMapT(name, tensor.index)] for name, tensor in [("x", x), (f"{key}d", y)]]
        net.model.signatureDefs.append(schema.SignatureDefT(*ports, key, graph.number))


def switched(net: Net) -> None:
    """Three branches. They are checked without an oracle."""
    for kind in ["NEG", "SQUARE", "ABS"]:
        branch = net.inner()
        branch.check(kind, [branch.input(1)], branch.tensor([1]))
    inputs = [net.feed(net.tensor([], "int32")), net.input(1)]
    net.check("STABLEHLO_CASE", inputs, net.tensor([1]), "StablehloCase", branchSubgraphIndices=[1, 2, 3])


def spread(net: Net) -> None:
    """An open size that broadcasts where it is 1."""
    net.check(
        "ADD",
        [net.feed(net.open(net.tensor([1, 2]), 0)), net.fill(net.tensor([3, 2]))],
        net.tensor([3, 2]),
        "Add",
    )


def landmarks(net: Net) -> None:
    """A crop of 2×2 pixels around two landmarks, and points in it."""
    matrix, crop, points = net.tensor([1, 4, 4]), net.tensor([1, 2, 2, 1]), net.tensor([1, 2, 3])
    size = {"output_height": 2, "output_width": 2}
    turn = {"left_rotation_idx": 0, "right_rotation_idx": 1, "target_rotation_radians": 0.0}
    options = flexbuffers.Dumps(size | turn | {"subset_idxs": [2, 3], "scale_x": 2.0, "scale_y": 1.0})
    net.custom("Landmarks2TransformMatrix", [net.input(1, 4, 3)], [matrix], options, 2)
    net.custom("TransformTensorBilinear", [net.input(1, 5, 6, 1), matrix], [crop], flexbuffers.Dumps(size), 2)
    net.custom("TransformLandmarks", [net.input(1, 2, 3), matrix], [points], b"", 2)
    net.expose(matrix, crop, points)


def hollow(net: Net) -> None:
    """A sparse tensor of 2^38 elements."""
    matrix = sparse(net, 2, 2, (1, 1), 1)
    net.info(matrix).shape = [1 << 19] * 2
    net.check("DENSIFY", [matrix], net.unshaped(2))


def endless(net: Net) -> None:
    net.check("WHILE", [net.input(1)], net.tensor([1]), "While")


def assign_once(net: Net, once: Net, value: Tensor) -> None:
    handle = once.tensor([], "int32")
    once.apply("VAR_HANDLE", [], [handle], "VarHandle", sharedName="state")
    once.apply("ASSIGN_VARIABLE", [handle, value], [])
    net.apply("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=once.number)
    net.expose(net.input(1))


def spinning(net: Net) -> None:
    """The first value of its variable comes from a loop that never ends."""
    once, test, body = net.inner(), net.inner(), net.inner()
    test.input(1)
    test.expose(test.fill(test.tensor([], "bool"), True))
    body.check("NEG", [body.input(1)], body.tensor([1]))
    last = once.tensor([1])
    subgraphs = {"condSubgraphIndex": test.number, "bodySubgraphIndex": body.number}
    once.apply("WHILE", [once.fill(once.tensor([1]))], [last], "While", **subgraphs)
    assign_once(net, once, last)


def swollen(net: Net) -> None:
    """The first value of its variable is the sum of 2^38 numbers."""
    once, shape = net.inner(), [1 << 19] * 2
    ones, total = once.tensor(shape), once.tensor([])
    once.apply("FILL", [once.ints(shape), once.fill(once.tensor([]), 1)], [ones])
    once.apply("SUM", [ones, once.ints([0, 1])], [total], "Reducer")
    assign_once(net, once, total)


if __name__ == "__main__":
    sound = [small, noise, checked, remembered, counter, signatures, switched, spread, landmarks, customised]
    for sample in [*sound, twins, unsupported, endless, spinning, swollen, hollow]:
        net = Net("int8" if sample is small else "float32", np.random.default_rng(0))
        sample(net)
        Path(f"crates/tflite/tests/models/{sample.__name__}.tflite").write_bytes(serialise(net.model))
