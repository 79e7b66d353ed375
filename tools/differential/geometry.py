"""Steps that sample images or choose among boxes."""

import math
from typing import Any

import numpy as np

from .case import Array, Case
from .layers import floats, given, optional
from .steps import step


def uniform(case: Case, low: float, high: float, *shape: int) -> Array:
    return np.random.default_rng(case.getrandbits(32)).uniform(low, high, shape).astype("float32")


@step(since=16, exact=False, weight=2)
def grid_sample(case: Case) -> list[str]:
    rank = case.choice((4, 4, 5)) if case.opset >= 20 else 4
    batch, *rest = shape = [
        case.randint(1, 3),
        case.randint(1, 3),
        *(case.randint(2, 5) for _ in range(rank - 2)),
    ]
    modes = ("linear", "cubic") if case.opset >= 20 else ("bilinear", "bicubic")
    results = case.add(
        "GridSample",
        given(case, *shape),
        case.input(uniform(case, -2.5, 2.5, batch, *rest[:-1], rank - 2)),
        mode=case.maybe(case.choice(("nearest", *modes[: 6 - rank]))),
        padding_mode=case.maybe(case.choice(("zeros", "border", "reflection"))),
        align_corners=case.maybe(case.randint(0, 1)),
    )
    # The reference gives other values for a cubic near a `border`.
    chosen = {attribute.s for attribute in case.nodes[-1].attribute}
    case.distrust("reference", {modes[1].encode(), b"border"} <= chosen)
    return results


@step(since=20, exact=False)
def affine_grid(case: Case) -> list[str]:
    batch, count = case.randint(1, 3), case.randint(2, 3)
    size = case.parameter([batch, 1, *(case.randint(2, 5) for _ in range(count))])
    return case.add(
        "AffineGrid", given(case, batch, count, count + 1), size, align_corners=case.randint(0, 1)
    )


@step(since=19, exact=False)
def deformable_convolution(case: Case) -> list[str]:
    batch, groups, offset_groups, stride, pad = (case.randint(1, 2) for _ in range(5))
    space, kernel = ([case.randint(low, low + 2) for _ in range(2)] for low in (4, 1))
    places = [(size + pad - taps) // stride + 1 for size, taps in zip(space, kernel, strict=True)]
    taps = offset_groups * math.prod(kernel)
    return case.add(
        "DeformConv",
        given(case, batch, 4, *space),
        floats(case, 6, 4 // groups, *kernel),
        case.input(uniform(case, -2, 2, batch, 2 * taps, *places)),
        optional(case, 6),
        optional(case, batch, taps, *places),
        group=groups,
        offset_group=offset_groups,
        strides=[stride] * 2,
        pads=[pad, 0, 0, pad],
    )


@step(since=18, exact=False)
def columns_to_image(case: Case) -> list[str]:
    rank = case.randint(2, 3)
    # ONNX Runtime misplaces columns in three dimensions.
    case.distrust("onnxruntime", rank == 3)
    block, strides, dilations, before, after = ([case.randint(1, 2) for _ in range(rank)] for _ in range(5))
    space = [case.randint(3, 5) for _ in range(rank)]
    spans = (np.array(block) - 1) * dilations + 1
    count = int(np.prod((np.array(space) + before + after - spans) // strides + 1))
    x = given(case, case.randint(1, 2), case.randint(1, 2) * math.prod(block), count)
    attributes: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": before + after}
    return case.add("Col2Im", x, case.parameter(space), case.parameter(block), **attributes)


@step(since=10, exact=False, weight=2)
def region_pool(case: Case) -> list[str]:
    count, bins, scale = case.randint(1, 4), [case.randint(1, 3) for _ in range(2)], case.maybe(0.5)
    x, corners = given(case, 2, case.randint(1, 3), 7, 9), uniform(case, -3, 8, count, 2)
    regions = np.hstack([corners, corners + uniform(case, 0.1, 9, count, 2)])
    images = np.array([case.randrange(2) for _ in range(count)])
    if case.opset < 22 and case.chance(0.3):
        rows = case.input(np.column_stack([images, regions]).astype("float32"))
        return case.add("MaxRoiPool", x, rows, pooled_shape=bins, spatial_scale=scale)
    # The reference gives every version the newest one's default.
    case.distrust("reference", case.opset < 16)
    return case.add(
        "RoiAlign",
        x,
        case.input(regions),
        case.input(images),
        mode=case.maybe(case.choice(("avg", "max"))),
        coordinate_transformation_mode=case.maybe(case.choice(("half_pixel", "output_half_pixel")), since=16),
        output_height=bins[0],
        output_width=bins[1],
        sampling_ratio=case.maybe(case.randint(0, 3)),
        spatial_scale=scale,
    )


@step(since=10, weight=2)
def suppression(case: Case) -> list[str]:
    batch, classes, count = case.randint(1, 2), case.randint(1, 3), case.choice((1, 5, 40))
    return case.add(
        "NonMaxSuppression",
        case.input(uniform(case, 0, 4, batch, count, 4)),
        case.input(case.values((batch, classes, count), "float32")),
        case.parameter([case.choice((0, 1, 3, 100, 2**62))]),
        case.parameter([case.uniform(0, 0.6)], "float32"),
        *([case.parameter([case.choice((-1, 2, 9))], "float32")] if case.chance(0.6) else []),
        center_point_box=case.maybe(case.randint(0, 1)),
    )
