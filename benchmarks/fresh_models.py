"""Models written after the compiler was last tuned. One that it is ever tuned on moves to own_models.py."""

import torch
from torch import nn


def defect_classifier(input_shape, outputs):
    """A VGG-like network for small colour photographs."""

    def stage(inputs, filters):
        return nn.Conv2d(inputs, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU(), nn.MaxPool2d(2)

    stages = *stage(input_shape[0], 16), *stage(16, 32), *stage(32, 64)
    head = nn.Flatten(), nn.Dropout(0.3), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, outputs)
    return nn.Sequential(*stages, *head)


class AttentiveRecurrent(nn.Module):
    """A convolution shortens the window, a bidirectional LSTM reads it, and attention pools its steps."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(input_shape[1], 32, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2))
        self.reader = nn.LSTM(32, 48, batch_first=True, bidirectional=True)
        self.score = nn.Sequential(nn.Linear(96, 32), nn.Tanh(), nn.Linear(32, 1))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(96, outputs))

    def forward(self, x):
        steps, _ = self.reader(self.front(x.transpose(1, 2)).transpose(1, 2))
        return self.head((self.score(steps).softmax(1) * steps).sum(1))


class DeepAndCross(nn.Module):
    """Explicit products of a table's columns, beside dense layers with batch normalisation."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        (features,) = input_shape

        def layer(inputs, width):
            return nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.LeakyReLU(), nn.Dropout(0.1)

        self.crosses = nn.ModuleList(nn.Linear(features, features) for _ in range(3))
        self.deep = nn.Sequential(*layer(features, 128), *layer(128, 64))
        self.head = nn.Linear(features + 64, outputs)

    def forward(self, x):
        crossed = x
        for cross in self.crosses:
            crossed = x * cross(crossed) + crossed
        return self.head(torch.cat([crossed, self.deep(x)], 1))
