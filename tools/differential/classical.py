"""Steps with the operators of `ai.onnx.ml`, which scikit-learn, LightGBM and XGBoost export to."""

from collections import defaultdict
from typing import Any

import numpy as np

from .case import Case, Tensor
from .steps import step

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def add(case: Case, operator: str, *inputs: Tensor, **attributes: Any) -> list[str]:
    return case.add(operator, *inputs, domain="ai.onnx.ml", **attributes)


def rows(case: Case, *dtypes: str, extreme: bool = False) -> Tensor:
    return case.operand(("float32", *dtypes), (2, 2), empty=False, exact=True, extreme=extreme)


def numbers(case: Case, count: int, scale: float = 1) -> list[float]:
    """Multiples of a quarter of `scale`, whose sums are exact in any order."""
    return [float(value) * scale for value in case.values([count], "float32")]


def labels(case: Case, count: int) -> list[int]:
    return case.sample(range(-3, 20), count)


def forest(case: Case, features: int, votes: str, targets: list[int], least: float) -> dict[str, Any]:
    """Trees of uneven depth, whose leaves each vote for some of `targets`, with at least `least`."""
    columns: dict[str, list[Any]] = defaultdict(list)

    def note(prefix: str, **values: Any) -> None:
        for name, value in values.items():
            columns[f"{prefix}_{name}"].append(value)

    for tree in range(case.randint(1, 5)):
        count, node = 1, 0
        while node < count:
            is_leaf = node > 12 or case.chance(0.35)
            children = [0, 0] if is_leaf else case.sample([count, count + 1], 2)
            mode = "LEAF" if is_leaf else f"BRANCH_{case.choice(MODES)}"
            note("nodes", treeids=tree, nodeids=node, modes=mode, featureids=case.randrange(features))
            note("nodes", truenodeids=children[0], falsenodeids=children[1], values=numbers(case, 1)[0])
            note("nodes", missing_value_tracks_true=case.randint(0, 1))
            for target in case.sample(targets, case.randint(1, len(targets))) if is_leaf else []:
                weight = max(numbers(case, 1, 0.125)[0], least)
                note(votes, treeids=tree, nodeids=node, ids=target, weights=weight)
            count, node = count + 2 * (not is_leaf), node + 1
    return columns


@step(exact=False)
def tree_regressor(case: Case) -> list[str]:
    x, targets = rows(case, extreme=True), case.randint(1, 3)
    attributes = forest(case, x.value.shape[1], "target", list(range(targets)), -9)
    # ONNX Runtime drops the base value of a target that gets no vote.
    has_base = targets == 1 and case.chance(0.7)
    return add(
        case,
        "TreeEnsembleRegressor",
        x,
        n_targets=targets,
        aggregate_function=case.maybe(case.choice(("SUM", "AVERAGE", "MIN", "MAX"))),
        base_values=numbers(case, 1) if has_base else None,
        post_transform=case.choice(TRANSFORMS) if targets > 1 else None,
        **attributes,
    )


@step(exact=False)
def tree_classifier(case: Case) -> list[str]:
    x, classes = rows(case, "float64", "int64", extreme=True), case.randint(2, 4)
    # Two classes have one score between them: a probability, or a margin.
    targets = list(range(classes)) if classes > 2 else [0]
    transform = case.choice(TRANSFORMS if classes > 2 else ("NONE", "LOGISTIC"))
    attributes = forest(case, x.value.shape[1], "class", targets, 1 / 32 if transform == "NONE" else -9)
    # ONNX Runtime takes a margin whose weights are all positive for a probability.
    case.distrust(
        "onnxruntime", classes == 2 and transform != "NONE" and min(attributes["class_weights"]) >= 0
    )
    return add(
        case,
        "TreeEnsembleClassifier",
        x,
        outputs=2,
        classlabels_int64s=labels(case, classes),
        base_values=None if transform == "NONE" else numbers(case, len(targets)),
        post_transform=transform,
        **attributes,
    )[::-1]


@step(exact=False)
def linear_model(case: Case) -> list[str]:
    x, count = rows(case, "int64"), case.randint(2, 4)
    attributes: dict[str, Any] = {
        "coefficients": numbers(case, count * x.value.shape[1]),
        "intercepts": numbers(case, count),
        "post_transform": case.choice(TRANSFORMS),
    }
    if x.value.dtype == np.float32 and case.chance(0.5):
        return add(case, "LinearRegressor", x, targets=count, **attributes)
    return add(case, "LinearClassifier", x, outputs=2, classlabels_ints=labels(case, count), **attributes)[
        ::-1
    ]


@step(exact=False)
def support_vectors(case: Case) -> list[str]:
    x, counts = rows(case), [case.randint(1, 4) for _ in range(case.randint(2, 4))]
    total, classes = sum(counts), len(counts)
    attributes: dict[str, Any] = {
        "kernel_type": case.choice(("LINEAR", "POLY", "RBF", "SIGMOID")),
        "kernel_params": [1 / 32, 0.5, 3.0],
        "support_vectors": numbers(case, total * x.value.shape[1]),
    }
    if case.chance(0.3):
        attributes |= {"coefficients": numbers(case, total), "rho": [0.3], "one_class": case.randint(0, 1)}
        return add(case, "SVMRegressor", x, n_supports=total, **attributes)
    pairs = classes * (classes - 1) // 2
    attributes |= {"coefficients": numbers(case, (classes - 1) * total), "rho": numbers(case, pairs, 0.3)}
    if case.chance(0.5):
        attributes |= {"prob_a": numbers(case, pairs, 0.1), "prob_b": numbers(case, pairs, 0.1)}
    attributes |= {"classlabels_ints": labels(case, classes), "vectors_per_class": counts}
    return add(case, "SVMClassifier", x, outputs=2, **attributes)[::-1]


@step(exact=False)
def scaled_features(case: Case) -> list[str]:
    x = rows(case, "float64", "int64")
    if case.chance(0.5):
        return add(case, "Normalizer", x, norm=case.choice(("MAX", "L1", "L2")))
    count = case.choice((1, x.value.shape[1]))
    return add(case, "Scaler", x, offset=numbers(case, count), scale=numbers(case, count))


@step()
def encoded_features(case: Case) -> list[str]:
    operator = case.choice(("FeatureVectorizer", "Imputer", "LabelEncoder", "OneHotEncoder"))
    x = rows(case, "int64", extreme=operator in ("Imputer", "LabelEncoder"))
    width, is_float, keys = x.value.shape[1], x.value.dtype == np.float32, labels(case, 6)
    if operator == "FeatureVectorizer":
        return add(case, operator, x, x, inputdimensions=[width, case.randint(1, 9)])
    if operator == "OneHotEncoder":
        return add(case, operator, x, cats_int64s=keys)
    if operator == "Imputer" and is_float:
        missing = case.choice((0.0, np.nan))
        return add(case, operator, x, imputed_value_floats=numbers(case, width), replaced_value_float=missing)
    if operator == "Imputer":
        return add(case, operator, x, imputed_value_int64s=[7], replaced_value_int64=case.maybe(1))
    attributes: dict[str, Any] = case.choice(
        ({"values_int64s": labels(case, 6)}, {"values_floats": numbers(case, 6), "default_float": 0.5})
    )
    # Before version 4 it matches no NaN with a key, though the specification says to.
    case.distrust("onnxruntime", is_float and np.isnan(x.value).any())
    attributes |= {"keys_floats": [np.nan, *map(float, keys[1:])]} if is_float else {"keys_int64s": keys}
    return add(case, operator, x, **attributes)
