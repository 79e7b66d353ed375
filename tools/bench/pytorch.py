"""PyTorch on the first CUDA device as a worker of the benchmark, in f32 with TF32 off.

ENGINE is `eager`, `graph` for a CUDA graph that is captured once and replayed, or `resident`, which is
eager with its input and results left on the device. A model of matrix products is computed as it is.
For one of the zoo, the same architecture is made with fresh weights, so only the time compares.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from .workers import serve

Network = Callable[..., list[Any]]


def classifier(name: str) -> Network:
    import timm

    module = timm.create_model(name).eval().cuda()
    return lambda image: [module(image)]


def bert(**sizes: int) -> Network:
    from transformers import BertConfig, BertModel

    module = BertModel(BertConfig(**sizes), add_pooling_layer=False).eval().cuda()
    # The zoo's mask hides nothing, and testing for that would wait for the device.
    return lambda ids, *_: [module(input_ids=ids).last_hidden_state]


def whisper() -> Network:
    from transformers import WhisperConfig, WhisperModel

    module = WhisperModel(WhisperConfig()).encoder.eval().cuda()
    return lambda mel: [module(mel).last_hidden_state]


ARCHITECTURES: dict[str, Callable[[], Network]] = {
    "resnet18": lambda: classifier("resnet18"),
    "resnet50": lambda: classifier("resnet50"),
    "mobilenetv2": lambda: classifier("mobilenetv2_100"),
    "minilm": lambda: bert(hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "bert-base": bert,
    "vit-base": lambda: classifier("vit_base_patch16_224"),
    "whisper-tiny-encoder": whisper,
}


def products(model: Path) -> Network:
    arrays = map(onnx.numpy_helper.to_array, onnx.load(model).graph.initializer)
    weights = [torch.tensor(array, device="cuda") for array in arrays]
    return lambda x: [x @ matrix for matrix in weights]


def main() -> None:
    engine, model, inputs = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    start = time.perf_counter()
    network = ARCHITECTURES.get(model.parent.name, lambda: products(model))()
    given = [torch.from_numpy(array) for array in np.load(inputs).values()]
    placed = [tensor.cuda() for tensor in given]
    results, graph = network(*placed), torch.cuda.CUDAGraph()
    if engine == "graph":
        with torch.cuda.graph(graph):
            results = network(*placed)
    # As precast does, it moves ordinary memory through pinned memory.
    staged, fetched = ([tensor.cpu().pin_memory() for tensor in tensors] for tensors in (given, results))

    def run() -> None:
        nonlocal results
        if engine != "resident":
            for source, pinned, tensor in zip(given, staged, placed, strict=True):
                np.copyto(pinned.numpy(), source.numpy())
                tensor.copy_(pinned, non_blocking=True)
        if engine == "graph":
            graph.replay()
        else:
            results = network(*placed)
        if engine != "resident":
            for pinned, tensor in zip(fetched, results, strict=True):
                pinned.copy_(tensor, non_blocking=True)
        torch.cuda.synchronize()

    serve(start, run, lambda: [tensor.cpu().numpy() for tensor in results])


if __name__ == "__main__":
    main()
