"""The zoo's f32 architectures in PyTorch, with fresh weights, so only their times compare with precast's.

They are as lean as PyTorch allows without compiling: batch norms are folded, queries, keys and values come
from one product, and attention and norms are PyTorch's fused ones. The zoo's masks hide nothing,
and are left out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional


def convolutional(name: str) -> Any:
    return fuse(torchvision.models.get_model(name).eval())


class Layer(nn.Module):
    """An encoder's layer, with its norms before each half or after it."""

    def __init__(self, width: int, heads: int, norms_first: bool) -> None:
        super().__init__()
        self.heads, self.norms_first = heads, norms_first
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dense = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def attend(self, x: Tensor) -> Tensor:
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.merge(functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        for half, norm in zip((self.attend, self.dense), self.norms, strict=True):
            x = x + half(norm(x)) if self.norms_first else norm(x + half(x))
        return x


class Encoder(nn.Module):
    def __init__(self, depth: int, width: int, heads: int, positions: int, norms_first: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(width, heads, norms_first) for _ in range(depth)))
        self.positions, self.norm = nn.Parameter(torch.randn(positions, width)), nn.LayerNorm(width)


class Bert(Encoder):
    def __init__(self, depth: int, width: int) -> None:
        super().__init__(depth, width, 12, 512, norms_first=False)
        self.words = nn.Embedding(30522, width)

    def forward(self, ids: Tensor, *_: Tensor) -> Tensor:
        return self.layers(self.norm(self.words(ids) + self.positions[: ids.shape[1]]))


class Vit(Encoder):
    def __init__(self) -> None:
        super().__init__(12, 768, 12, 197, norms_first=True)
        self.patches, self.head = nn.Conv2d(3, 768, 16, 16), nn.Linear(768, 1000)
        self.first = nn.Parameter(torch.randn(1, 1, 768))

    def forward(self, image: Tensor) -> Tensor:
        x = torch.cat([self.first.expand(len(image), 1, -1), self.patches(image).flatten(2).mT], 1)
        return self.head(self.norm(self.layers(x + self.positions))[:, 0])


class Whisper(Encoder):
    def __init__(self) -> None:
        super().__init__(4, 384, 6, 1500, norms_first=True)
        self.stem = nn.Sequential(
            nn.Conv1d(80, 384, 3, 1, 1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU()
        )

    def forward(self, mel: Tensor) -> Tensor:
        return self.norm(self.layers(self.stem(mel).mT.contiguous() + self.positions))


class DecoderLayer(nn.Module):
    """Nine heads of 64 share three of keys and values. It takes one token, which needs no mask."""

    def __init__(self) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.project, self.merge = linear(576, 15 * 64), linear(576, 576)
        self.up, self.down = linear(576, 2 * 1536), linear(1536, 576)
        self.norms = nn.ModuleList(nn.RMSNorm(576, 1e-5) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        turned, value = self.project(self.norms[0](x)).view(-1, 15, 1, 64).split([12, 3], 1)
        query, key = torch.addcmul(turned * cos, turned.roll(32, 3), sin).split([9, 3], 1)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        # Heads that share keys are rows of one head: with `enable_gqa`, f32 has no fused kernel.
        attended = functional.scaled_dot_product_attention(query.reshape(-1, 3, 3, 64), keys, values)
        x = x + self.merge(attended.reshape(x.shape))
        gate, up = self.up(self.norms[1](x)).chunk(2, 2)
        return [x + self.down(functional.silu(gate) * up), keys, values]


class SmolLm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(49152, 576), nn.RMSNorm(576, 1e-5)
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(30))
        # The cosines, and the sines with the sign of each half.
        self.turns = nn.Parameter(torch.rand(2, 2048, 64))

    def forward(self, ids: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        x, (cos, sin), present = self.words(ids), self.turns[:, positions[:, None]], []
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, *cache = layer(x, cos, sin, keys, values)
            present += cache
        return [functional.linear(self.norm(x), self.words.weight), *present]


ARCHITECTURES: dict[str, Callable[[], Any]] = {
    "resnet18": partial(convolutional, "resnet18"),
    "resnet50": partial(convolutional, "resnet50"),
    "mobilenetv2": partial(convolutional, "mobilenet_v2"),
    "minilm": partial(Bert, 6, 384),
    "bert-base": partial(Bert, 12, 768),
    "vit-base": Vit,
    "whisper-tiny-encoder": Whisper,
    "smollm2-decode": SmolLm,
}
