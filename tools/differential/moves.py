"""Steps that move elements: views, pads, gathers and scatters."""

import itertools
import math

import numpy as np

from .case import ANY, FLOATS, WIDE_INTEGERS, Case
from .steps import step

COMMON = (*FLOATS, *WIDE_INTEGERS)


def cuts(case: Case, total: int, count: int) -> list[int]:
    """`count` sizes that add up to `total`."""
    ends = [0, *sorted(case.randint(0, total) for _ in range(count - 1)), total]
    return [b - a for a, b in itertools.pairwise(ends)]


@step(weight=2)
def transpose(case: Case) -> list[str]:
    x = case.operand(ANY, (1, 5), extreme=True)
    return case.add("Transpose", x, perm=case.maybe(case.sample(range(x.value.ndim), x.value.ndim)))


@step(weight=2)
def reshape(case: Case) -> list[str]:
    x = case.operand(ANY, empty=False, extreme=True)
    rest, shape = x.value.size, []
    for _ in range(case.randint(0, 3)):
        shape.append(case.choice([n for n in range(1, rest + 1) if rest % n == 0]))
        rest //= shape[-1]
    shape = [0 if x.value.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate([*shape, rest])]
    if case.chance(0.6):
        shape[case.randrange(len(shape))] = -1
    return case.add("Reshape", x, case.parameter(shape))


@step(since=10, weight=2)
def computed_shape(case: Case) -> list[str]:
    """A shape put together from another, as exporters write it."""
    x = case.operand(COMMON, (2, 4), empty=False, extreme=True)
    (shape,) = case.add("Shape", x)
    (size,) = case.add("Gather", shape, case.constant([case.axis(x.value.ndim)]))
    if case.chance(0.4):
        (target,) = case.add("Concat", case.constant([-1]), size, axis=0)
        return case.add("Reshape", x, target)
    if case.chance(0.5):
        (size,) = case.add("Sub", size, case.constant([case.randrange(9)]))
        (size,) = case.add(case.choice(("Div", "Mod", "Mul")), size, case.constant([case.choice((2, 3, -2))]))
    else:
        (size,) = case.add("Cast", size, to=1)
        (size,) = case.add(
            case.choice(("Mul", "Div", "Sub")),
            size,
            case.constant(case.choice((0.5, 0.3, 3, 1.5)), "float32"),
        )
        (size,) = case.add(case.choice(("Floor", "Ceil", "Neg")), size)
        (size,) = case.add("Cast", size, to=7)
    return case.add("Slice", x, case.constant([0]), size, case.constant([case.axis(x.value.ndim)]))


@step(weight=2)
def change_rank(case: Case) -> list[str]:
    x = case.operand(COMMON, extreme=True)
    rank, ones = x.value.ndim, [axis for axis, n in enumerate(x.value.shape) if n == 1]
    if rank and case.chance(0.3):
        return case.add("Flatten", x, axis=case.choice((rank, case.axis(rank))))
    if ones and case.chance(0.7):
        name, axes = (
            "Squeeze",
            [case.signed(axis, rank) for axis in case.sample(ones, case.randint(1, len(ones)))],
        )
    else:
        count = case.randint(1, 2)
        name, axes = (
            "Unsqueeze",
            [case.signed(axis, rank + count) for axis in case.sample(range(rank + count), count)],
        )
    # The reference adds axes one by one, in the order given, before opset 13.
    case.distrust("reference", name == "Unsqueeze" and case.opset < 13 and len(axes) > 1)
    return case.add(name, x, case.constant(axes)) if case.opset >= 13 else case.add(name, x, axes=axes)


@step(since=8)
def expand(case: Case) -> list[str]:
    x = case.input(case.values(case.shape((0, 3)), case.choice(COMMON)))
    if case.chance(0.5):
        return case.add("Tile", x, case.parameter([case.choice((0, 1, 1, 2, 2, 3)) for _ in x.value.shape]))
    shape = [case.randint(0, 3) if n == 1 else case.choice((1, n)) for n in x.value.shape]
    return case.add("Expand", x, case.parameter([2, *shape][case.randint(0, len(shape)) :]))


@step(weight=5)
def slices(case: Case) -> list[str]:
    x = case.operand(ANY, (1, 4), extreme=True)
    axes = case.axes(x.value.ndim)

    def position(axis: int) -> int:
        reach = x.value.shape[axis] + 2
        return (
            case.choice((2**63 - 1, -(2**63), 2**31 - 1)) if case.chance(0.2) else case.randint(-reach, reach)
        )

    steps = [case.choice((1, 1, 2, 3, -1, -1, -2, 100)) if case.opset >= 10 else 1 for _ in axes]
    starts, ends = [position(axis) for axis in axes], [position(axis) for axis in axes]
    for n, stride in enumerate(steps):
        if case.chance(0.6):
            starts[n], ends[n] = (
                (case.randint(0, 1), 2**63 - 1) if stride > 0 else (case.randint(-2, -1), -(2**63))
            )
        # Going backwards, ONNX Runtime takes a huge end for the start of the axis, and the reference
        # does not hold a start before the axis to its first element.
        case.distrust("onnxruntime", stride < 0 and ends[n] >= 2**31 - 1)
        case.distrust("reference", stride < 0 and starts[n] < -x.value.shape[axes[n]])
    if case.opset < 10:
        return case.add("Slice", x, starts=starts, ends=ends, axes=axes)
    return case.add(
        "Slice", x, case.parameter(starts), case.parameter(ends), case.constant(axes), case.parameter(steps)
    )


@step(weight=2)
def concat(case: Case) -> list[str]:
    x = case.operand(ANY, (1, 4), extreme=True)
    axis, shape, parts = case.axis(x.value.ndim), list(x.value.shape), [x.name]
    for _ in range(case.randint(0, 3)):
        shape[axis] = case.randint(0, 4)
        parts.insert(case.randint(0, len(parts)), case.like(x, shape))
    return case.add("Concat", *parts, axis=axis)


@step()
def split(case: Case) -> list[str]:
    x = case.operand(COMMON, (1, 4), empty=False, extreme=True)
    axis, count = case.axis(x.value.ndim), case.randint(1, 3)
    total = x.value.shape[axis]
    if case.opset >= 18 and total > (count - 1) * math.ceil(total / count) and case.chance(0.5):
        return case.add("Split", x, outputs=count, axis=axis, num_outputs=count)
    if case.opset >= 13:
        return case.add("Split", x, case.parameter(cuts(case, total, count)), outputs=count, axis=axis)
    return case.add(
        "Split", x, outputs=count, axis=axis, split=cuts(case, total, count) if total % count else None
    )


@step(weight=4)
def pad(case: Case) -> list[str]:
    x = case.operand(COMMON if case.opset >= 11 else ("float32",), (1, 4), empty=False)
    mode = case.choice(("constant", "constant", "reflect", "edge", "wrap")[: 5 if case.opset >= 19 else 4])
    axes = case.axes(x.value.ndim) if case.opset >= 18 and case.chance(0.5) else None
    before, after = [], []
    for size in (x.value.shape[axis] for axis in axes or range(x.value.ndim)):
        crops = [case.randint(0, (size - 1) // 2) if case.chance(0.2) else 0 for _ in range(2)]
        most = min(3, size - sum(crops) - 1) if mode == "reflect" else 3
        before.append(-crops[0] or case.randint(0, most))
        after.append(-crops[1] or case.randint(0, most))
    if case.opset < 11:
        return case.add("Pad", x, mode=mode, pads=before + after, value=case.maybe(1.5))
    fill = case.parameter(7, x.value.dtype.name) if case.chance(0.6) else ""
    return case.add(
        "Pad", x, case.parameter(before + after), fill, *([case.constant(axes)] if axes else []), mode=mode
    )


@step(weight=2)
def gather(case: Case) -> list[str]:
    x = case.operand(ANY, (1, 3), empty=False, extreme=True)
    axis, elements = case.axis(x.value.ndim), case.opset >= 11 and case.chance(0.4)
    shape = [case.randint(1, n) for n in x.value.shape] if elements else case.shape((0, 2))
    size = x.value.shape[axis]
    indices = np.reshape([case.signed(case.randrange(size), size) for _ in range(math.prod(shape))], shape)
    return case.add(
        "GatherElements" if elements else "Gather",
        x,
        case.parameter(indices, case.choice(WIDE_INTEGERS)),
        axis=axis,
    )


@step(since=12)
def gather_tuples(case: Case) -> list[str]:
    x = case.operand(COMMON, (1, 4), empty=False, extreme=True)
    batch = case.randrange(x.value.ndim)
    sizes, outer = (
        x.value.shape[batch : case.randint(batch + 1, x.value.ndim)],
        [*x.value.shape[:batch], *case.shape((0, 1))],
    )
    tuples = [[case.randrange(-n, n) for n in sizes] for _ in range(math.prod(outer))]
    return case.add("GatherND", x, case.parameter(np.reshape(tuples, [*outer, len(sizes)])), batch_dims=batch)


@step(since=11, exact=False, weight=2)
def scatter(case: Case) -> list[str]:
    x = case.operand(("float32", *WIDE_INTEGERS), (1, 3), empty=False)
    shape, reduction = (
        x.value.shape,
        case.maybe(case.choice(("add", "mul", "max", "min")[: 4 if case.opset >= 18 else 2]), 16),
    )
    # Without a reduction, no two updates may go to one place.
    pick = case.choices if reduction else case.sample
    if case.chance(0.5):
        sizes = shape[: case.randint(1, len(shape))]
        places = pick(list(np.ndindex(*sizes)), k=case.randint(1, min(5, math.prod(sizes))))
        tuples = [[case.signed(n, size) for n, size in zip(place, sizes, strict=True)] for place in places]
        updates = case.like(x, [len(tuples), *shape[len(sizes) :]])
        return case.add("ScatterND", x, case.parameter(tuples), updates, reduction=reduction)
    axis, space = case.axis(len(shape)), [case.randint(1, n) for n in shape]
    count, size = space.pop(axis), shape[axis]
    rows = [[case.signed(n, size) for n in pick(range(size), k=count)] for _ in range(math.prod(space))]
    indices = np.moveaxis(np.reshape(rows, [*space, count]), -1, axis)
    return case.add(
        "ScatterElements",
        x,
        case.parameter(indices),
        case.like(x, indices.shape),
        axis=axis,
        reduction=reduction,
    )


@step(since=11, weight=2)
def select(case: Case) -> list[str]:
    """Operators whose result has a size that only its data tells."""
    x = case.operand(("float32", *WIDE_INTEGERS), (1, 3), empty=False, exact=True)
    axis = case.axis(x.value.ndim)
    if case.chance(0.3):
        return case.add("NonZero", x)
    if case.chance(0.4):
        flags = case.input(case.values([case.randint(1, x.value.shape[axis])], "bool"))
        return case.add("Compress", x, flags, axis=case.maybe(axis))
    count = case.parameter([case.randint(1, x.value.shape[axis])])
    return case.add("TopK", x, count, outputs=2, axis=axis, largest=case.randrange(2))


@step(since=14)
def patterns(case: Case) -> list[str]:
    if case.chance(0.4):
        dtype = case.choice(("float32", *WIDE_INTEGERS))
        ends, stride = (
            case.values([2], dtype),
            case.choice((1, 2, 3, -1, -2)) / (4 if dtype == "float32" else 1),
        )
        return case.add("Range", *(case.parameter(value, dtype) for value in (*ends, stride)))
    if case.chance(0.5):
        x = case.operand(COMMON, (2, 4), extreme=True)
        return case.add("Trilu", x, case.parameter(case.randint(-4, 4)), upper=case.randrange(2))
    x = case.operand(("int64",), (1, 3))
    depth, values = case.parameter(case.randint(1, 9)), case.parameter([2, 5], "float32")
    return case.add("OneHot", x, depth, values, axis=case.maybe(case.axis(x.value.ndim + 1)))
