"""Every run of the bytes benchmark, the most important first."""

from functools import partial
from pathlib import Path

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


def _nncodec(fineness: int) -> PolicySpec:
    return PolicySpec(name=f"{ROOT / 'benchmarks/peers/nncodec_policy.py'}:qp{fineness}")


CURVES = {
    "rhb+": {"": PLUS, **{f" thrift {each}": PolicySpec(thrift=each) for each in (1, 0.75, 0.25)}},
    "stc": {f" keep {keep}": PolicySpec(name="stc", keep=keep) for keep in (0.015, 0.04, 0.1)},
    "stc with server step 2": {
        f" keep {keep}": PolicySpec(name="stc", keep=keep, server_lr=2) for keep in (0.015, 0.04, 0.1)
    },
    "nncodec": {f" qp -{fineness}": _nncodec(fineness) for fineness in (18, 22, 26)},
    "fedavg": {"": FEDAVG},
    "fedavg with momentum": {"": PolicySpec(name="fedavg", server_optimizer="momentum")},
    **{name: {"": PolicySpec(name=name)} for name in ("topk", "qsgd", "interval", "performance")},
}


def arms(data: Path, scratch: Path) -> dict[str, Arm]:
    jobs = {
        f"{setting} {policy.name}": partial(mnist, data, policy, **options)
        for setting, options in SETTINGS.items()
        for policy in (FEDAVG, PLUS)
    }
    jobs["random labels"] = partial(mnist, data, PLUS, bad_labels=0.3)
    jobs["without them"] = partial(_fewer_devices, data, scratch)
    jobs["rare class"] = partial(_rare_class, data, scratch, PLUS)
    jobs["rare class with fedavg"] = partial(_rare_class, data, scratch, FEDAVG)
    for attack in ("scale", "flip"):
        jobs[f"attack {attack}"] = partial(mnist, data, PLUS, hostile=0.2, attack=attack)
    for curve, points in CURVES.items():
        jobs |= {f"iid {curve}{point}": partial(mnist, data, policy) for point, policy in points.items()}
    return {name: Arm(name, job) for name, job in jobs.items()}


def _fewer_devices(data: Path, scratch: Path) -> Job:
    """Fourteen devices with as many images each as one of twenty has."""
    x, y = _training_images(data)
    kept = generator(0, "fewer devices").permutation(len(y))[: 500 + (len(y) - 500) * 14 // 20]
    np.savez(scratch / "fewer.npz", x=x[kept], y=y[kept])
    return _on_files(mnist(data, PLUS, devices=14), [scratch / "fewer.npz"], data)


def _rare_class(data: Path, scratch: Path, policy: PolicySpec) -> Job:
    """The last device has nothing but nines, and nobody else has any."""
    x, y = _training_images(data)
    groups = {f"site{i:02}": rows for i, rows in enumerate(np.array_split(np.flatnonzero(y != 9), 19))}
    groups["site19"] = np.flatnonzero(y == 9)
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
