"""Steps that are whole layers of a network: recurrent ones, and ONNX's attention."""

from typing import Any

import numpy as np

from .case import Case
from .steps import step


def floats(case: Case, *shape: int, scale: float = 0.25) -> str:
    """Weights: a constant, or an input of a fixed shape."""
    value = case.values(shape, "float32") * np.float32(scale)
    return case.input(value, fixed=True).name if case.chance(0.5) else case.constant(value, "float32")


def given(case: Case, *shape: int) -> str:
    """An input."""
    return case.input(case.values(shape, "float32") / 2).name


def optional(case: Case, *shape: int) -> str:
    return floats(case, *shape) if case.chance(0.5) else ""


def activations(case: Case, count: int) -> dict[str, Any]:
    names = [case.choice(("Sigmoid", "Tanh", "Softsign", "HardSigmoid", "ScaledTanh")) for _ in range(count)]
    parameters = [case.choice((0.25, 0.5)) for name in names if name in ("HardSigmoid", "ScaledTanh")]
    return {
        "activations": names,
        "activation_alpha": parameters or None,
        "activation_beta": parameters[::-1] or None,
    }


@step(exact=False, weight=3)
def recurrent(case: Case) -> list[str]:
    operator, gates, functions = case.choice((("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)))
    steps, batch, width, hidden = (case.choice((1, 2, 3, 5, 17)) for _ in range(4))
    direction = case.choice(("forward", "reverse", "bidirectional"))
    count, batch_first = 1 + (direction == "bidirectional"), case.opset >= 14 and case.chance(0.2)
    attributes: dict[str, Any] = {"direction": direction, "hidden_size": hidden}
    # Only the reference has the other layout, and only ONNX Runtime has the options below.
    rare = not batch_first and case.chance(0.6)
    case.distrust("reference", rare)
    if rare:
        attributes["clip"] = case.maybe(0.75)
        attributes |= activations(case, functions * count) if operator != "RNN" else {}
        attributes |= {"input_forget": case.maybe(case.randint(0, 1))} if operator == "LSTM" else {}
    if operator == "GRU":
        attributes["linear_before_reset"] = case.randint(0, 1)
    lengths = [case.randint(1, steps) for _ in range(batch)]
    state = (batch, count, hidden) if batch_first else (count, batch, hidden)
    inputs = [
        given(case, *((batch, steps) if batch_first else (steps, batch)), width),
        floats(case, count, gates * hidden, width, scale=0.125),
        floats(case, count, gates * hidden, hidden, scale=0.0625),
        optional(case, count, 2 * gates * hidden),
        case.parameter(lengths, "int32") if rare and case.chance(0.6) else "",
        optional(case, *state),
    ]
    if operator == "LSTM":
        inputs += [optional(case, *state), optional(case, count, 3 * hidden)]
    outputs = 3 if operator == "LSTM" else 2
    return case.add(operator, *inputs, outputs=outputs, layout=1 if batch_first else None, **attributes)


@step(since=23, exact=False, weight=3)
def attention(case: Case) -> list[str]:
    batch, shared, queries, keys, past = (case.choice((1, 2, 3, 5)) for _ in range(5))
    heads, depth, width = shared * case.randint(1, 2), case.choice((4, 16)), case.choice((3, 16))
    merged, cached = case.chance(0.5), case.chance(0.5)

    def operand(count: int, tokens: int, size: int) -> str:
        return given(case, *((batch, tokens, count * size) if merged else (batch, count, tokens, size)))

    pairs = [batch, case.choice((1, heads)), queries, keys + past * cached][case.choice((0, 2)) :]
    mask = case.input(case.values(pairs, case.choice(("bool", "float32")))).name if case.chance(0.6) else ""
    return case.add(
        "Attention",
        operand(heads, queries, depth),
        operand(shared, keys, depth),
        operand(shared, keys, width),
        mask,
        *(given(case, batch, shared, past, size) for size in (depth, width) if cached),
        outputs=3 if cached else 1,
        q_num_heads=heads if merged else None,
        kv_num_heads=shared if merged else None,
        is_causal=case.maybe(case.randint(0, 1)),
        scale=case.maybe(0.25),
        softcap=case.maybe(2.0),
    )


@step(since=23, exact=False)
def rotary_embedding(case: Case) -> list[str]:
    batch, heads, tokens = (case.randint(1, 3) for _ in range(3))
    depth, width, merged = 8, case.choice((4, 8)), case.chance(0.5)
    positions = np.abs(case.values((batch, tokens), "int64"))
    return case.add(
        "RotaryEmbedding",
        given(case, *((batch, tokens, heads * depth) if merged else (batch, heads, tokens, depth))),
        floats(case, 13, width // 2),
        floats(case, 13, width // 2),
        case.input(positions),
        num_heads=heads,
        rotary_embedding_dim=width if width < depth else None,
        interleaved=case.randint(0, 1),
    )


@step(since=12, exact=False)
def loss(case: Case) -> list[str]:
    batch, classes, *space = case.shape((2, 4), empty=False)
    targets = np.abs(case.values([batch, *space], "int64")) % classes
    return case.add(
        case.choice(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")),
        given(case, batch, classes, *space),
        case.input(targets),
        *([case.constant(np.arange(1, classes + 1), "float32")] if case.chance(0.5) else []),
        reduction=case.maybe(case.choice(("none", "sum", "mean"))),
        ignore_index=case.maybe(case.randint(-1, classes)),
    )
