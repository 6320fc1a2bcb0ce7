"""The work that Flower and pfl are given: FedAvg on MNIST, as `fedrhb simulate --policy fedavg` does it."""

import argparse
import gzip
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

BATCH = 32
TEST_BATCH = 250


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", choices=["cnn", "logistic"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    for name in ("--devices", "--rounds", "--workers"):
        parser.add_argument(name, type=int, required=True)
    return parser.parse_args()


def make_model(name: str) -> nn.Module:
    if name == "logistic":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    layers = [
        nn.Conv2d(1, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    # torch's tuning guide advises this layout for convolutions on a CPU.
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10)).to(memory_format=torch.channels_last)


@cache
def load(folder: str, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Standardised tensors, read once a process, so that no round pays for a data loader."""

    def read(kind: str, header: int) -> torch.Tensor:
        content = gzip.decompress(Path(folder, f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

    images = read("images-idx3", 16).view(-1, 1, 28, 28).float().div_(255).sub_(0.1307).div_(0.3081)
    return images, read("labels-idx1", 8).long()


def shuffled_share(folder: str, device: int, devices: int) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = load(folder, "train")
    rows = torch.arange(device, len(labels), devices)
    rows = rows[torch.randperm(len(rows))]
    return images[rows], labels[rows]


class Record:
    """What the benchmark reads from a peer's output."""

    def __init__(self) -> None:
        self.round_ends: list[float] = []
        self.accuracy = 0.0

    def end_round(self, accuracy: float) -> None:
        self.round_ends.append(time.perf_counter())
        self.accuracy = accuracy

    def print(self) -> None:
        print("RESULT", json.dumps(vars(self)), flush=True)
