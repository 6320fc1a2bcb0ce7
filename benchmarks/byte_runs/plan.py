"""Every run of the bytes benchmark, the most important first."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from byte_runs.arms import Arm, mnist
from msgspec.structs import replace

from edge_sdk.basics import generator
from edge_sdk.data.arrays import read_arrays
from edge_sdk.data.spec import DataSpec
from edge_sdk.job import Job
from edge_sdk.policy.spec import PolicySpec

ROOT = Path(__file__).resolve().parents[2]
FEDAVG, PLUS = PolicySpec(name="fedavg"), PolicySpec()
SETTINGS = {"iid": {}, "dirichlet": {"partition": "dirichlet:0.3"}, "slow": {"lr": 0.001}}
STEP = 2
"""The best of the steps in `TRIALS` for stc and nncodec. No other was tried for topk and qsgd."""


def _nncodec(fineness: int, **options: Any) -> PolicySpec:
    return PolicySpec(name=f"{ROOT / 'benchmarks/peers/nncodec_policy.py'}:qp{fineness}", **options)


def _sweep(name: str, key: str, values: Iterable[float], **options: Any) -> dict[str, PolicySpec]:
    return {f" {key} {value}": PolicySpec(name=name, **{key: value}, **options) for value in values}


CURVES = {
    "rhb+": {"": PLUS, **_sweep("rhb+", "thrift", (1, 0.25))},
    "stc": _sweep("stc", "keep", (0.015, 0.025, 0.04, 0.08), server_lr=STEP),
    "nncodec": {f" qp -{fineness}": _nncodec(fineness, server_lr=STEP) for fineness in (14, 16, 18)},
    "nncodec with momentum": {
        f" qp -{fineness}": _nncodec(fineness, server_optimizer="momentum") for fineness in (14, 16, 18)
    },
    "topk": _sweep("topk", "keep", (0.005, 0.02), server_lr=STEP),
    "qsgd": _sweep("qsgd", "levels", (8, 32), server_lr=STEP),
    "interval": _sweep("interval", "horizon", (0.9, 1)),
    "performance": _sweep("performance", "improvement", (0.1, 0.3)),
    "fedavg": {"": FEDAVG},
    "fedavg with momentum": {"": PolicySpec(name="fedavg", server_optimizer="momentum")},
}
TRIALS = {
    "stc keep 0.025, step 1": PolicySpec(name="stc", keep=0.025),
    "stc keep 0.025, step 3": PolicySpec(name="stc", keep=0.025, server_lr=3),
    "stc keep 0.025, momentum": PolicySpec(name="stc", keep=0.025, server_optimizer="momentum"),
    "nncodec qp -14, step 1": _nncodec(14),
    "nncodec qp -14, step 3": _nncodec(14, server_lr=3),
}


def arms(data: Path, scratch: Path) -> dict[str, Arm]:
    jobs = {
        f"{setting} {policy.name}": partial(mnist, data, policy, **options)
        for setting, options in SETTINGS.items()
        for policy in (FEDAVG, PLUS)
    }
    jobs["random labels"] = partial(mnist, data, PLUS, bad_labels=0.3)
    jobs["without them"] = partial(_fewer_devices, data, scratch)
    for name, groups in {"rare class": _only_nines, "rare class among others": _also_the_sevens}.items():
        jobs[name] = partial(_grouped, data, scratch, groups, PLUS)
        jobs[f"{name} with fedavg"] = partial(_grouped, data, scratch, groups, FEDAVG)
    for attack in ("scale", "flip"):
        jobs[f"attack {attack}"] = partial(mnist, data, PLUS, hostile=0.2, attack=attack)
    for curve, points in CURVES.items():
        jobs |= {f"iid {curve}{point}": partial(mnist, data, policy) for point, policy in points.items()}
    jobs |= {f"trial {name}": partial(mnist, data, policy) for name, policy in TRIALS.items()}
    return {name: Arm(name, job) for name, job in jobs.items()}


def _fewer_devices(data: Path, scratch: Path) -> Job:
    """Fourteen devices with as many images each as one of twenty has."""
    x, y = _training_images(data)
    kept = generator(0, "fewer devices").permutation(len(y))[: 500 + (len(y) - 500) * 14 // 20]
    np.savez(scratch / "fewer.npz", x=x[kept], y=y[kept])
    return _on_files(mnist(data, PLUS, devices=14), [scratch / "fewer.npz"], data)


def _only_nines(y: np.ndarray) -> list[np.ndarray]:
    """The last device has nothing but nines, and nobody else has any."""
    return [*np.array_split(np.flatnonzero(y != 9), 19), np.flatnonzero(y == 9)]


def _also_the_sevens(y: np.ndarray) -> list[np.ndarray]:
    """The last device has half of the sevens besides its share of the rest, and nobody else has any."""
    *others, last = np.array_split(np.flatnonzero(y != 7), 20)
    return [*others, np.concatenate([last, np.flatnonzero(y == 7)[::2]])]


def _grouped(
    data: Path, scratch: Path, deal: Callable[[np.ndarray], list[np.ndarray]], policy: PolicySpec
) -> Job:
    x, y = _training_images(data)
    groups = {f"site{i:02}": rows for i, rows in enumerate(deal(y))}
    for name, rows in groups.items():
        np.savez(scratch / f"{name}.npz", x=x[rows], y=y[rows])
    job = mnist(data, policy, devices=None, partition="files")
    return _on_files(job, [scratch / f"{name}.npz" for name in groups], data)


def _training_images(data: Path) -> tuple[np.ndarray, np.ndarray]:
    arrays = read_arrays(next(data.glob("train-images*")))
    return arrays[0], arrays[1]


def _on_files(job: Job, files: list[Path], data: Path) -> Job:
    return replace(
        job, data=DataSpec(paths=tuple(map(str, files)), test=(str(next(data.glob("t10k-images*"))),))
    )
