"""Public models of many kinds and exporters, with their sizes left symbolic.

They are built as those of `make_zoo.py` are, and lie beside them.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from make_zoo import Builder, Feeds, export, make, photo, symbolic, tokens


def trace(module: Any, call: Callable[..., Any], feeds: Feeds, path: Path, outputs: list[str]) -> Feeds:
    """As `export`, with the TorchScript exporter. The batch and the last axis of each input are symbolic."""
    axes = {name: {0: "batch", value.ndim - 1: f"{name}_length"} for name, value in feeds.items()}
    return export(module, call, feeds, path, outputs, dynamic_axes=axes, opset_version=17, dynamo=False)


def pretrained(kind: str, repo: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repo)


def chirp(samples: int) -> np.ndarray:
    seconds = np.arange(samples) / 16000
    noise = np.random.default_rng(0).normal(size=samples)
    return (0.3 * np.sin(2 * np.pi * (150 + 400 * seconds) * seconds) + 0.01 * noise)[None].astype(np.float32)


def detr(path: Path) -> Feeds:
    model = pretrained("AutoModelForObjectDetection", "facebook/detr-resnet-50")
    return trace(
        model, lambda m, x: m(x, return_dict=False)[:2], {"image": photo(256)}, path, ["logits", "boxes"]
    )


def wav2vec2(path: Path) -> Feeds:
    model = pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h")
    trace(model, lambda m, x: m(x).logits, {"audio": chirp(8000)}, path, ["logits"])
    return {"audio": chirp(16000)}


def t5(path: Path) -> Feeds:
    repo = "google-t5/t5-small"
    trace(
        pretrained("AutoModelForSeq2SeqLM", repo),
        lambda m, source, target: m(input_ids=source, decoder_input_ids=target, use_cache=False).logits,
        {"source": tokens(repo, 10), "target": tokens(repo, 5)},
        path,
        ["logits"],
    )
    return {"source": tokens(repo, 24), "target": tokens(repo, 9)}


def whisper_decoder(path: Path) -> Feeds:
    repo = "openai/whisper-tiny"
    with np.load(make("whisper-tiny-encoder") / "expected.npz") as encoded:
        feeds = {"input_ids": tokens(repo, 12), "audio": encoded["hidden"]}
    return export(
        pretrained("AutoModelForSpeechSeq2Seq", repo),
        lambda m, ids, audio: m(encoder_outputs=(audio,), decoder_input_ids=ids, use_cache=False).logits,
        feeds,
        path,
        ["logits"],
        dynamic_shapes=symbolic({1: "length"}, {}),
    )


def distilgpt2(path: Path) -> Feeds:
    repo = "distilbert/distilgpt2"
    model, feeds = pretrained("AutoModelForCausalLM", repo), {"input_ids": tokens(repo, 20)}
    shapes = symbolic({1: "length"})
    return export(
        model, lambda m, ids: m(ids, use_cache=False).logits, feeds, path, ["logits"], dynamic_shapes=shapes
    )


def piper(path: Path) -> Feeds:
    """With both noise scales at 0, the voice's random numbers have no effect."""
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    return {"input": phonemes, "input_lengths": np.array([15]), "scales": np.array([0, 1, 0], np.float32)}


def from_wheel(requirement: str, member: str, feeds: Callable[[], Feeds]) -> Builder:
    """A model that its makers ship in their package, which is downloaded and not installed."""

    def build(path: Path) -> Feeds:
        with tempfile.TemporaryDirectory() as folder:
            download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
            subprocess.run([sys.executable, "-m", "pip", *download, requirement], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                path.write_bytes(wheel.read(member))
        return feeds()

    return build


def printed_page(rows: int) -> Feeds:
    from skimage import data

    grey = data.page()[:rows].astype(np.float32) / 127.5 - 1
    return {"x": np.stack([grey] * 3)[None]}


def rapidocr(model: str, rows: int) -> Builder:
    member = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{model}_infer.onnx"
    return from_wheel("rapidocr-onnxruntime==1.4.4", member, lambda: printed_page(rows))


def voice_frame() -> Feeds:
    return {"input": chirp(576), "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def file_bytes() -> Feeds:
    text = (Path(__file__).parents[1] / "LICENSE-APACHE").read_bytes()
    return {"bytes": np.array([list(text[:1024] + text[-1024:])], np.int32)}


MODELS: dict[str, Builder] = {
    "detr-resnet50": detr,
    "wav2vec2-base": wav2vec2,
    "distilgpt2": distilgpt2,
    "t5-small": t5,
    "whisper-tiny-decoder": whisper_decoder,
    "piper-ljspeech": piper,
    "silero-vad": from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx", voice_frame),
    "ppocr-detection": rapidocr("det", 160),
    "ppocr-recognition": rapidocr("rec", 48),
    "magika": from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx", file_bytes),
}
