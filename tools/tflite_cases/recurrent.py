"""The recurrent layers, and the options of an LSTM, that only LiteRT has."""

from .layers import weights
from .net import Net, Tensor

Inputs = list[Tensor | None]
BATCH, DEPTH, CELLS = 2, 5, 16


def direction(net: Net, options: str) -> tuple[Inputs, Inputs, Inputs]:
    """The weights, the states and the norms of an LSTM that has the options which these words name."""
    is_float, width = net.dtype == "float32", 4 if "projection" in options else CELLS
    short = "float32" if is_float else "int16"

    def gates(*shape: int, dtype: str = "") -> Inputs:
        every: Inputs = [weights(net, shape, 4, dtype=dtype) for _ in range(4)]
        return [None, *every[1:]] if "coupled" in options else every

    def bias(count: int) -> Tensor:
        return net.fill(net.tensor([count])) if is_float else net.ints(net.rng.integers(-3000, 3000, count))

    peepholes = gates(CELLS, dtype=short)[:3] if "peepholes" in options else [None] * 3
    biases = [gate and bias(CELLS) for gate in gates(1)]
    projection: Inputs = (
        [weights(net, [width, CELLS], 2), bias(width)] if "projection" in options else [None] * 2
    )
    recurrent = gates(CELLS) if "diagonal" in options else gates(CELLS, width)
    states: Inputs = [
        net.variable(net.tensor([BATCH, width], span=2.5)),
        net.variable(net.tensor([BATCH, CELLS], short, scale=2.0 ** net.pick(-11, -13))),
    ]
    norms: Inputs = gates(CELLS, dtype=short) if "norms" in options else [None] * 4
    return [*gates(CELLS, DEPTH), *recurrent, *peepholes, *biases, *projection], states, norms


def one_way(net: Net, kind: str, table: str, x: Tensor, options: str, **fields: float) -> None:
    layers, states, norms = direction(net, options)
    hidden = states[0]
    assert hidden
    y = net.like(hidden, [*x.shape[:-1], hidden.shape[1]])
    net.check(kind, [x, *layers, *states, *norms], y, table, cellClip=1.5, projClip=0.6, **fields)
    if net.dtype == "int8":
        last = net.tensor([0], span=2, zero=0) if "projection" in options else net.like(hidden, [0])
        inner = [*(net.tensor([0], "int16", span=30) for _ in range(4)), last]
        net.graph.operators[-1].intermediates = [tensor.index for tensor in inner]


def cells(net: Net) -> None:
    sequence = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    x, step = net.input(BATCH, 3, DEPTH), net.input(BATCH, DEPTH)
    one_way(net, *sequence, x, "peepholes norms", fusedActivationFunction=4)
    one_way(net, "LSTM", "LSTM", step, "coupled projection", fusedActivationFunction=4)
    if net.dtype != "float32":
        return
    one_way(net, *sequence, x, "diagonal", fusedActivationFunction=3, diagonalRecurrentTensors=True)

    (forward, first, _), (backward, second, _) = (
        direction(net, "peepholes projection"),
        direction(net, "coupled projection"),
    )
    more: Inputs = [weights(net, [CELLS, DEPTH], 4) for _ in range(8)]
    more[4] = None
    # Where outputs are merged and the batch comes first, LiteRT reads past the end of its state.
    steps = [net.input(3, BATCH, DEPTH) for _ in range(2)]
    inputs = [steps[0], *forward, *backward, *first, *second, steps[1], *more]
    fields = {"fusedActivationFunction": 4, "mergeOutputs": True}
    net.check(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        net.tensor([3, BATCH, 8]),
        "BidirectionalSequenceLSTM",
        **fields,
    )

    matrix, offsets = weights(net, [12, DEPTH + 3], 4), net.fill(net.tensor([12]))
    outputs = [net.tensor([BATCH, width]) for width in [3, 3, DEPTH + 3, 12]]
    inputs = [step, net.input(BATCH, 3), matrix, offsets, net.input(BATCH, 3)]
    net.apply("LSTM", inputs, outputs, "LSTM", fusedActivationFunction=4, kernelType=1)
    net.expose(*outputs[:2])

    def rnn() -> list[Tensor]:
        state = net.variable(net.tensor([BATCH, 3]))
        return [weights(net, [3, DEPTH], 9), weights(net, [3, 3], 9), net.fill(net.tensor([3])), state]

    net.check("RNN", [step, *rnn()], net.tensor([BATCH, 3]), "RNN", fusedActivationFunction=1)
    net.check(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [x, *rnn()],
        net.tensor([BATCH, 3, 3]),
        "SequenceRNN",
        fusedActivationFunction=4,
    )
    x, outputs = net.input(4, BATCH, DEPTH), [net.tensor([4, BATCH, 3]) for _ in range(2)]
    inputs = [x, *rnn(), *rnn(), net.input(*x.shape), None, None]
    net.apply(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        outputs,
        "BidirectionalSequenceRNN",
        timeMajor=True,
        fusedActivationFunction=4,
    )
    net.expose(*outputs)
