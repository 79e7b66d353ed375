"""What is measured: a model of the zoo, with its own inputs or with others made from them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import public_models
from make_zoo import Feeds, make

from .machine import THREADS

F32 = [
    "resnet18",
    "resnet50",
    "mobilenetv2",
    "minilm",
    "bert-base",
    "vit-base",
    "whisper-tiny-encoder",
    "smollm2-decode",
]
# Those whose weights are exact in f16 or bf16, and are stored so.
NARROW = ["whisper-tiny-encoder", "smollm2-decode"]
INT8 = ["resnet50-int8", "mobilenetv2-int8", "minilm-int8"]
OTHERS = ["efficientnet-b0", "odd-channels", "large-depthwise", "unet", "vocoder", "recurrent"]
PRECISIONS = ["f32", "f16", "bf16", "tf32"]

# The folder of public TFLite models, which the user provides.
TFLITE_MODELS = os.environ.get("PRECAST_TEST_TFLITE_MODELS")
WITHOUT_TFLITE_MODELS = "The MLPerf Tiny models were skipped: `PRECAST_TEST_TFLITE_MODELS` is not set.\n"


def folder(model: str) -> Path:
    """That of a model of the zoo or a public one, which is built unless it is there."""
    return make(model, public_models.MODELS.get(model))


def expected(model: str) -> list[np.ndarray]:
    return list(np.load(folder(model) / "expected.npz").values())


def fixed_shapes(inputs: Path) -> tuple[str, ...]:
    """The flags that compile a model for the shapes of these inputs alone."""
    return tuple(f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in np.load(inputs).items())


@dataclass(frozen=True)
class Workload:
    model: str
    note: str = ""
    # With other inputs than the zoo's, the error is measured against ONNX Runtime's outputs.
    change: Callable[[Feeds], Feeds] | None = None
    threads: int = THREADS
    tokens: int = 0
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.model}, {self.note}" if self.note else self.model


def batch(model: str, size: int) -> Workload:
    return Workload(model, f"batch {size}", lambda feeds: {k: v.repeat(size, 0) for k, v in feeds.items()})


def length(model: str, size: int) -> Workload:
    return Workload(
        model, f"length {size}", lambda feeds: {k: np.resize(v, (1, size)) for k, v in feeds.items()}
    )


def decoder_inputs(new: int, cached: int) -> Callable[[Feeds], Feeds]:
    def change(feeds: Feeds) -> Feeds:
        caches = {k: v.take(range(cached), 2, mode="wrap") for k, v in feeds.items() if v.ndim == 4}
        ids = np.random.default_rng(0).integers(100, 5000, (1, new))
        return {"input_ids": ids, "position_ids": np.arange(cached, cached + new)[None], **caches}

    return change


SIZES = [
    batch("resnet50-any-batch", 8),
    batch("mobilenetv2-any-batch", 8),
    batch("minilm", 8),
    length("minilm", 16),
    length("minilm", 512),
]
DECODING = [
    Workload("smollm2-decode", "a prompt of 512", decoder_inputs(512, 0)),
    Workload("smollm2-decode", "a prompt of 512, then 256 tokens", decoder_inputs(512, 0), tokens=256),
    Workload("smollm2-decode", "one step at 2,048 cached", decoder_inputs(1, 2048)),
]
SYMBOLIC = ["resnet50-any-batch", "mobilenetv2-any-batch", "minilm", "smollm2-decode"]
