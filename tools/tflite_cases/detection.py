"""The operators of object detectors, and MediaPipe's custom layers."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from .layers import weights
from .net import Net


def detectors(net: Net) -> None:
    changes, scores = net.input(1, 40, 4), net.between(net.tensor([1, 40, 4], span=1, zero=0), 0, 1)
    centres, sizes = net.rng.uniform(0.3, 0.7, [40, 2]), net.rng.uniform(0.2, 0.4, [40, 2])
    anchors = net.tensor([40, 4], scale=1 / 256, zero=0)
    net.fill(anchors, np.concatenate([centres, sizes], axis=1) * (256 if net.dtype == "uint8" else 1))
    # In its fast method LiteRT leaves spare places unset, and ties between classes to chance.
    for is_regular, per_box, least in [(False, 2 if net.dtype == "float32" else 1, 0.1), (True, 1, 0.8)]:
        most = 30 if is_regular else 5
        options = {
            "max_detections": most,
            "max_classes_per_detection": per_box,
            "num_classes": 3,
            "detections_per_class": 6,
        }
        scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
        limits = {"use_regular_nms": is_regular, "nms_score_threshold": least, "nms_iou_threshold": 0.3}
        shapes = [[1, most * per_box, 4], [1, most * per_box], [1, most * per_box], [1]]
        outputs = [net.tensor(shape, "float32") for shape in shapes]
        net.custom(
            "TFLite_Detection_PostProcess",
            [changes, scores, anchors],
            outputs,
            flexbuffers.Dumps(options | scales | limits),
        )
        net.expose(*outputs)
    if net.dtype != "float32":
        return
    inputs = [net.input(25, 4), net.input(25), net.between(net.tensor([], "int32"), 3, 30)]
    inputs += [net.fill(net.tensor([]), number) for number in [0.3, 0.2, 0.5]]
    for kind, count in [("NON_MAX_SUPPRESSION_V4", 5), ("NON_MAX_SUPPRESSION_V5", 6)]:
        outputs = [net.unshaped(1, "int32"), *[net.unshaped(1)] * (count - 5), net.tensor([], "int32")]
        net.apply(kind, inputs[:count], outputs)
        net.expose(*outputs)


def mediapipe_layers(net: Net) -> None:
    """XNNPACK has these. Its indices are of another form, so they are only seen through an unpooling."""
    x = net.input(1, 6, 8, 3)
    for padding, taps, size in [(1, 2, [12, 16]), (2, 3, [13, 17])]:
        inputs = [x, weights(net, [2, taps, taps, 3], 9), net.fill(net.tensor([2]))]
        y = net.tensor([1, *size, 2])
        net.custom("Convolution2DTransposeBias", inputs, [y], struct.pack("3i", padding, 2, 2))
        net.expose(y)
    options, y = struct.pack("6i16x", 2, 2, 3, 2, 3, 0), net.tensor(x.shape)
    pooled = [net.tensor([1, 2, 4, 3]) for _ in range(2)]
    net.custom("MaxPoolingWithArgmax2D", [x], pooled, options)
    net.custom("MaxUnpooling2D", pooled, [y], options)
    net.expose(y)
