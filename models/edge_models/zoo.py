"""The built-in models. Each factory names the settings that it takes, as a user's own does."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn

from edge_sdk.errors import FedrhbError

Shape = tuple[int, ...]
_SEGMENTS = 4
_TOKENS = 32


def _dropout(rate: float) -> list[nn.Module]:
    return [nn.Dropout(rate)] if rate else []


def _dense(widths: Sequence[int], dropout: float) -> list[nn.Module]:
    """Ends without an activation."""
    layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [nn.ReLU(), *_dropout(dropout), nn.Linear(inputs, outputs)]
    return layers


def _width(features: int) -> int:
    return 32 if features <= 16 else 64


class _SwapAxes(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.transpose(1, 2)


def logistic(input_shape: Shape, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), outputs))


def mlp(input_shape: Shape, outputs: int, hidden: Shape = (64, 32), dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *_dense([math.prod(input_shape), *hidden, outputs], dropout))


def cnn(
    input_shape: Shape, outputs: int, hidden: Shape = (16, 32), kernel: int = 5, dropout: float = 0.0
) -> nn.Module:
    channels, *extent = input_shape
    layers: list[nn.Module] = []
    for inputs, filters in pairwise([channels, *hidden]):
        padding = 0 if min(extent) > kernel + 2 else kernel // 2
        extent = [size + 2 * padding - kernel + 1 for size in extent]
        layers += [nn.Conv2d(inputs, filters, kernel, padding=padding), nn.ReLU()]
        if min(extent) > 1:
            layers.append(nn.MaxPool2d(2))
            extent = [size // 2 for size in extent]
    return nn.Sequential(
        *layers, nn.Flatten(), *_dropout(dropout), nn.Linear(hidden[-1] * math.prod(extent), outputs)
    )


def cnn1d(
    input_shape: Shape, outputs: int, hidden: Shape | None = None, kernel: int = 5, dropout: float = 0.0
) -> nn.Module:
    """Averages over each quarter of the window, so it sees both what happened and roughly when."""
    length, features = input_shape
    hidden = hidden or (_width(features), 32)
    layers: list[nn.Module] = [_SwapAxes()]
    for index, (inputs, filters) in enumerate(pairwise([features, *hidden])):
        if index and length >= 2 * _SEGMENTS:
            layers.append(nn.MaxPool1d(2, ceil_mode=True))
            length = math.ceil(length / 2)
        layers += [nn.Conv1d(inputs, filters, kernel, padding="same"), nn.ReLU()]
    segments = min(length, _SEGMENTS)
    head = [nn.Flatten(), *_dropout(dropout), nn.Linear(hidden[-1] * segments, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(segments), *head)


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.GRU | nn.LSTM], widths: Shape, outputs: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(kind(a, b, batch_first=True) for a, b in pairwise(widths))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            x, state = layer(self.dropout(x) if index else x)
        last = state[0] if isinstance(state, tuple) else state
        output: torch.Tensor = self.head(self.dropout(last[0]))
        return output


def _recurrent(kind: type[nn.GRU | nn.LSTM]) -> Callable[..., nn.Module]:
    def factory(
        input_shape: Shape, outputs: int, hidden: Shape | None = None, dropout: float = 0.0
    ) -> nn.Module:
        features = input_shape[1]
        return Recurrent(kind, (features, *(hidden or [_width(features)])), outputs, dropout)

    return factory


class Transformer(nn.Module):
    """A long window is cut into at most 32 tokens of several steps each."""

    def __init__(
        self, input_shape: Shape, outputs: int, hidden: Shape = (32, 32), dropout: float = 0.0
    ) -> None:
        super().__init__()
        width = hidden[0]
        if set(hidden) != {width} or width % 2:
            raise FedrhbError(f"a transformer's hidden widths must be equal and even, not {list(hidden)}")
        length, features = input_shape
        self.steps = math.ceil(length / _TOKENS)
        self.padding = -length % self.steps
        self.embed = nn.Linear(features * self.steps, width)
        self.position = nn.Parameter(0.1 * torch.randn(math.ceil(length / self.steps), width))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 2, 2 * width, dropout, batch_first=True, norm_first=True)
                for _ in hidden
            )
        )
        self.head = nn.Linear(width, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.padding:
            x = nn.functional.pad(x, (0, 0, self.padding, 0))
        tokens = self.embed(x.reshape(len(x), len(self.position), -1)) + self.position
        output: torch.Tensor = self.head(self.layers(tokens).mean(1))
        return output


def autoencoder(input_shape: Shape, hidden: Shape | None = None, dropout: float = 0.0) -> nn.Module:
    size = math.prod(input_shape)
    widths = [size, *(hidden or (_width(size), max(1, min(16, size // 2))))]
    halves = *_dense(widths, dropout), *_dense(widths[::-1], dropout)
    return nn.Sequential(nn.Flatten(), *halves, nn.Unflatten(1, input_shape))


def conv_autoencoder(
    input_shape: Shape, hidden: Shape | None = None, kernel: int = 5, dropout: float = 0.0
) -> nn.Module:
    """Each layer halves the length, and by default the bottleneck keeps about a quarter of the numbers."""
    series = len(input_shape) == 2
    channels, *extent = input_shape[::-1] if series else input_shape
    down, up = (nn.Conv1d, nn.ConvTranspose1d) if series else (nn.Conv2d, nn.ConvTranspose2d)
    hidden = hidden or ((_width(channels), min(32, channels)) if series else (16, 4 * channels))
    padding = kernel // 2
    encoder: list[nn.Module] = []
    decoder: list[nn.Module] = []
    for inputs, filters in pairwise([channels, *hidden]):
        lost = tuple((size + 2 * padding - kernel) % 2 for size in extent)
        extent = [(size + 2 * padding - kernel) // 2 + 1 for size in extent]
        between = [nn.ReLU(), *_dropout(dropout)] if encoder else []
        encoder += [*between, down(inputs, filters, kernel, 2, padding)]
        decoder[:0] = [up(filters, inputs, kernel, 2, padding, lost), *between]  # type: ignore[arg-type]
    swap = [_SwapAxes()] if series else []
    return nn.Sequential(*swap, *encoder, *decoder, *swap)


FACTORIES: dict[str, Callable[..., nn.Module]] = {
    "cnn": cnn,
    "cnn1d": cnn1d,
    "mlp": mlp,
    "logistic": logistic,
    "gru": _recurrent(nn.GRU),
    "lstm": _recurrent(nn.LSTM),
    "transformer": Transformer,
    "conv-autoencoder": conv_autoencoder,
    "autoencoder": autoencoder,
}
