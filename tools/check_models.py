"""Run models, compare their outputs with a peer's, and count those that pass, are refused and are wrong.

A model called `model.*` in a folder with `inputs.npz` and `expected.npz` is checked on those. Any other gets
seeded inputs, and the outputs of ONNX Runtime with its optimisations off, or of LiteRT's reference kernels.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import public_models
from bench.run import error
from bench.workloads import F32, INT8, OTHERS, folder
from command import Precast
from make_zoo import MODELS, Feeds, reference

SETS = {"zoo": F32 + INT8 + OTHERS, "public": list(public_models.MODELS)}
# The relative L2 distances that are allowed. In a quantised model one bit of a scale moves a code, and
# every later layer makes more of it.
DISTANCE, QUANTISED = 1e-4, {"resnet50-int8": 0.03, "mobilenetv2-int8": 0.2, "minilm-int8": 0.2}
PASSED, REFUSED, WRONG, CRASHED, NO_PEER = "passed", "refused", "wrong", "crashed", "not run by the peer"
SECONDS = 600

Outputs = list[np.ndarray]
# Whether outputs agree with the expected ones, and in words how well.
Judge = Callable[[Outputs, Outputs], tuple[bool, str]]


def by_distance(allowed: float, found: Outputs, expected: Outputs) -> tuple[bool, str]:
    distance = error(found, expected)
    return distance <= allowed, f"a distance of {distance:.1e}, where {allowed:g} is allowed"


def by_elements(found: Outputs, expected: Outputs) -> tuple[bool, str]:
    """Each float may be off by a share of its own size plus the median size, so an outlier hides nothing."""
    for number, (got, want) in enumerate(zip(found, expected, strict=True)):
        if (got.dtype.kind, got.shape) != (want.dtype.kind, want.shape):
            return False, f"output {number} is {got.dtype}{[*got.shape]}, not {want.dtype}{[*want.shape]}"
        if want.dtype.kind == "f":
            share, sizes = max(3e-4, 2 * float(np.finfo(got.dtype).eps)), np.abs(want[np.isfinite(want)])
            floor = share * float(np.median(sizes)) if sizes.size else 0
            agrees = np.isclose(got.astype(np.float64), want.astype(np.float64), share, floor, equal_nan=True)
        else:
            # A quantiser may round a near tie either way.
            is_code = want.dtype.kind in "iu" and want.itemsize <= 2
            agrees = np.abs(got.astype(int) - want) <= 1 if is_code else got == want
        if not agrees.all():
            first = np.flatnonzero(~agrees)[0]
            example = f"the first is {got.flat[first]}, not {want.flat[first]}"
            return False, f"{np.sum(~agrees):,} of output {number}'s {want.size:,} elements differ; {example}"
    return True, ""


def draw(random: np.random.Generator, dtype: str, shape: Sequence[object]) -> np.ndarray:
    """As `precast bench` does: an open size is 1 or 32, and a wide integer, which may be an index, 0 or 1."""
    sizes = [n if isinstance(n, int) and n >= 0 else 32 if axis else 1 for axis, n in enumerate(shape)]
    if np.dtype(dtype).kind == "f":
        return np.asarray(random.uniform(-1, 1, sizes), dtype)
    return np.asarray(random.integers(0, 256 if dtype in ("int8", "uint8") else 2, sizes)).astype(dtype)


def run_onnx(model: Path, random: np.random.Generator) -> tuple[Feeds, Feeds]:
    import onnx

    graph, feeds = onnx.load(model, load_external_data=False).graph, {}
    constants = {tensor.name for tensor in graph.initializer}
    for port in (port for port in graph.input if port.name not in constants):
        tensor = port.type.tensor_type
        shape = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
        feeds[port.name] = draw(random, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)
    # `ZipMap` gives a dictionary for each row, where precast gives a matrix.
    outputs = reference(model, feeds).items()
    return feeds, {
        k: np.float32([[*row.values()] for row in x]) if isinstance(x, list) else x for k, x in outputs
    }


def run_tflite(model: Path, random: np.random.Generator) -> tuple[Feeds, Feeds]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    peer, feeds = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF), {}
    peer.allocate_tensors()
    for number, port in enumerate(peer.get_input_details()):
        value = feeds[port["name"] or f"input_{number}"] = draw(
            random, port["dtype"].__name__, port["shape"].tolist()
        )
        peer.set_tensor(port["index"], value)
    peer.invoke()
    return feeds, {str(n): peer.get_tensor(port["index"]) for n, port in enumerate(peer.get_output_details())}


def record(model: Path, case: Path) -> None:
    try:
        inputs, outputs = (run_onnx if model.suffix == ".onnx" else run_tflite)(
            model, np.random.default_rng(0)
        )
        np.savez(case / "inputs.npz", allow_pickle=False, **inputs)
        np.savez(case / "expected.npz", allow_pickle=False, **outputs)
    except Exception as refusal:  # The peers' errors share no narrower base.
        sys.exit(f"{model}: {refusal}")


def check(precast: Precast, device: str, model: Path, judge: Judge, scratch: Path) -> tuple[str, str]:
    case = model.parent
    if model.stem != "model" or not all((case / name).exists() for name in ("inputs.npz", "expected.npz")):
        # A peer too may crash or hang.
        case, peer = scratch, multiprocessing.Process(target=record, args=(model, scratch))
        peer.start()
        peer.join(SECONDS)
        peer.kill()
        if peer.exitcode != 0:
            return NO_PEER, ""
    try:
        limited = precast.under("timeout", "--foreground", SECONDS, "env", f"PRECAST_CACHE={scratch}/cache")
        found = limited.outputs(model, case / "inputs.npz", f"--device={device}")
    except subprocess.CalledProcessError as failure:
        message = " ".join(failure.stderr.rpartition(f"{model}: ")[2].split()).removeprefix("error: ")[:200]
        return (
            (REFUSED, message) if failure.returncode == 1 else (CRASHED, f"{failure.returncode}: {message}")
        )
    expected = dict(np.load(case / "expected.npz"))
    if len(found) != len(expected):
        return WRONG, f"there are {len(found)} outputs, not {len(expected)}"
    ordered = [found[name] for name in expected] if found.keys() == expected.keys() else [*found.values()]
    agrees, detail = judge(ordered, [*expected.values()])
    return PASSED if agrees else WRONG, detail


def chosen(names: list[str], root: Path | None) -> Iterator[tuple[object, Path, Judge]]:
    if root:
        files = sorted(file for suffix in ("onnx", "tflite") for file in root.rglob(f"*.{suffix}"))
        yield from ((file.relative_to(root), file, by_elements) for file in files)
    for name in (name for word in names or ([] if root else SETS) for name in SETS.get(word, [word])):
        yield name, folder(name) / "model.onnx", partial(by_distance, QUANTISED.get(name, DISTANCE))


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask models", description=__doc__, allow_abbrev=False)
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "names", nargs="*", default=[], metavar="NAME", help="`zoo`, `public`, or one of theirs"
    )
    which.add_argument(
        "--folder", type=Path, help="check the .onnx and .tflite files in this folder and below"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precast", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--from", dest="start", default=".", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - {*SETS, *MODELS, *public_models.MODELS}:
        parser.error(f"no model is called {', '.join(unknown)}; give a folder of your own with --folder")
    os.chdir(args.start)
    counts = Counter[str]()
    for name, model, judge in chosen(args.names, args.folder):
        with tempfile.TemporaryDirectory() as scratch:
            outcome, detail = check(Precast([args.precast]), args.device, model, judge, Path(scratch))
        counts[outcome] += 1
        print(f"{name}: {outcome}{detail and f' ({detail})'}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in (PASSED, REFUSED, WRONG, CRASHED, NO_PEER)))
    sys.exit(not counts[PASSED] or any(counts[outcome] for outcome in (REFUSED, WRONG, CRASHED)))


if __name__ == "__main__":
    main()
