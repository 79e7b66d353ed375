"""Steps with bodies and sequences."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

from .case import Case, declare
from .moves import cuts
from .steps import step


def body(
    case: Case, first: int, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
) -> onnx.GraphProto:
    """The case's nodes from number `first` on, taken out of it."""
    nodes, case.nodes = case.nodes[first:], case.nodes[:first]
    return helper.make_graph(nodes, case.name(), inputs, outputs)


def floats(name: str) -> onnx.ValueInfoProto:
    return declare(name, "float32", None)


def change(case: Case, x: str, axis: int) -> str:
    """Something of `x`, whose size along `axis` may differ."""
    kind = case.randrange(3)
    if kind == 0:
        return case.add("Add", x, case.parameter(0.5, "float32"))[0]
    if kind == 1:
        return case.add("Concat", x, x, axis=axis)[0]
    return case.add("Slice", x, case.constant([1]), case.constant([2**63 - 1]), case.constant([axis]))[0]


@step(since=11)
def branch(case: Case) -> list[str]:
    x, arms = case.operand(("float32",), (1, 3), exact=True), {}
    (total,) = case.add("ReduceSum", x, keepdims=0)
    condition = (
        case.parameter(case.chance(0.5), "bool")
        if case.chance(0.5)
        else case.add("Less", total, case.constant(0.1, "float32"))[0]
    )
    for arm in ("then_branch", "else_branch"):
        first = len(case.nodes)
        arms[arm] = body(case, first, [], [floats(change(case, x.name, case.axis(x.value.ndim)))])
    return case.add("If", condition, then_branch=arms["then_branch"], else_branch=arms["else_branch"])


@step(since=13, weight=2)
def loop(case: Case) -> list[str]:
    x = case.operand(("float32",), (1, 3), empty=False, exact=True)
    # The reference concatenates what a loop should stack.
    case.distrust("reference")
    axis, trips = case.axis(x.value.ndim), case.parameter(case.randint(1, 3))
    (empty,), first = case.add("SequenceEmpty"), len(case.nodes)
    counter, flag, carried, sequence = (case.name() for _ in range(4))
    (goes_on,) = (
        case.add("Less", counter, case.parameter(case.randint(0, 3)))
        if case.chance(0.5)
        else case.add("Identity", flag)
    )
    (kept,), changed = case.add("Cast", counter, to=TensorProto.FLOAT), change(case, carried, axis)
    (kept,), (longer,) = case.add("Mul", x, kept), case.add("SequenceInsert", sequence, carried)
    listed = [
        helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None) for name in (sequence, longer)
    ]
    inputs = [declare(counter, "int64", []), declare(flag, "bool", []), floats(carried), listed[0]]
    graph = body(
        case, first, inputs, [declare(goes_on, "bool", []), floats(changed), listed[1], floats(kept)]
    )
    trips = "" if graph.node[0].op_type == "Less" and case.chance(0.5) else trips
    last, sequence, stack = case.add(
        "Loop", trips, case.constant(True, "bool"), x, empty, outputs=3, body=graph
    )
    return [last, stack, *case.add("ConcatFromSequence", sequence, axis=axis)]


@step(since=11, exact=False)
def scan(case: Case) -> list[str]:
    x, first = case.operand(("float32",), (1, 3), empty=False), len(case.nodes)
    axis, shape, state, row = case.axis(x.value.ndim), list(x.value.shape), case.name(), case.name()
    del shape[axis]
    (total,), (product,) = case.add("Sub", row, state), case.add("Mul", row, state)
    return case.add(
        "Scan",
        case.like(x, shape),
        x,
        outputs=2,
        body=body(case, first, [floats(state), floats(row)], [floats(total), floats(product)]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=case.maybe([1]),
        scan_output_axes=case.maybe([case.axis(x.value.ndim)]),
        scan_output_directions=case.maybe([1]),
    )


@step(since=11, weight=2)
def sequences(case: Case) -> list[str]:
    x = case.operand(("float32", "int64"), (1, 3), empty=False)
    axis = case.axis(x.value.ndim)
    total, part = x.value.shape[axis], case.randint(1, 3)
    length, given = case.choice(((total, None), (-(-total // part), part), (3, cuts(case, total, 3))))
    (sequence,) = case.add(
        "SplitToSequence", x, *([] if given is None else [case.parameter(given)]), axis=axis
    )
    if case.chance(0.5):
        position = case.randint(-length, length)
        # The reference takes the end of a sequence for its start.
        case.distrust("reference", position == length)
        (sequence,) = case.add("SequenceInsert", sequence, x, case.parameter(position))
        length += 1
    if length > 1 and case.chance(0.5):
        (sequence,) = case.add("SequenceErase", sequence, case.parameter(case.randrange(-length, length)))
        length -= 1
    element = case.add("SequenceAt", sequence, case.parameter(case.randrange(-length, length)))
    return (
        case.add("ConcatFromSequence", sequence, axis=axis) + element + case.add("SequenceLength", sequence)
    )
