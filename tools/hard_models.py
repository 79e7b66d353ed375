"""Seeded models that are hard for a compiler of dense layers.

Their time goes into products of computed matrices, branches, selection, or a third spatial axis.
"""

from collections.abc import Callable

import numpy as np

from seeded_models import Network, saved

LENGTH, HEADS, HEAD = 128, 8, 64
WIDTH = HEADS * HEAD
ROWS, FEATURES, TREES = 2000, 30, 100

# What positions add to the scores, given the queries and the keys as `[batch, head, position, depth]`.
Bias = Callable[[Network, str, str], str]


def reshape(net: Network, x: str, *shape: int) -> str:
    return net.op("Reshape", x, net.constant(np.array(shape)))


def cut(net: Network, x: str, start: int, end: int, axis: int) -> str:
    return net.op("Slice", x, *(net.constant(np.array([n])) for n in (start, end, axis)))


def heads(net: Network, x: str, length: int = LENGTH) -> str:
    projected = reshape(net, net.dense(x, WIDTH, WIDTH), -1, length, HEADS, HEAD)
    return net.op("Transpose", projected, perm=[0, 2, 1, 3])


def products(net: Network, x: str, y: str, rank: int = 4) -> str:
    """Of each row of `x` with each row of `y`."""
    return net.op("MatMul", x, net.op("Transpose", y, perm=[*range(rank - 2), rank - 1, rank - 2]))


def distances(most: int) -> np.ndarray:
    """From each query to each key, held to `-most..most` and counted from 0."""
    return np.clip(np.arange(LENGTH)[:, None] - np.arange(LENGTH), -most, most - 1) + most


def attention(bias: Bias) -> Callable[[Network], str]:
    def layers(net: Network) -> str:
        x = "x"
        for _ in range(2):
            queries, keys, values = (heads(net, x) for _ in range(3))
            scores = net.op("Add", products(net, queries, keys), bias(net, queries, keys))
            weights = net.op("Softmax", net.op("Mul", scores, net.constant(np.array(0.07, np.float32))))
            mixed = net.op("Transpose", net.op("MatMul", weights, values), perm=[0, 2, 1, 3])
            x = net.op("Add", x, net.dense(reshape(net, mixed, -1, LENGTH, WIDTH), WIDTH, WIDTH))
        return x

    return layers


def disentangled(net: Network, queries: str, keys: str) -> str:
    """DeBERTa's: queries and keys each meet the positions, which are repeated over the batch."""
    batch = net.op("Shape", "x", end=1)
    repeats = net.op("Concat", batch, net.constant(np.array([1, 1])), axis=0)
    table, terms = net.weights(1, 2 * LENGTH, WIDTH, fan_in=1), []
    for content in (queries, keys):
        positions = reshape(net, heads(net, table, 2 * LENGTH), HEADS, 2 * LENGTH, HEAD)
        repeated = net.op("Tile", positions, repeats)
        scores = products(net, reshape(net, content, -1, LENGTH, HEAD), repeated, rank=3)
        places = net.op(
            "Expand", net.constant(distances(LENGTH)), net.op("Shape", cut(net, scores, 0, LENGTH, 2))
        )
        picked = net.op("GatherElements", scores, places, axis=2)
        terms.append(reshape(net, picked, -1, HEADS, LENGTH, LENGTH))
    return net.op("Add", terms[0], net.op("Transpose", terms[1], perm=[0, 1, 3, 2]))


def shifted(net: Network, queries: str, _: str) -> str:
    """Transformer-XL's and Conformer's, with positions that are computed in each run."""
    span = 2 * LENGTH - 1
    level = net.op("ReduceMean", "x")
    table = net.op("Add", net.weights(1, span, WIDTH, fan_in=1), level)
    moved = net.op("Add", queries, net.weights(HEADS, 1, HEAD, fan_in=100))
    scores = products(net, moved, heads(net, table, span))
    padded = net.op("Pad", scores, net.constant(np.array([0, 0, 0, 1, 0, 0, 0, 0])))

    rows = cut(net, reshape(net, padded, -1, HEADS, span + 1, LENGTH), 1, span + 1, 2)
    return cut(net, reshape(net, rows, -1, HEADS, LENGTH, span), 0, LENGTH, 3)


def shaw(net: Network, queries: str, _: str) -> str:
    """Shaw's: each query meets a matrix of its own, which is looked up by distance."""
    positions = net.op("Gather", net.weights(128, HEAD, fan_in=1), net.constant(distances(64)))
    return net.op("Einsum", queries, positions, equation="bhld,lrd->bhlr")


def ensemble(targets: int, depth: int, fewest: int) -> Callable[[Network], str]:
    """Each tree splits a sample at random, down to `depth` or to the `fewest` rows that it splits."""

    def trees(net: Network) -> str:
        nodes: list[tuple[int, int, str, int, float, int, int]] = []
        votes: list[tuple[int, int, int, float]] = []

        def grow(tree: int, first: int, rows: np.ndarray, levels: int) -> int:
            place, number = len(nodes), len(nodes) - first
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0))
            if levels == 0 or len(rows) < fewest:
                shares = net.random.random(targets) / TREES
                votes.extend((tree, number, target, share) for target, share in enumerate(shares))
                return number
            feature = int(net.random.integers(FEATURES))
            split = float(net.random.choice(rows[:, feature], 2, replace=False).mean())
            passes = rows[:, feature] <= split
            left, right = (grow(tree, first, part, levels - 1) for part in (rows[passes], rows[~passes]))
            nodes[place] = (tree, number, "BRANCH_LEQ", feature, split, left, right)
            return number

        for tree in range(TREES):
            grow(tree, len(nodes), net.random.normal(size=(ROWS, FEATURES)), depth)
        names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
        columns = dict(zip((f"nodes_{name}" for name in names), zip(*nodes, strict=True), strict=True))
        names = ["treeids", "nodeids", "ids", "weights"]
        columns |= dict(zip((f"target_{name}" for name in names), zip(*votes, strict=True), strict=True))
        return net.op("TreeEnsembleRegressor", "x", domain="ai.onnx.ml", n_targets=targets, **columns)

    return trees


def best(net: Network, scores: str, count: int, largest: int) -> str:
    """The positions of the `count` best scores in each row."""
    net.op("TopK", scores, net.constant(np.array([count])), largest=largest)
    net.nodes[-1].output.append("positions")
    return "positions"


def neighbours(net: Network) -> str:
    """The mean label of the 10 nearest of 5,000 points."""
    points = net.random.normal(size=(FEATURES, 5000)).astype(np.float32)
    gaps = net.op("Gemm", "x", net.constant(points), net.constant((points**2).sum(0)), alpha=-2.0)
    labels = net.op("Gather", net.weights(5000, fan_in=1), best(net, gaps, 10, largest=0))
    return net.op("ReduceMean", labels, axes=[1])


def vocabulary(net: Network) -> str:
    """The probabilities of the 50 likeliest tokens."""
    return net.op("Softmax", net.op("GatherElements", "x", best(net, "x", 50, largest=1), axis=1))


def volumes(net: Network) -> str:
    """Residual blocks of 3×3×3 convolutions, as for video and medical scans."""
    x, width = "x", 3
    for next_width, stride in ((32, 1), (64, 2), (128, 2)):
        x = net.relu(net.conv(x, width, next_width, [3, 3, 3], stride))
        width = next_width
        inner = net.relu(net.conv(x, width, width, [3, 3, 3]))
        x = net.relu(net.op("Add", x, net.conv(inner, width, width, [3, 3, 3])))
    return net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), width, 10)


ENSEMBLES = {
    "random-forest": saved(ensemble(3, 64, 8), ROWS, FEATURES),
    "boosted-trees": saved(ensemble(1, 3, 2), ROWS, FEATURES),
}
MODELS = {
    "deberta-attention": saved(attention(disentangled), 4, LENGTH, WIDTH),
    "conformer-attention": saved(attention(shifted), 4, LENGTH, WIDTH),
    "shaw-attention": saved(attention(shaw), 4, LENGTH, WIDTH),
    **ENSEMBLES,
    "neighbours": saved(neighbours, 500, FEATURES),
    "vocabulary": saved(vocabulary, 1, 151936),
    "conv-3d": saved(volumes, 1, 3, 16, 48, 48),
}
