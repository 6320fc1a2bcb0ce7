"""Models of kinds that are not built in, which the compiler was tuned on."""

import torch
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class TemporalNetwork(nn.Module):
    """Causal, dilated convolutions with group normalisation, GELU and dropout."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        self.entry = nn.Conv1d(input_shape[1], 24, 1)
        self.blocks = nn.Sequential(*map(self.block, (1, 2, 4)))
        self.head = nn.Linear(24, outputs)

    @staticmethod
    def block(gap):
        convolution = nn.ConstantPad1d((2 * gap, 0), 0), nn.Conv1d(24, 24, 3, dilation=gap)
        return Residual(*convolution, nn.GroupNorm(4, 24), nn.GELU(), nn.Dropout(0.1))

    def forward(self, x):
        return self.head(self.blocks(self.entry(x.transpose(1, 2))).mean(2))


def residual_network(input_shape, outputs):
    """A small ResNet with batch normalisation, trained whole."""

    def layer(inputs, filters, stride=1):
        return nn.Conv2d(inputs, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()

    return nn.Sequential(
        *layer(input_shape[0], 16),
        *layer(16, 32, stride=2),
        Residual(*layer(32, 32), *layer(32, 32)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, outputs),
    )


class Excitation(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3)))[:, :, None, None]


def separable_network(input_shape, outputs):
    """Depthwise and pointwise convolutions with squeeze-and-excitation, for spectrograms."""

    def block(inputs, filters):
        depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs), nn.BatchNorm2d(inputs), nn.SiLU()
        gate = Excitation(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, inputs), nn.Sigmoid())
        return *depthwise, gate, nn.Conv2d(inputs, filters, 1), nn.ReLU(), nn.AvgPool2d(2)

    stem = nn.Conv2d(input_shape[0], 16, 4, stride=2, padding=1), nn.ReLU()
    return nn.Sequential(*stem, *block(16, 32), *block(32, 48), nn.Flatten(), nn.LazyLinear(outputs))


class GatedTable(nn.Module):
    """Each reading is binned and embedded, and gated residual layers mix them."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        (features,) = input_shape
        self.register_buffer("edges", torch.linspace(-2, 2, 7))
        self.register_buffer("offsets", 8 * torch.arange(features))
        self.embedding = nn.Embedding(8 * features, 8)
        blocks = (Residual(nn.LayerNorm(96), nn.Linear(96, 192), nn.GLU(), nn.Dropout(0.1)) for _ in range(2))
        self.layers = nn.Sequential(nn.Linear(9 * features, 96), *blocks, nn.SiLU(), nn.Linear(96, outputs))

    def forward(self, x):
        embedded = self.embedding(torch.bucketize(x, self.edges) + self.offsets)
        return self.layers(torch.cat([x, embedded.flatten(1)], 1))


def wide_network(input_shape, outputs):
    """Dense layers of 800,000 weights, whose time goes to the optimiser and to large products."""
    hidden = nn.LazyLinear(768), nn.ReLU(), nn.Linear(768, 256), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, outputs))
