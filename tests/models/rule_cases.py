"""Small modules that between them use every rule of the compiler."""

import torch
from torch import nn
from torch.nn import functional as F

from edge_models.objective import Objective

aten = torch.ops.aten
ROW, SERIES, IMAGE, VOLUME = (6,), (4, 10), (3, 8, 9), (2, 4, 5, 6)


class Probe(nn.Module):
    """Weights before and after the function under test, so that both its value and its gradient count."""

    def __init__(self, function, shape):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(shape) + 0.5)
        self.function = function
        self.head = nn.LazyLinear(3)
        self(torch.rand(2, *shape))

    def forward(self, x):
        y = self.function(x * self.gain)
        y = y[0] if isinstance(y, tuple) else y
        return self.head(y.reshape(len(x), -1).float())


class With(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)


class Noisy(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        noise = torch.randn_like(x) + torch.rand_like(x) + torch.randn(x.shape) + torch.rand(len(x), 1)
        return (x + noise) * x.new_empty(len(x), 1).bernoulli_(0.7)


def written_in_place(x):
    y = torch.zeros(len(x), 4, 10)
    view = y[:, 1:3]
    y[:, 0] = x[:, 3]
    y[:, 1:, ::2] += x[:, :3, 1::2]
    y.transpose(1, 2).mul_(2)
    y[:, 3, :2] = 1.5
    y[:, 3, 8].zero_()
    return torch.cat([y, view], 1)


def without_gradient(x):
    with torch.no_grad():
        scale = x.float().abs().sum(1, keepdim=True)
    return x / scale + x.detach() * x


def created(x):
    shape = x.shape
    ones = torch.ones(shape) + torch.ones_like(x) + x.new_ones(shape) + torch.full(shape, 2.0)
    zeros = (
        torch.zeros_like(x) + x.new_zeros(shape) + torch.empty(shape).fill_(1) + torch.empty_like(x).copy_(x)
    )
    ramp = torch.arange(6) + torch.arange(2, 8) + torch.arange(0, 3, 0.5) + torch.linspace(0, 1, 6)
    return (x * ones + zeros + torch.full_like(x, 3) + ramp + torch.tensor([1.0] * 6)) @ torch.eye(6)


def frozen(module):
    return module.requires_grad_(False).eval()


def settled(norm):
    nn.init.normal_(norm.running_mean), nn.init.uniform_(norm.running_var, 0.5, 2)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    return norm


def random_norm(width):
    norm = nn.LayerNorm(width)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    return norm


def last_states(layer, x):
    first = x[:, 0, :5].expand(2, -1, -1).contiguous()
    output, (h, c) = layer(x.transpose(0, 1), (first, first * 2))
    return torch.cat([output[-1], h[0], c[1]], 1)


UNARY = [
    "abs",
    "atan",
    "cosh",
    "cos",
    "erf",
    "exp",
    "expm1",
    "neg",
    "sigmoid",
    "sin",
    "tanh",
    "relu",
    "square",
]
STEPS = ["ceil", "floor", "round", "sign", "isnan"]
POSITIVE = ["log", "log2", "log10", "log1p", "reciprocal", "rsqrt", "sqrt"]
ACTIVATIONS = (
    "ELU SELU CELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish ReLU6 SiLU Softplus "
)
ACTIVATIONS += "Softsign PReLU GLU Tanhshrink"

CASES = {
    **{name: (ROW, lambda n=name: getattr(torch, n)) for name in UNARY},
    **{name: (ROW, lambda n=name: lambda x: x + getattr(torch, n)(x)) for name in STEPS},
    **{name: (ROW, lambda n=name: lambda x: getattr(torch, n)(x * x + 0.5)) for name in POSITIVE},
    **{name: (SERIES, getattr(nn, name)) for name in ACTIVATIONS.split()},
    "gelu by tanh": (ROW, lambda: nn.GELU("tanh")),
    "prelu by channel": (IMAGE, lambda: nn.PReLU(3)),
    "arithmetic": (
        ROW,
        lambda: lambda x: torch.add(1 - x, x / (x * x + 1), alpha=3) - 2**x + (x * x + 1) ** x.tanh() + x**4,
    ),
    "rounded division": (
        ROW,
        lambda: lambda x: x % 0.7 + x.detach() // 0.3 + x.div(0.4, rounding_mode="trunc"),
    ),
    "extremes": (
        ROW,
        lambda: lambda x: torch.maximum(x, x.flip(1)) + torch.minimum(x, x * x) + torch.max(x, -x),
    ),
    "clamps": (
        ROW,
        lambda: lambda x: x.clamp(-0.5, 0.7) + x.clamp_min(0.1) + x.clamp_max(0.2) + x.clamp(max=x * x),
    ),
    "comparisons": (
        ROW,
        lambda: lambda x: x * (((x > 0) & (x <= 1)) | ~(x >= -1)) + (x.long() == 0) + (x.long() != 1),
    ),
    "logic": (ROW, lambda: lambda x: x * (x < 0).logical_or(x > 1).logical_and((x < -1).logical_not())),
    "choices": (ROW, lambda: lambda x: torch.where(x > 0, x, x * x).masked_fill(x > 1, 2.0)),
    "softmax": (
        SERIES,
        lambda: lambda x: x.softmax(1) + x.transpose(1, 2).log_softmax(-1).mT + aten._safe_softmax(x, 2),
    ),
    "sums": (
        SERIES,
        lambda: lambda x: x.sum(1) + x.mean((1, 2), keepdim=True)[:, 0] + x.mean() + x.cumsum(2)[:, 1],
    ),
    "largest": (
        SERIES,
        lambda: lambda x: x.amax(1) + x.amin(1) + x.max(1).values + x.min(1)[0] + x.max() + x.logsumexp(1),
    ),
    "positions": (SERIES, lambda: lambda x: x[:, 0] + x.argmax(1) + x.argmin(1) + x.max(1).indices),
    "spread": (SERIES, lambda: lambda x: x.var(1) + x.std(1, unbiased=False) + x.std() + x.var(0)[0]),
    "norms": (
        SERIES,
        lambda: lambda x: F.normalize(x, dim=2)[:, 0] + x.norm(1, dim=1) + x.norm(torch.inf, dim=1),
    ),
    "products": (SERIES, lambda: lambda x: (x @ x.mT).bmm(x) @ x[:, 0].t().mm(x[:, 1]) @ torch.ones(10)),
    "spread and mean": (
        SERIES,
        lambda: lambda x: torch.cat([*torch.std_mean(x, 1), *torch.var_mean(x, 2)], 1),
    ),
    "cosine": (SERIES, lambda: lambda x: F.cosine_similarity(x, x.sin(), 2)),
    "einsum": (SERIES, lambda: lambda x: torch.einsum("bij,bkj->bik", x, x)),
    "pairs of samples": (ROW, lambda: lambda x: (x @ x.T).softmax(1) @ x / len(x)),
    "views": (
        IMAGE,
        lambda: (
            lambda x: (
                x.permute(0, 3, 1, 2)
                .flatten(2)
                .unflatten(1, (3, 3))
                .unsqueeze(1)
                .squeeze(1)
                .contiguous()
                .view(-1, 9)
            )
        ),
    ),
    "copies": (
        ROW,
        lambda: (
            lambda x: (
                aten._unsafe_view(aten.alias(x).clone(), [-1])
                .view_as(x)
                .reshape_as(x)
                .to(torch.float32)
                .type_as(x)
                + aten._to_copy(x)
            )
        ),
    ),
    "slices": (SERIES, lambda: lambda x: x[:, 1:, 1:9:3].sum(1) + x[:, -1, :3] + x[:, 0, -3:] + x[:, 0, 6:9]),
    "splits": (
        SERIES,
        lambda: (
            lambda x: torch.cat(
                [
                    *x.split(4, 2)[::2],
                    x.split_with_sizes([3, 7], 2)[1],
                    x.chunk(3, 2)[2],
                    x.unsafe_chunk(2, 2)[0],
                    x.unsafe_split(5, 2)[1],
                ],
                2,
            )
        ),
    ),
    "stacks": (SERIES, lambda: lambda x: torch.stack(x.unbind(1)[::-1], 2)),
    "repeats": (
        SERIES,
        lambda: lambda x: x.repeat(1, 2, 1) + x[:, :1].expand(-1, 8, -1) + x[:, :, :1].expand_as(x).sum(),
    ),
    "frames": (SERIES, lambda: lambda x: x.unfold(2, 4, 3).roll(1, 2)),
    "triangles": (SERIES, lambda: lambda x: x.tril(1) + 2 * x.triu(3)),
    "padding": (
        SERIES,
        lambda: (
            lambda x: (
                F.pad(x, (3, -1), value=2.0)
                + sum(F.pad(x, (1, 1), m) for m in ("reflect", "replicate", "circular"))
            )
        ),
    ),
    "picks": (
        SERIES,
        lambda: lambda x: x[:, [0, -1, 0]][:, [1, 2], [3, 4]] + x.index_select(2, torch.tensor([1, 1]))[:, 0],
    ),
    "picks by sample": (
        SERIES,
        lambda: (
            lambda x: (
                x[torch.arange(len(x)), x[:, :, 0].argmax(1)] + x.gather(1, x.argmax(1, keepdim=True))[:, 0]
            )
        ),
    ),
    "one hot": (ROW, lambda: lambda x: x * F.one_hot(x.argmax(1), 6)),
    "embedding": (
        ROW,
        lambda: With(
            nn.Embedding(4, 6, padding_idx=1),
            lambda e, x: e(torch.bucketize(x, torch.tensor([-1.0, 0, 1]))) * x[:, None],
        ),
    ),
    "large embedding": (
        ROW,
        lambda: With(nn.Embedding(300, 2), lambda e, x: e((x * 3).long().clamp(0, 299)) * x[..., None]),
    ),
    "written in place": (SERIES, lambda: written_in_place),
    "without gradient": (ROW, lambda: without_gradient),
    "created": (ROW, lambda: created),
    "dropout": (
        SERIES,
        lambda: nn.Sequential(nn.Conv1d(4, 8, 3), nn.Dropout(0.3), nn.Dropout1d(0.3), nn.ReLU(inplace=True)),
    ),
    "noise": (ROW, Noisy),
    "linear": (SERIES, lambda: nn.Sequential(nn.Linear(10, 5, bias=False), nn.Linear(5, 2))),
    "linear after a norm": (SERIES, lambda: nn.Sequential(random_norm(10), nn.Linear(10, 5))),
    "linear beside a norm": (
        SERIES,
        lambda: With(nn.Sequential(random_norm(10), nn.Linear(10, 10)), lambda s, x: s[1](y := s[0](x)) + y),
    ),
    "mean of a residual": (SERIES, lambda: With(nn.Linear(10, 10), lambda f, x: (x + f(x.sin())).mean(1))),
    "conv depthwise": (IMAGE, lambda: nn.Conv2d(3, 6, 3, padding=1, groups=3)),
    "conv same": (SERIES, lambda: nn.Conv1d(4, 9, 4, padding="same")),
    "conv reflected": (IMAGE, lambda: nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")),
    "conv pointwise": (
        IMAGE,
        lambda: nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), nn.Conv2d(3, 9, 1), nn.MaxPool2d(2)),
    ),
    "conv 3d": (
        VOLUME,
        lambda: nn.Sequential(
            nn.Conv3d(2, 3, 2), nn.ConvTranspose3d(3, 2, 2), nn.MaxPool3d(2), nn.AvgPool3d(2)
        ),
    ),
    "conv transposed 1d": (SERIES, lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2)),
    "conv transposed 2d": (
        IMAGE,
        lambda: nn.Sequential(nn.ConvTranspose2d(3, 9, 3), nn.ConvTranspose2d(9, 2, 4, 2, 1)),
    ),
    "frozen conv": (
        IMAGE,
        lambda: frozen(
            nn.Sequential(
                nn.Conv2d(3, 8, 3, 2, 1), settled(nn.BatchNorm2d(8)), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
            )
        ),
    ),
    "max pool": (SERIES, lambda: nn.MaxPool1d(3, 2, 1, ceil_mode=True)),
    "dilated max pool": (IMAGE, lambda: nn.MaxPool2d((2, 3), 1, 1, 2)),
    "average pool 1d": (SERIES, lambda: nn.AvgPool1d(3, 2, 1, ceil_mode=True)),
    "average pool 2d": (IMAGE, lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    "adaptive 1d": (SERIES, lambda: lambda x: F.adaptive_avg_pool1d(x, 4) + F.adaptive_max_pool1d(x, 4)),
    "adaptive 2d": (IMAGE, lambda: lambda x: F.adaptive_avg_pool2d(x, 1) + F.adaptive_max_pool2d(x, (4, 2))),
    "adaptive 3d": (VOLUME, lambda: lambda x: F.adaptive_avg_pool3d(x, 2) + F.adaptive_max_pool3d(x, 2)),
    **{
        f"upsample {mode} {len(shape)}": (shape, lambda m=mode: nn.Upsample(scale_factor=1.5, mode=m))
        for shape, smooth in ((SERIES, "linear"), (IMAGE, "bilinear"), (VOLUME, "trilinear"))
        for mode in ("nearest", smooth)
    },
    "upsample by corners": (IMAGE, lambda: nn.Upsample((11, 5), mode="bilinear", align_corners=True)),
    "batch norm": (ROW, lambda: settled(nn.BatchNorm1d(6))),
    "batch norm twice": (
        SERIES,
        lambda: With(settled(nn.BatchNorm1d(4, momentum=0.3)), lambda n, x: n(n(x).exp())),
    ),
    "batch norm of a conv": (
        IMAGE,
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3), settled(nn.BatchNorm2d(8)), nn.ReLU(), nn.MaxPool2d(2)),
    ),
    "group norm": (IMAGE, lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8))),
    "instance norm": (SERIES, lambda: nn.InstanceNorm1d(4, affine=True)),
    "layer norm": (
        SERIES,
        lambda: nn.Sequential(nn.LayerNorm(10), nn.Tanh(), nn.LayerNorm((4, 10), bias=False), nn.RMSNorm(10)),
    ),
    "lstm": (SERIES, lambda: nn.LSTM(10, 5, 2, batch_first=True, bidirectional=True, dropout=0.3)),
    "lstm states": (SERIES, lambda: With(nn.LSTM(10, 5, 2, bias=False), last_states)),
    "gru": (SERIES, lambda: nn.GRU(10, 5, 2, batch_first=True, bidirectional=True)),
    "frozen gru": (SERIES, lambda: frozen(nn.GRU(10, 5, batch_first=True))),
    "lstm of one step": (SERIES, lambda: With(nn.LSTM(10, 5, batch_first=True), lambda f, x: f(x[:, :1]))),
    "rnn": (SERIES, lambda: nn.RNN(10, 5, batch_first=True)),
    "rnn with relu": (SERIES, lambda: nn.RNN(10, 5, nonlinearity="relu", batch_first=True)),
    "cells": (
        SERIES,
        lambda: With(
            nn.ModuleList([nn.GRUCell(10, 5), nn.LSTMCell(5, 4)]),
            lambda c, x: c[1](c[0](x[:, 1], c[0](x[:, 0]))),
        ),
    ),
    "encoder layer": (SERIES, lambda: nn.TransformerEncoderLayer(10, 2, 12, 0.2, "gelu", batch_first=True)),
    "masked attention": (
        SERIES,
        lambda: With(
            nn.MultiheadAttention(10, 2, batch_first=True),
            lambda a, x: a(x, x, x, attn_mask=torch.ones(4, 4).triu(1).bool()),
        ),
    ),
    "causal attention": (
        IMAGE,
        lambda: lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True),
    ),
}

LOSSES = {
    "squared": ("regress", nn.MSELoss(reduction="sum")),
    "absolute": ("regress", nn.L1Loss()),
    "huber": ("regress", nn.HuberLoss(delta=0.3)),
    "smooth": ("regress", nn.SmoothL1Loss(beta=0.4)),
    "binary": ("regress", lambda out, y: F.binary_cross_entropy(out.sigmoid(), y)),
    "logits": ("regress", nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2, 3]))),
    "soft labels": ("regress", nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.2)),
    "divergence": ("regress", lambda out, y: F.kl_div(out.log_softmax(1), y, reduction="batchmean")),
    "smoothed": (
        "classify",
        lambda out, y, class_weights: F.cross_entropy(out, y, class_weights, label_smoothing=0.1),
    ),
    "ignored": ("classify", nn.CrossEntropyLoss(ignore_index=1, reduction="sum")),
    "likelihood": ("classify", lambda out, y: F.nll_loss(out.log_softmax(1), y) + aten.nll_loss(out, y)),
    "focal": (
        "classify",
        lambda out, y: ((1 - (-(e := F.cross_entropy(out, y, reduction="none"))).exp()) ** 2 * e).mean(),
    ),
}


def layer_case(name):
    shape, make = CASES[name]
    return Objective(Probe(make(), shape), "regress", shape, 3)


def loss_case(name):
    task, loss = LOSSES[name]
    return Objective(nn.Linear(6, 3), task, ROW, 3, loss)
