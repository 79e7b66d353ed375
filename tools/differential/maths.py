"""Steps that compute: maps, reductions, norms and products."""

import numpy as np
from onnx import TensorProto, helper

from .case import ANY, FLOATS, INTEGERS, NUMBERS, WIDE_INTEGERS, Case, Tensor
from .steps import step

SMOOTH = {
    7: "Exp Log Sqrt Reciprocal Sigmoid Tanh Softplus Softsign Sin Cos Atan Asin Acos Selu",
    9: "Erf Sinh Cosh Asinh Acosh Atanh",
    14: "HardSwish",
    18: "Mish",
}


def available(case: Case, names_by_opset: dict[int, str]) -> str:
    return case.choice(
        [name for since, names in names_by_opset.items() if since <= case.opset for name in names.split()]
    )


def partner(case: Case, x: Tensor, extreme: bool = False) -> str:
    """An operand that broadcasts against `x`."""
    shape = [1 if case.chance(0.3) else n for n in x.value.shape]
    return case.like(x, [2, *shape] if case.chance(0.1) else shape[case.randint(0, len(shape)) :], extreme)


@step(exact=False, weight=2)
def smooth(case: Case) -> list[str]:
    return case.add(available(case, SMOOTH), case.operand(FLOATS, exact=True, extreme=True))


@step(exact=False)
def activation(case: Case) -> list[str]:
    x, name = (
        case.operand(FLOATS, wide=True),
        available(case, {7: "Elu LeakyRelu HardSigmoid", 12: "Celu", 20: "Gelu"}),
    )
    if name == "Gelu":
        return case.add(name, x, approximate=case.maybe("tanh"))
    return case.add(name, x, alpha=case.maybe(case.choice((0.125, 0.5, 2.0))))


@step(weight=2)
def stepped(case: Case) -> list[str]:
    names = {7: "Abs Neg Relu Floor Ceil", 9: "Sign IsNaN Shrink", 10: "IsInf ThresholdedRelu", 11: "Round"}
    name = available(case, names)
    dtypes = FLOATS + WIDE_INTEGERS if name in ("Abs", "Neg", "Sign") else FLOATS
    return case.add(name, case.operand(dtypes, exact=True, extreme=name != "Shrink"))


@step(weight=3)
def arithmetic(case: Case) -> list[str]:
    name = available(
        case, {7: "Add Sub Mul Less Greater", 8: "Min Max", 11: "Equal", 12: "LessOrEqual GreaterOrEqual"}
    )
    x = case.operand(NUMBERS if case.opset >= 14 else FLOATS, exact=True, extreme=True)
    operands = [x.name, partner(case, x, extreme=True)]
    case.shuffle(operands)
    return case.add(name, *operands)


@step(since=10, exact=False)
def division(case: Case) -> list[str]:
    x = case.operand(NUMBERS if case.opset >= 14 else FLOATS + WIDE_INTEGERS, exact=True, extreme=True)
    kind = x.value.dtype.kind
    divisors = [
        case.choice((2, 3, 7) if kind == "u" else (2, 3, -2, -5)) for _ in range((*x.value.shape, 1)[-2:][0])
    ]
    divisor = case.parameter(divisors if x.value.ndim else divisors[0], x.value.dtype.name)
    return (
        case.add("Div", x, divisor)
        if case.chance(0.5)
        else case.add("Mod", x, divisor, fmod=int(kind == "f" or case.chance(0.5)))
    )


@step(since=12, exact=False)
def power(case: Case) -> list[str]:
    x, exponent = case.operand(FLOATS + WIDE_INTEGERS, exact=True), case.choice((0, 1, 2, 3, 4))
    if x.value.dtype.kind == "f" and case.chance(0.5):
        return case.add("Pow", x, case.parameter(case.choice((-1, -2, 0.5, 1.5)), x.value.dtype.name))
    return case.add("Pow", x, case.parameter(exponent, case.choice(("float32", "int64", "int32"))))


@step(since=18)
def bits(case: Case) -> list[str]:
    if case.chance(0.3):
        x = case.operand(("uint8", "uint32", "uint64"), extreme=True)
        count = case.parameter(case.randrange(8 * x.value.itemsize), x.value.dtype.name)
        return case.add("BitShift", x, count, direction=case.choice(("LEFT", "RIGHT")))
    x = case.operand(INTEGERS, extreme=True)
    return case.add(case.choice(("BitwiseAnd", "BitwiseOr", "BitwiseXor")), x, partner(case, x, extreme=True))


@step(since=9)
def cast(case: Case) -> list[str]:
    target = case.choice(ANY)
    # A float that an integer cannot hold has no defined result.
    x = case.operand(("bool", *INTEGERS) if target[0] == "u" else ANY, exact=True, extreme=target[0] != "i")
    return case.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@step(since=9)
def size_arithmetic(case: Case) -> list[str]:
    """Sizes round in floats and wrap in `int32`, whether they are symbolic or not."""
    sizes = case.add("Shape", case.operand(FLOATS, (1, 4), extreme=True))
    factor = case.choice((441, 44_100, 1_000_003, 715_827_883))
    sizes = case.add("Mul", *sizes, case.constant(factor))
    if case.chance(0.3):
        return case.add("Cast", *sizes, to=TensorProto.INT32)
    real = case.add("Cast", *sizes, to=TensorProto.FLOAT)
    for operator in ("Mul", "Div"):
        real = case.add(operator, *real, case.constant(case.choice((0.75, 3, 16000, 44100)), "float32"))
    return case.add("Cast", *case.add(case.choice(("Floor", "Ceil")), *real), to=TensorProto.INT64)


@step(since=9)
def where(case: Case) -> list[str]:
    x = case.operand(FLOATS + WIDE_INTEGERS, extreme=True)
    return case.add("Where", partner(case, Tensor("", x.value != 0)), x, partner(case, x))


@step()
def clip(case: Case) -> list[str]:
    x = case.operand(FLOATS + WIDE_INTEGERS if case.opset >= 12 else ("float32",), extreme=case.opset >= 11)
    low, high = case.maybe(float(case.randint(-2, 1))), case.maybe(float(case.randint(0, 2)))
    # ONNX Runtime makes infinities finite where there is no bound; the operator's function does not.
    case.distrust("onnxruntime", None in (low, high) and np.isinf(x.value).any())
    if case.opset < 11:
        return case.add("Clip", x, min=low, max=high)
    return case.add(
        "Clip", x, *("" if end is None else case.parameter(end, x.value.dtype.name) for end in (low, high))
    )


@step(exact=False, weight=4)
def reduction(case: Case) -> list[str]:
    name = case.choice(("Sum", "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"))
    dtypes = (
        FLOATS
        if name == "LogSumExp"
        else ("float32", "float64")
        if name == "Prod"
        else FLOATS + WIDE_INTEGERS
    )
    x = case.operand(dtypes, (1, 2 if name == "Prod" else 4), empty=name != "Mean", wide=name != "Prod")
    axes, keep = case.maybe(case.axes(x.value.ndim)), case.maybe(case.randrange(2))
    # The reference changes the type of a sum of squares of `int32`.
    case.distrust("reference", name == "SumSquare" and x.value.dtype == np.int32)
    if case.opset < (13 if name == "Sum" else 18):
        return case.add("Reduce" + name, x, axes=axes, keepdims=keep)
    given = [case.constant(axes or [])] if axes or case.chance(0.5) else []
    return case.add(
        "Reduce" + name, x, *given, keepdims=keep, noop_with_empty_axes=case.maybe(case.randrange(2))
    )


@step()
def arg_extreme(case: Case) -> list[str]:
    x = case.operand((*FLOATS, "int32", "int64", "uint8"), (1, 4), empty=False, exact=True, wide=True)
    return case.add(
        case.choice(("ArgMax", "ArgMin")),
        x,
        axis=case.maybe(case.axis(x.value.ndim)),
        keepdims=case.maybe(0),
        select_last_index=case.maybe(1, since=12),
    )


@step(since=11, exact=False)
def cumulative_sum(case: Case) -> list[str]:
    x = case.operand(("float32", "float64", *WIDE_INTEGERS), (1, 4), extreme=True)
    axis = case.constant(case.axis(x.value.ndim), case.choice(WIDE_INTEGERS))
    return case.add("CumSum", x, axis, exclusive=case.randrange(2), reverse=case.randrange(2))


@step(exact=False, weight=2)
def softmax(case: Case) -> list[str]:
    name = case.choice(("Softmax", "Softmax", "LogSoftmax", "Hardmax"))
    x = case.operand(FLOATS, (2, 4), exact=name == "Hardmax", wide=True)
    # The reference gives every opset the meaning of the newest.
    case.distrust("reference", case.opset < 13)
    return case.add(name, x, axis=case.maybe(case.axis(x.value.ndim)))


@step(exact=False, weight=3)
def norm(case: Case) -> list[str]:
    name = available(case, {7: "Batch Instance Lp LRN", 17: "Layer Layer", 21: "Group", 23: "RMS"})
    x = case.operand(("float32",), (4, 4) if name == "LRN" else (3, 4), empty=False, exact=True, wide=True)
    shape, axis, epsilon = x.value.shape, case.axis(x.value.ndim), case.choice((0.01, 0.5))
    if name == "LRN":
        return case.add(
            name,
            x,
            size=case.choice((1, 3, 5)),
            alpha=case.maybe(0.25),
            beta=case.maybe(0.5),
            bias=case.maybe(2.0),
        )
    if name == "Lp":
        return case.add("LpNormalization", x, axis=axis, p=case.choice((1, 2)))
    if name in ("Layer", "RMS"):
        parameters = [case.like(x, shape[axis:]) for _ in range(case.randint(1, 2) if name == "Layer" else 1)]
        outputs = case.choice((1, 3)) if name == "Layer" else 1
        return case.add(name + "Normalization", x, *parameters, outputs=outputs, axis=axis, epsilon=epsilon)
    parameters = [case.like(x, shape[1:2]) for _ in range(3 if name == "Batch" else 2)]
    if name == "Batch":
        # The reference blends in the batch's own statistics before opset 14.
        case.distrust("reference", case.opset < 14)
        parameters.append(case.parameter(np.abs(case.values(shape[1:2], "float32")), "float32"))
    groups = (
        case.choice([n for n in range(1, shape[1] + 1) if shape[1] % n == 0]) if name == "Group" else None
    )
    return case.add(name + "Normalization", x, *parameters, epsilon=epsilon, num_groups=groups)


@step(exact=False, weight=3)
def matmul(case: Case) -> list[str]:
    x = case.operand(FLOATS + WIDE_INTEGERS if case.opset >= 9 else FLOATS, (1, 4), wide=True)
    shape, free = x.value.shape, case.choice((1, 2, 5, 16, 33))
    batch = (
        [1 if case.chance(0.3) else n for n in shape[:-2]][case.randint(0, 2) :]
        if len(shape) > 2
        else case.shape((0, 1))
    )
    if case.chance(0.7):
        return case.add(
            "MatMul", x, case.like(x, shape[-1:] if case.chance(0.2) else [*batch, shape[-1], free])
        )
    inner = shape[-2:][0]
    return case.add("MatMul", case.like(x, [inner] if case.chance(0.3) else [*batch, free, inner]), x)


@step(exact=False)
def gemm(case: Case) -> list[str]:
    x, swap_a, swap_b = case.operand(FLOATS, (2, 2), wide=True), case.randrange(2), case.randrange(2)
    (rows, inner), columns = x.value.shape[:: -1 if swap_a else 1], case.randint(1, 20)
    operands = [case.like(x, [columns, inner] if swap_b else [inner, columns])]
    if case.opset < 11 or case.chance(0.7):
        operands.append(case.like(x, case.choice(([], [columns], [rows, 1], [1, columns], [rows, columns]))))
    return case.add(
        "Gemm", x, *operands, transA=swap_a, transB=swap_b, alpha=case.maybe(0.5), beta=case.maybe(-2.0)
    )
