"""Train the digit classifier, and write it and its samples beside this script.

It needs the packages in tools/requirements-zoo.txt, and takes a few seconds.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
TRAINING_IMAGES = 1400


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.4),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.layers(image).softmax(dim=1)
        return probabilities.argmax(dim=1), probabilities


def train(images: torch.Tensor, labels: torch.Tensor) -> Classifier:
    torch.manual_seed(0)
    model = Classifier()
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(50):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model.layers(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()


def export(model: Classifier, example: torch.Tensor) -> onnx.ModelProto:
    exported: onnx.ModelProto = torch.onnx.export(
        model,
        (example,),
        input_names=["image"],
        output_names=["digit", "probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    ).model_proto
    # The exporter notes stack traces, with the paths of the machine that it ran on.
    graph = exported.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    exported.doc_string = "Reads a handwritten digit from 8x8 pixels: 0 is paper and 1 is ink."
    return exported


def drawing(images: np.ndarray) -> str:
    """The images side by side, as SVG."""
    pixels = (
        f'<path d="M{10 * n + x + 1} {y + 1}h1v1h-1" opacity="{ink:.2f}"/>'
        for (n, _, y, x), ink in np.ndenumerate(images)
        if ink
    )
    size = f'viewBox="0 0 {10 * len(images)} 10" width="{50 * len(images)}" shape-rendering="crispEdges"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{paper}{"".join(pixels)}</svg>\n'


def main() -> None:
    torch.set_num_threads(1)
    digits = load_digits()
    images, unseen = np.split((digits.images[:, None] / 16).astype(np.float32), [TRAINING_IMAGES])
    labels, unseen_labels = np.split(digits.target, [TRAINING_IMAGES])
    model = train(torch.from_numpy(images), torch.from_numpy(labels))
    onnx.save(export(model, torch.from_numpy(images[:2])), HERE / "model.onnx")

    session = onnxruntime.InferenceSession(HERE / "model.onnx")
    right = session.run(["digit"], {"image": unseen})[0] == unseen_labels
    print(f"{right.sum()} of {len(right)} unseen images are read correctly")

    # The first unseen image of each digit, whether or not the model gets it right.
    samples = unseen[[list(unseen_labels).index(digit) for digit in range(10)]]
    np.save(HERE / "zero-to-nine.npy", samples)
    np.save(HERE / "seven.npy", samples[7:8])
    (HERE / "zero-to-nine.svg").write_text(drawing(samples))
    digit, probabilities = session.run(None, {"image": samples})
    np.savez(HERE / "zero-to-nine-expected.npz", digit=digit, probabilities=probabilities)
    print(f"the samples are read as {digit}")


if __name__ == "__main__":
    main()
