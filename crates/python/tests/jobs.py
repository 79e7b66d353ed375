"""Real jobs for unedited packages that are built on ONNX Runtime and ship their models.

    jobs.py PACKAGE OUT.json        (`test_packages.py` runs it, with each engine)

Each job gives what the package would tell its user.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[3]
RATE = 16000
SENTENCES = [
    "A man is eating food.",
    "The compiler turns a trained network into machine code, ahead of time.",
]

JOBS: dict[str, Callable[[], Any]] = {}


def job(work: Callable[[], Any]) -> Callable[[], Any]:
    JOBS[work.__name__] = work
    return work


def sung(seconds: float) -> np.ndarray:
    """Syllables of a rising vowel, over a little noise."""
    time = np.arange(int(seconds * RATE)) / RATE
    phase = 2 * np.pi * (130 + 20 * time) * time
    formants = [
        sum(np.exp(-(((n * 150 - peak) / 160) ** 2)) for peak in (700, 1200, 2600)) for n in range(24)
    ]
    voice = sum((0.3 / n + formants[n]) * np.sin(n * phase) for n in range(1, 24))
    noise = np.random.default_rng(0).normal(size=time.size)
    return (0.1 * voice * np.sin(2 * np.pi * time).clip(0) + 0.002 * noise).astype(np.float32)


def picture(name: str) -> np.ndarray:
    """One of scikit-image's, in the channel order of OpenCV."""
    from skimage import color, data

    pixels = getattr(data, name)()
    return np.ascontiguousarray(color.gray2rgb(pixels) if pixels.ndim == 2 else pixels[..., ::-1])


def png(pixels: np.ndarray) -> bytes:
    import cv2

    return cv2.imencode(".png", pixels)[1].tobytes()


@job
def magika() -> Any:
    from magika import Magika

    files = ["LICENSE-APACHE", "crates/python/tests/jobs.py", "examples/digits/zero-to-nine.svg"]
    found = Magika().identify_paths([ROOT / file for file in files])
    assert found[1].output.label == "python"
    return [[result.output.label, result.score] for result in found]


@job
def swift_f0() -> Any:
    from swift_f0 import SwiftF0

    detector = SwiftF0()
    results = [detector.detect(sung(seconds), RATE) for seconds in (1.5, 0.4)]
    return [[result.pitch_hz[result.confidence > 0.5], result.confidence] for result in results]


@job
def onnx_asr() -> Any:
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
    from onnx_asr.preprocessors.resampler import Resampler

    clips, lengths = np.stack([sung(1), sung(2)[-RATE:]]), np.array([RATE, RATE - 3000])
    features = [OnnxPreprocessor(name, {})(clips, lengths) for name in ("nemo80", "kaldi")]
    return [features, Resampler(RATE, {})(clips, lengths, 44100)]


@job
def rapidocr() -> Any:
    from rapidocr import RapidOCR

    result = RapidOCR(params={"Det.limit_side_len": 192})(picture("page"))
    assert "Region-based segmentation" in result.txts
    return [result.txts, result.scores, result.boxes]


@job
def ddddocr() -> Any:
    from ddddocr import DdddOcr

    heading = png(picture("page")[8:36, :150])
    words = [DdddOcr(beta=beta, show_ad=False).classification(heading) for beta in (False, True)]
    return [words, DdddOcr(det=True, ocr=False, show_ad=False).detection(png(picture("page")[:100, :200]))]


@job
def nudenet() -> Any:
    from nudenet import NudeDetector

    found = NudeDetector().detect(png(picture("astronaut")))
    assert [thing["class"] for thing in found] == ["FACE_FEMALE"]
    return found


@job
def openwakeword() -> Any:
    import openwakeword

    np.random.seed(0)
    paths = [openwakeword.models[word]["model_path"] for word in ("alexa", "hey_jarvis", "timer")]
    model = openwakeword.Model(paths, vad_threshold=1e-9)
    scores = model.predict_clip((sung(2) * 32767).astype(np.int16))
    return [scores, model.preprocessor.get_features(4), list(model.vad.prediction_buffer)]


@job
def silero_vad() -> Any:
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    return [model.audio_forward(torch.from_numpy(sung(2)), rate).numpy() for rate in (RATE, RATE // 2)]


@job
def piper() -> Any:
    from piper import PiperVoice, SynthesisConfig
    from piper.hebrew import NakdimonDiacritizer
    from piper.tashkeel import TashkeelDiacritizer

    voice, quiet = PiperVoice.load(sys.argv[3]), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    speech = [chunk.audio_float_array for chunk in voice.synthesize("Hello there. It works.", quiet)]
    return [speech, TashkeelDiacritizer()("بسم الله الرحمن الرحيم"), NakdimonDiacritizer()("שלום עולם")]


@job
def fastembed() -> Any:
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=sys.argv[3])
    return [*model.embed(SENTENCES), *model.embed(SENTENCES[0])]


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(JOBS[sys.argv[1]](), default=lambda array: array.tolist()))
