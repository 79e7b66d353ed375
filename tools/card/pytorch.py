"""PyTorch on the first CUDA device, with CUDA graphs, as a worker. It holds one subject at a time.

Beside `time SECONDS` it takes these orders, and answers them in JSON:

    model [NAME, INPUTS, PRECISION]   makes a model of the zoo the subject, and names its fastest way to run
    layer [LAYER, PRECISION]          gives the microseconds of one layer in a chain that stays on the device

A model's inputs and outputs are f32 in ordinary host memory, as precast's are.
"""

import copy
import json
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.workers import median_ms

from .architectures import ARCHITECTURES
from .chains import Layer

Run = Callable[[], object]

TYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TRIAL_SECONDS = 0.02


def captured(work: Run) -> Run:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # cuDNN tries its algorithms in the first run.
        work()
        stream.synchronize()
        graph.capture_begin()
        try:
            work()
        finally:
            graph.capture_end()
    # The graph uses the memory of the tensors that `work` holds.
    graph.work = work
    return graph.replay


def ways_to_copy(network: Callable[..., list[Tensor]], given: list[Tensor]) -> dict[str, Run]:
    placed, results = [tensor.cuda() for tensor in given], list[Tensor]()

    def compute() -> None:
        results[:] = network(*placed)

    bare, bare_results = captured(compute), [*results]
    outputs = [torch.empty(tensor.shape) for tensor in results]
    staged, fetched = ([tensor.pin_memory() for tensor in tensors] for tensors in (given, outputs))

    def move_and_compute() -> None:
        for target, source in zip(placed, staged, strict=True):
            target.copy_(source, non_blocking=True)
        compute()
        for target, source in zip(fetched, results, strict=True):
            target.copy_(source, non_blocking=True)

    def pageable() -> None:
        for target, source in zip(placed, given, strict=True):
            target.copy_(source, non_blocking=True)
        bare()
        for target, source in zip(outputs, bare_results, strict=True):
            target.copy_(source)

    whole = captured(move_and_compute)

    def pinned() -> None:
        torch._foreach_copy_(staged, given)
        whole()
        torch.cuda.synchronize()
        torch._foreach_copy_(outputs, fetched)

    return {"pageable": pageable, "pinned": pinned}


def use(precision: str) -> Any:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    return TYPES[precision]


def with_f32_ports(module: Any, dtype: Any, layout: Any, *inputs: Tensor) -> list[Tensor]:
    results = module(*(x.to(dtype, memory_format=layout) if x.is_floating_point() else x for x in inputs))
    return [y.float() for y in (results if isinstance(results, list) else [results])]


def fastest_way(name: str, inputs: str, precision: str) -> tuple[str, Run]:
    dtype, given = use(precision), [torch.from_numpy(array) for array in np.load(inputs).values()]
    with torch.device("cuda"):
        module = ARCHITECTURES[name]().eval().to(dtype)
    networks = {"": partial(with_f32_ports, module, dtype, torch.preserve_format)}
    if given[0].ndim == 4:
        turned = copy.deepcopy(module).to(memory_format=torch.channels_last)
        networks[", channels last"] = partial(with_f32_ports, turned, dtype, torch.channels_last)
    ways = {
        way + layout: run for layout in networks for way, run in ways_to_copy(networks[layout], given).items()
    }
    return min(ways.items(), key=lambda way: median_ms(way[1], TRIAL_SECONDS))


def layer_us(text: str, precision: str) -> float:
    """It has no bias and no activation, which would be kernels of their own."""
    layer, dtype = Layer.read(text), use(precision)
    shapes = [layer.input_shape, *[layer.weight_shape] * layer.links]
    tensors = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    if layer.window:
        apply = partial(torch.nn.functional.conv2d, stride=layer.stride, padding=layer.window // 2)
        forms = [(apply, tensors), (apply, [x.to(memory_format=torch.channels_last) for x in tensors])]
    else:
        forms = [(torch.mm, tensors), (torch.mm, [tensors[0], *(w.T.contiguous().T for w in tensors[1:])])]

    def measure(apply: Any, tensors: list[Tensor]) -> float:
        replay = captured(lambda: [apply(tensors[0], weights) for weights in tensors[1:]])
        return median_ms(lambda: (replay(), torch.cuda.synchronize()), TRIAL_SECONDS) * 1e3 / layer.links

    return min(measure(*form) for form in forms)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # This loads cuBLAS and cuDNN, which takes seconds, while other programs are still compiling.
    start, image = time.perf_counter(), torch.ones(8, 8, 8, 8, device="cuda")
    torch.nn.functional.conv2d(image @ image, image).cpu()
    print((time.perf_counter() - start) * 1e3, flush=True)
    subject: list[Run] = []
    for line in sys.stdin:
        order, _, argument = line.partition(" ")
        answer: object
        try:
            if order == "model":
                subject.clear()
                torch.cuda.empty_cache()
                way, run = fastest_way(*json.loads(argument))
                subject.append(run)
                answer = {"way": way, "version": torch.__version__}
            elif order == "layer":
                answer = {"us": layer_us(*json.loads(argument))}
            else:
                answer = median_ms(subject[0], float(argument))
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
