"""Steps of linear algebra and signal processing, and `Unique`."""

import numpy as np

from .case import Case
from .layers import floats, given
from .steps import step


@step(since=12, exact=False, weight=2)
def einsum(case: Case) -> list[str]:
    sizes = {letter: case.randint(1, 4) for letter in "abcdZ"}
    terms = ["".join(case.choices(list(sizes), k=case.randint(0, 3))) for _ in range(case.randint(1, 3))]
    batch = [case.randint(1, 3) for _ in range(case.choice((0, 0, 1, 2)))]
    dots, letters = "..." if batch else "", sorted(set("".join(terms)))
    operands = [
        given(case, *(case.choice((1, size)) for size in batch), *(sizes[letter] for letter in term))
        for term in terms
    ]
    output = "".join(case.sample(letters, case.randint(0, len(letters))))
    arrow = f" -> {output}{dots}" if case.chance(0.7) or terms == [""] else ""
    return case.add("Einsum", *operands, equation=",".join(dots + term for term in terms) + arrow)


@step(since=11, exact=False)
def determinant(case: Case) -> list[str]:
    size = case.randint(1, 5)
    return case.add("Det", given(case, *case.shape((0, 2), empty=False), size, size))


@step(since=11)
def unique(case: Case) -> list[str]:
    x = case.input(case.values(case.shape((1, 3), empty=False), "int64") % case.choice((2, 9)))
    axis = case.maybe(case.axis(x.value.ndim))
    return case.add("Unique", x, outputs=4, axis=axis, sorted=case.maybe(case.randint(0, 1)))


@step(since=17, exact=False, weight=2)
def fourier_transform(case: Case) -> list[str]:
    inverse, onesided, axis = (case.randint(0, 1) for _ in range(3))
    shape = [case.randint(1, 3), case.randint(2, 9), case.randint(2, 9)]
    parts = 1 + inverse if onesided else case.randint(1, 2)
    length = case.choice((None, None, 1, 4, 7, 16, 523, 600, 1024))
    # ONNX Runtime rounds too much at long lengths that are not powers of 2, and gives other values
    # than the reference for a one-sided inverse with a length.
    case.distrust("onnxruntime", length in (523, 600) or (length and inverse and onesided))
    inputs = [given(case, *shape, parts), case.parameter(length) if length else ""]
    inputs += [case.constant(axis + 1)] if case.opset >= 20 else []
    return case.add(
        "DFT", *inputs, inverse=inverse, onesided=onesided, axis=axis + 1 if case.opset < 20 else None
    )


@step(since=17, exact=False)
def short_time_transform(case: Case) -> list[str]:
    width, windowed = case.choice((4, 7, 16)), case.chance(0.6)
    return case.add(
        "STFT",
        given(case, case.randint(1, 2), case.randint(16, 40), 1),
        case.parameter(case.randint(1, 5)),
        floats(case, width) if windowed else "",
        case.parameter(width) if not windowed or case.chance(0.5) else "",
        onesided=case.maybe(case.randint(0, 1)),
    )


@step(since=17, exact=False)
def window(case: Case) -> list[str]:
    if case.chance(0.3):
        sizes = (case.parameter(n) for n in (case.randint(1, 12), case.choice((16, 64, 400)), 16000))
        return case.add("MelWeightMatrix", *sizes, *(case.parameter(f, "float32") for f in (20, 7600)))
    operator = case.choice(("HannWindow", "HammingWindow", "BlackmanWindow"))
    return case.add(operator, case.parameter(case.randint(2, 40)), periodic=case.maybe(case.randint(0, 1)))


@step(since=9, exact=False)
def n_grams(case: Case) -> list[str]:
    tokens = case.values(case.shape((1, 2), empty=False), "int64") % 3
    longest = case.randint(1, 3)
    # The reference takes the weights in the order of the output, and the specification in that of the pool.
    case.distrust("reference")
    return case.add(
        "TfIdfVectorizer",
        case.input(tokens),
        mode=case.choice(("TF", "IDF", "TFIDF")),
        min_gram_length=case.randint(1, longest),
        max_gram_length=longest,
        max_skip_count=case.randint(0, 3),
        pool_int64s=[0, 2, 0, 1, 2, 2, 1, 0, 2],
        ngram_counts=[0, 2, 6],
        ngram_indexes=case.sample(range(5), 5),
        weights=case.maybe(list(np.arange(1.0, 6.0))),
    )
