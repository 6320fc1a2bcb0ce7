"""The flags that describe a job and a simulation."""

import argparse
import tomllib
from typing import Any

from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.job_file import OPTIONS, load_job
from fedrhb.broker_flags import add_broker_arguments, broker_from


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="a job file; flags override it")
    add = parser.add_argument_group("job").add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--data", **many, metavar="PATH", help="tables, an .npz, an IDX folder, or `mnist` to download it")
    add("--test", **many, metavar="PATH", help="the aggregator's test set")
    add("--target", **many, metavar="COLUMN", help="what to predict")
    add("--ignore", **many, metavar="COLUMN", help="columns to leave out")
    add("--task", choices=["classify", "regress", "anomaly"])
    add("--model", metavar="NAME|FILE.py:FACTORY")
    add("--engine", choices=["onnxruntime", "onnxruntime-training"])
    add("--policy", metavar="NAME|FILE.py:NAME", help="default: rhb+")
    add("--thrift", type=float, metavar="0..1", help="from most accurate to fewest bytes (default: 0.5)")
    add("--daily-bytes", type=int, metavar="N", help="a device's byte budget for any 24 hours")
    add("--rounds", type=int, metavar="N", help="default: 20")
    add("--lr", type=float, help="learning rate")
    add("--batch-size", type=int, metavar="N")
    add("--epochs", type=int, metavar="N", help="local epochs a round")
    add("--seed", type=int, metavar="N")
    add("--devices", type=int, metavar="N", help="virtual devices")
    add("--partition", metavar="iid|dirichlet:ALPHA|files|column:NAME")
    add("--name", help="the job's name, a level of its topics")
    add(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        help="any key of the job file, such as simulation.loss=0.1",
    )


def add_simulation_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("simulation").add_argument
    add("--workers", type=int, metavar="N", help="processes for the devices (default: one a core)")
    add(
        "--transport",
        choices=["mqtt", "direct"],
        help="direct passes the same bytes with no broker, in virtual time (default: mqtt)",
    )
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, with the direct transport")
    add_broker_arguments(parser, required=False)


def simulation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `edge_simulator.run.simulate`."""
    return {
        "transport": arguments.transport,
        "broker": broker_from(arguments) if arguments.broker is not None else None,
        "workers": arguments.workers,
        "ray": arguments.ray,
    }


def job_from(arguments: argparse.Namespace) -> Job:
    settings = dict(map(_setting, arguments.set or ()))
    return load_job(arguments.job, settings, **{name: getattr(arguments, name) for name in OPTIONS})


def _setting(text: str) -> tuple[str, Any]:
    key, has_value, value = text.partition("=")
    if not has_value:
        raise FedrhbError(f"--set takes KEY=VALUE, not {text!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value  # a bare word, as a shell leaves a string
