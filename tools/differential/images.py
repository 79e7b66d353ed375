"""Steps that slide or resample: convolutions, pools and `Resize`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .case import Case
from .steps import step


def sliding(case: Case, space: Sequence[int], dilates: bool, must_fit: bool = True) -> dict[str, Any]:
    """The attributes of a kernel that fits in `space` once that is padded."""
    mode = case.choice((None,) * 5 + ("SAME_UPPER", "SAME_LOWER", "VALID"))
    kernel, dilations, before, after = [], [], [], []
    for size in space:
        while True:
            taps, dilation = case.randint(1, 4), case.choice((1, 1, 2, 3)) if dilates else 1
            pads = [0, 0] if mode else [case.randrange(taps), case.randrange(taps)]
            if not must_fit or (taps - 1) * dilation < size + sum(pads):
                break
        kernel.append(taps)
        dilations.append(dilation)
        before.append(pads[0])
        after.append(pads[1])
    return {
        "auto_pad": mode,
        "kernel_shape": kernel,
        "strides": case.maybe([case.randint(1, 3) for _ in space]),
        "dilations": dilations if dilates else None,
        "pads": None if mode else before + after,
    }


@step(exact=False, weight=6)
def convolution(case: Case) -> list[str]:
    x, transposed = case.operand(("float32",), (3, 5), empty=False), case.chance(0.45)
    _, channels, *space = x.value.shape
    groups, each = (
        case.choice([n for n in range(1, channels + 1) if channels % n == 0]),
        case.choice((1, 1, 2, 3, 9)),
    )
    attributes = sliding(case, space, dilates=case.chance(0.4), must_fit=not transposed)
    leading = [channels, each] if transposed else [groups * each, channels // groups]
    operands = [case.like(x, leading + attributes["kernel_shape"])]
    if case.chance(0.6):
        operands.append(case.like(x, [groups * each]))
    if transposed:
        strides, dilations = (attributes[name] or [1] * len(space) for name in ("strides", "dilations"))
        spans = [(taps - 1) * d + 1 for taps, d in zip(attributes["kernel_shape"], dilations, strict=True)]
        full = [(n - 1) * stride + span for n, stride, span in zip(space, strides, spans, strict=True)]
        # The reference gives every group the first one's bias.
        case.distrust("reference", groups > 1 and len(operands) > 1)
        # ONNX Runtime stops short of the size that `auto_pad` asks for where the kernel leaves gaps.
        has_gaps = any(stride > span for stride, span in zip(strides, spans, strict=True))
        case.distrust("onnxruntime", has_gaps and attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"))
        if attributes["pads"] and case.chance(0.25):
            attributes |= {"pads": None, "output_shape": [max(1, n - case.randrange(3)) for n in full]}
        elif attributes["pads"]:
            attributes["output_padding"] = case.maybe([case.randrange(stride) for stride in strides])
            attributes["pads"] = [
                min(pad, (n - 1) // 2) for pad, n in zip(attributes["pads"], full * 2, strict=True)
            ]
    return case.add("ConvTranspose" if transposed else "Conv", x, *operands, group=groups, **attributes)


@step(exact=False, weight=6)
def pool(case: Case) -> list[str]:
    name = case.choice(("Max", "Max", "Average", "Average", "Lp"))
    x = case.operand(("float32",), (3, 5), empty=False, exact=name == "Max")
    if case.chance(0.1):
        return case.add(f"Global{name}Pool", x)
    dilates = (
        case.opset >= {"Max": 10, "Average": 19, "Lp": 18}[name]
        and min(x.value.shape[2:]) > 2
        and case.chance(0.3)
    )
    attributes = sliding(case, x.value.shape[2:], dilates)
    if attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"):
        # Both oracles leave dilations out of the padding, and crop where a stride exceeds the kernel.
        attributes["dilations"] = None
        attributes["strides"] = [case.randint(1, taps) for taps in attributes["kernel_shape"]]
    if attributes["pads"]:
        attributes["ceil_mode"] = case.maybe(1, since=18 if name == "Lp" else 10)
    if name == "Average" and not (dilates and attributes.get("ceil_mode")):
        attributes["count_include_pad"] = case.randrange(2)
    # The reference takes what `ceil_mode` adds for padding. Its MaxPool rounds the wrong way for
    # SAME_LOWER, and misreads uneven pads where no stride is above 1.
    is_dense = set(attributes["strides"] or [1]) == {1}
    case.distrust("reference", name == "Max" and is_dense and attributes["pads"])
    case.distrust("reference", name != "Max" and attributes.get("ceil_mode"))
    case.distrust("reference", name == "Max" and attributes["auto_pad"] == "SAME_LOWER")
    if name == "Lp":
        attributes["p"] = case.maybe(case.randint(1, 3))
    if name == "Max" and case.opset >= 8 and case.chance(0.3):
        # The reference often leaves the batch and the channel out of an index.
        case.distrust("reference")
        return case.add("MaxPool", x, outputs=2, storage_order=case.randrange(2), **attributes)
    return case.add(name + "Pool", x, **attributes)


@step(exact=False, weight=6)
def resize(case: Case) -> list[str]:
    x = case.operand(("float32",), (4, 4), empty=False)
    space, mode = (
        x.value.shape[2:],
        case.choice(("nearest", "linear", "cubic")[: 3 if case.opset >= 11 else 2]),
    )
    factors = (1, 1.25, 1.5, 1.7, 2, 2, 2.5, 3) + ((0.3, 0.5, 0.6, 0.75) if case.opset >= 10 else ())
    scales = [case.choice([factor for factor in factors if factor * n >= 1]) for n in space]
    # ONNX Runtime copies an input whose size does not change, whatever the scales, and when it
    # antialiases, any such axis. The reference misses ties where a scale is not exact in binary.
    case.distrust("onnxruntime", any(int(n * s) == n != n * s for n, s in zip(space, scales, strict=True)))
    case.distrust("reference", mode == "nearest" and any(scale % 0.25 for scale in scales))
    if case.opset < 9:
        return case.add("Upsample", x, mode=mode, scales=[1.0, 1.0, *map(float, scales)])
    if case.opset < 11:
        return case.add(
            "Resize" if case.opset == 10 else "Upsample",
            x,
            case.parameter([1, 1, *scales], "float32"),
            mode=mode,
        )
    grids = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    grid = case.choice(grids + ["half_pixel_symmetric"] * (case.opset >= 19))
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": grid}
    if mode == "nearest":
        attributes["nearest_mode"] = case.maybe(case.choice(("round_prefer_ceil", "floor", "ceil")))
    else:
        attributes["antialias"] = case.maybe(case.randrange(2), since=18)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": case.maybe(-0.5), "exclude_outside": case.randrange(2)}
    leading = 0 if case.opset >= 18 and case.chance(0.4) else 2
    if not leading:
        attributes["axes"] = [2, 3]
    region = nothing = case.constant([], "float32") if case.opset < 13 else ""
    if grid == "tf_crop_and_resize":
        starts, ends = ([case.choice(ends) for _ in space] for ends in ((-0.25, 0, 0.25), (0.75, 1, 1.25)))
        region = case.parameter([0] * leading + starts + [1] * leading + ends, "float32")
        attributes["extrapolation_value"] = case.maybe(9.0)
    elif case.chance(0.5):
        return case.add("Resize", x, region, case.parameter([1] * leading + scales, "float32"), **attributes)
    if not leading:
        attributes["keep_aspect_ratio_policy"] = case.maybe("not_smaller")
    sizes = [*x.value.shape[:leading], *(case.randint(1, 2 * n + 1) for n in space)]
    # ONNX Runtime does not crop an axis whose size does not change.
    case.distrust("onnxruntime", grid == "tf_crop_and_resize" and any(np.equal(space, sizes[-2:])))
    return case.add("Resize", x, region, nothing, case.parameter(sizes), **attributes)


@step(since=11)
def blocks(case: Case) -> list[str]:
    side, (n, c, h, w) = case.randint(1, 3), (case.randint(1, 3) for _ in range(4))
    if case.chance(0.5):
        return case.add(
            "SpaceToDepth", case.input(case.values([n, c, h * side, w * side], "float32")), blocksize=side
        )
    x = case.input(case.values([n, c * side * side, h, w], "float32"))
    return case.add("DepthToSpace", x, blocksize=side, mode=case.maybe("CRD"))


@step(until=10, exact=False)
def withdrawn(case: Case) -> list[str]:
    """What ONNX has dropped, and ONNX Runtime still runs."""
    x = case.input(case.values((2, 3, 7, 6), "float32"))
    if case.chance(0.3):
        return case.add("Affine", x, alpha=0.5, beta=-2.0)
    if case.chance(0.5):
        return case.add("ImageScaler", x, scale=0.25, bias=[1.0, -2.0, 0.5])
    return case.add("Crop", x, border=[1, 2, 0, 3], scale=case.maybe([2, 4]))
