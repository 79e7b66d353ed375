"""Say what is in some photos, with an ImageNet classifier that takes normalised NCHW pixels.

    classify.py resnet18.onnx cat.jpg

Needs `pip install precast pillow huggingface_hub`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import precast

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def pixels(path: Path, side: int) -> np.ndarray:
    """The middle square of a photo, as a batch of one."""
    with Image.open(path) as photo:
        square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (side, side))
    return ((np.asarray(square) / 255 - MEAN) / DEVIATION).astype(np.float32).transpose(2, 0, 1)[None]


def imagenet_labels() -> list[str]:
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
    return [names[str(number)] for number in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a model or an artifact")
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--labels", type=Path, help="a name on each line (default: ImageNet's)")
    args = parser.parse_args()

    labels = args.labels.read_text().splitlines() if args.labels else imagenet_labels()
    model = precast.load(args.model)
    image, logits = model.inputs[0], model.outputs[0]
    side = image.shape[-1] if isinstance(image.shape[-1], int) else 224
    for photo in args.photos:
        scores = model.run({image.name: pixels(photo, side)})[logits.name][0]
        odds = np.exp(scores - scores.max())
        print(photo)
        for best in np.argsort(-odds)[:3]:
            print(f"  {odds[best] / odds.sum():4.0%}  {labels[best]}")


if __name__ == "__main__":
    main()
