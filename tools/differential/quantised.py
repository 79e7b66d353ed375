"""Steps on quantised tensors. Scales are irregular, so that a result is seldom near a tie."""

from collections.abc import Sequence

import numpy as np

from .case import Case
from .images import sliding
from .layers import floats, given, optional
from .microsoft import add, below, padding
from .steps import step

BYTES = ("uint8", "int8")


def codes(case: Case, shape: Sequence[int], dtype: str, constant: bool = False) -> str:
    """Of seven bits, as ONNX Runtime's sums of pairs of products saturate on some processors."""
    value = (below(case, 128, *shape) - (64 if dtype == "int8" else 0)).astype(dtype)
    return case.constant(value, dtype) if constant else case.input(value).name


def scales(case: Case, shape: Sequence[int] = (), size: float = 0.02) -> str:
    return case.constant(np.random.default_rng(case.getrandbits(32)).uniform(1, 2, shape) * size, "float32")


def grid(case: Case, dtype: str, shape: Sequence[int] = (), size: float = 0.02) -> list[str]:
    """A scale and a zero point."""
    return [scales(case, shape, size), codes(case, shape, dtype, constant=True)]


def operand(case: Case, shape: Sequence[int], dtype: str) -> list[str]:
    return [codes(case, shape, dtype), *grid(case, dtype)]


@step(since=13, exact=False)
def quantise_and_back(case: Case) -> list[str]:
    x, dtype = case.operand(("float32",), (1, 4), exact=True, empty=False), case.choice(BYTES)
    axis, shape, block = case.axis(x.value.ndim), list(x.value.shape), None
    if case.opset >= 21 and x.value.ndim > 1 and case.chance(0.4):
        block = case.randint(2, 4)
        shape[axis] = -(-shape[axis] // block)
    parameters = grid(case, dtype, shape if block else case.choice(([], [shape[axis]])))
    [quantised] = case.add("QuantizeLinear", x, *parameters, axis=axis, block_size=block)
    return [quantised, *case.add("DequantizeLinear", quantised, *parameters, axis=axis, block_size=block)]


@step(since=10, weight=2)
def quantised_convolution(case: Case) -> list[str]:
    batch, channels, *space = shape = case.shape((3, 4), empty=False)
    groups, kind = case.choice((1, channels)), case.choice(BYTES)
    filters, attributes = groups * case.randint(1, 3), sliding(case, space, dilates=False)
    x, scale, zero = operand(case, shape, "uint8")
    weights = codes(case, [filters, channels // groups, *attributes["kernel_shape"]], kind, case.chance(0.7))
    weight_zero = codes(case, (), kind, constant=True)
    if case.chance(0.3):
        return case.add("ConvInteger", x, weights, zero, weight_zero, group=groups, **attributes)
    inputs = [x, scale, zero, weights, scales(case, case.choice(([], [filters]))), weight_zero]
    inputs += [*grid(case, "uint8", size=0.3), case.constant(below(case, 999, filters), "int32")]
    return case.add("QLinearConv", *inputs, group=groups, **attributes)


@step(since=11, exact=False, weight=3)
def quantised_product(case: Case) -> list[str]:
    rows, depth, columns, kind = *(case.choice((1, 3, 8, 33)) for _ in range(3)), case.choice(BYTES)
    b, b_grid = codes(case, (depth, columns), kind, True), grid(case, kind, case.choice(([], [columns])))
    form = case.randrange(5)
    if form == 0:
        x = case.input(np.random.default_rng(case.number).normal(size=(2, rows, depth)).astype("float32"))
        return add(case, "DynamicQuantizeMatMul", x, b, *b_grid, optional(case, columns))
    a, scale, zero = operand(case, (rows, depth), "uint8")
    if form == 1:
        return case.add("MatMulInteger", a, b, zero, b_grid[1])
    if form == 2:
        return case.add("QLinearMatMul", a, scale, zero, b, *b_grid, *grid(case, "uint8", size=0.2))
    if form == 3:
        inputs = a, b, scale, b_grid[0], zero, b_grid[1], optional(case, columns)
        return add(case, "MatMulIntegerToFloat", *inputs)
    bias = case.constant(below(case, 999, columns), "int32") if case.chance(0.5) else ""
    output = grid(case, "uint8", size=0.2) if case.chance(0.5) else []
    return add(case, "QGemm", a, scale, zero, b, *b_grid, bias, *output, alpha=case.maybe(0.5))


@step(weight=3)
def quantised_map(case: Case) -> list[str]:
    shape, dtype = case.shape((4, 4), empty=False), case.choice(BYTES)
    x, output, last = operand(case, shape, dtype), grid(case, dtype, size=0.03), case.randint(0, 1)
    operator = case.choice(
        (
            "Add",
            "Mul",
            "Sigmoid",
            "LeakyRelu",
            "Concat",
            "Where",
            "AveragePool",
            "GlobalAveragePool",
            "Softmax",
        )
    )
    name = f"QLinear{operator}"
    match operator:
        case "Add" | "Mul":
            return add(case, name, *x, *operand(case, shape[case.randrange(4) :], dtype), *output)
        case "Concat":
            return add(case, name, *output, *x, *operand(case, shape, dtype), axis=case.randrange(4))
        case "Where":
            return add(
                case, name, case.input(case.values(shape, "bool")), *x, *operand(case, shape, dtype), *output
            )
        case "AveragePool":
            attributes = {
                "kernel_shape": [min(size, 2) for size in shape[2 - last : 4 - last]],
                "strides": [2, 1],
            }
            return add(case, name, *x, *output, channels_last=last, **attributes)
        case "GlobalAveragePool":
            return add(case, name, *x, *output, channels_last=last)
        case "Softmax":
            output = [case.constant(1 / 256, "float32"), case.constant(np.iinfo(dtype).min, dtype)]
            return add(case, name, *x, *output, axis=case.randrange(4), opset=case.choice((12, 13)))
    return add(case, name, *x, *output)


@step(exact=False)
def quantised_layer(case: Case) -> list[str]:
    batch, tokens, heads, kind = *(case.randint(1, 3) for _ in range(3)), case.choice(BYTES)
    width = 4 * heads
    if case.chance(0.5):
        x, scale, zero = operand(case, (batch, tokens, width), "uint8")
        weight_scale, weight_zero = grid(case, kind, case.choice(([], [3 * width])), size=0.003)
        inputs = [
            x,
            codes(case, (width, 3 * width), kind, True),
            floats(case, 3 * width),
            scale,
            weight_scale,
        ]
        inputs += [padding(case, batch, tokens, tokens, with_starts=False), zero, weight_zero]
        return add(case, "QAttention", *inputs, num_heads=heads, unidirectional=case.randint(0, 1))
    tables = [codes(case, shape, "uint8", True) for shape in [(5, width)] * 3 + [(width,)] * 2]
    grids = [grid(case, "uint8") for _ in tables]
    words, segments, mask = (case.input(below(case, limit, batch, tokens)) for limit in (5, 5, 2))
    parameters = [pair[part] for part in range(2) for pair in grids]
    return add(case, "QEmbedLayerNormalization", words, segments, *tables, mask, *parameters, outputs=2)


@step(exact=False)
def quantised_lstm(case: Case) -> list[str]:
    steps, batch, width, hidden = (case.randint(1, 4) for _ in range(4))
    direction, kind = case.choice(("forward", "reverse", "bidirectional")), case.choice(BYTES)
    count = 1 + (direction == "bidirectional")
    shape = case.choice(([count], [count, 4 * hidden]))
    zero = case.constant(np.full(shape, 0 if kind == "int8" else 64), kind)
    return add(
        case,
        "DynamicQuantizeLSTM",
        case.input(np.random.default_rng(case.number).normal(size=(steps, batch, width)).astype("float32")),
        *(codes(case, (count, size, 4 * hidden), kind, True) for size in (width, hidden)),
        optional(case, count, 8 * hidden),
        *[""] * 4,
        *(part for _ in range(2) for part in (scales(case, shape, 0.005), zero)),
        outputs=3,
        direction=direction,
        hidden_size=hidden,
    )


@step(exact=False, weight=2)
def packed_weights(case: Case) -> list[str]:
    bits, block, columns = case.choice((2, 4, 4, 8)), case.choice((16, 32)), case.choice((1, 5, 16))
    depth, gathered, zero_packed = case.choice((32, 40, 96)), case.chance(0.4), case.chance(0.5)
    blocks = -(-depth // block)

    def packed(*shape: int) -> str:
        return case.constant(below(case, 256, *shape[:-1], -(-shape[-1] * bits // 8)), "uint8")

    parameters = [scales(case, (columns, blocks)), packed(columns, blocks) if zero_packed else ""]
    if gathered:
        indices = case.input(below(case, 2 * columns, 2, 3, dtype="int64") - columns)
        data = packed(columns, depth)
        return add(case, "GatherBlockQuantized", data, indices, *parameters, bits=bits, block_size=block)
    if bits == 4 and case.chance(0.3):
        parameters[1] = scales(case, (columns, blocks), 5)
    # With packed zero points, even an order that changes nothing changes ONNX Runtime's result.
    order = (
        case.constant(below(case, blocks, depth), "int32")
        if bits == 4 and not zero_packed and case.chance(0.4)
        else ""
    )
    x, weights = given(case, 2, case.randint(1, 3), depth), packed(columns, blocks, block)
    inputs = x, weights, *parameters, order, optional(case, columns)
    return add(case, "MatMulNBits", *inputs, K=depth, N=columns, bits=bits, block_size=block)
