"""Another engine as a worker: see `workers.py` for what a worker is told and answers."""

import itertools
import sys
import time
from collections.abc import Callable

import numpy as np

from .workers import serve

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], Feeds]
Load = Callable[[str, int, bool], Run]


def onnx_runtime() -> Load:
    import onnxruntime

    def load(model: str, threads: int, feeds_back: bool) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))

    return load


def open_vino(precision: str) -> Load:
    """Left to itself OpenVINO computes in bf16 where the CPU has it, so a precision is asked for."""
    # Unless this import fails, OpenVINO reports its use over the network.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def load(model: str, threads: int, feeds_back: bool) -> Run:
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
        compiled = openvino.Core().compile_model(model, "CPU", config)
        names = [output.get_any_name() for output in compiled.outputs]
        # Two requests take turns where one reads the other's outputs, so that nothing is copied.
        requests = itertools.cycle([compiled.create_infer_request() for _ in range(1 + feeds_back)])

        def run(feeds: Feeds) -> Feeds:
            outputs = next(requests).infer(feeds, share_inputs=True, share_outputs=True)
            return dict(zip(names, outputs.values(), strict=True))

        return run

    return load


def lite_rt() -> Load:
    from ai_edge_litert.interpreter import Interpreter

    def load(model: str, threads: int, feeds_back: bool) -> Run:
        interpreter = Interpreter(model, num_threads=threads)
        interpreter.allocate_tensors()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

        def run(feeds: Feeds) -> Feeds:
            for port in inputs:
                interpreter.set_tensor(port["index"], feeds[port["name"]])
            interpreter.invoke()
            return {port["name"]: interpreter.get_tensor(port["index"]) for port in outputs}

        return run

    return load


ENGINES: dict[str, Callable[[], Load]] = {
    "onnxruntime": onnx_runtime,
    "openvino": lambda: open_vino("f32"),
    "openvino-bf16": lambda: open_vino("bf16"),
    "litert": lite_rt,
}


def generate(run: Run, feeds: Feeds, count: int) -> Feeds:
    """The `count` likeliest tokens after a prompt, one step each."""
    tokens = []
    for _ in range(count):
        outputs = run(feeds)
        tokens.append(outputs.pop("logits")[0, -1].argmax())
        feeds = {
            "input_ids": np.array([tokens[-1:]]),
            "position_ids": feeds["position_ids"][:, -1:] + 1,
            **{name.replace("present", "past_key_values"): cache for name, cache in outputs.items()},
        }
    return {"tokens": np.array(tokens)}


def main() -> None:
    engine, model, inputs, threads, tokens = sys.argv[1:]
    feeds, load = dict(np.load(inputs)), ENGINES[engine]()
    outputs: Feeds = {}

    def work() -> None:
        nonlocal outputs
        outputs = generate(run, feeds, int(tokens)) if int(tokens) else run(feeds)

    start = time.perf_counter()
    run = load(model, int(threads), int(tokens) > 0)
    serve(start, work, lambda: list(outputs.values()))


if __name__ == "__main__":
    main()
