"""Run a device until the job ends. It resumes from its state folder."""

import argparse
import logging
import os
from pathlib import Path

from edge_sdk.errors import FedrhbError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("enrolment", type=Path, metavar="FILE", help="from `fedrhb enroll`")
    add("--data", nargs="+", action="extend", metavar="PATH", help="files, folders or globs; they may grow")
    add("--topic", help="take JSON readings from this MQTT topic instead")
    add("--topic-broker", metavar="URL", help="the broker that has the readings (default: the job's)")
    add("--state", type=Path, required=True, metavar="DIR", help="where it keeps its model and unsent work")
    add("--once", action="store_true", help="catch up, take one turn, deliver it and exit")
    add("--threads", type=int, default=1, metavar="N", help="for training (default: 1)")
    add("--nice", type=int, default=10, metavar="N", help="lower its priority to this, 0 to 19 (default: 10)")
    add("--policy", metavar="FILE.py:NAME", help="this device's copy of the job's outside policy")


def run(arguments: argparse.Namespace) -> None:
    if not (1 <= arguments.threads <= 256 and 0 <= arguments.nice <= 19):
        raise FedrhbError("--threads must be from 1 to 256, and --nice from 0 to 19")
    if hasattr(os, "nice"):
        os.nice(max(0, arguments.nice - os.nice(0)))

    from edge_sdk.device.runtime import Device
    from edge_sdk.mqtt.address import parse_broker

    logging.getLogger("fedrhb").setLevel(logging.INFO)
    status = Device(
        arguments.enrolment,
        state=arguments.state,
        data=arguments.data,
        topic=arguments.topic,
        topic_broker=parse_broker(arguments.topic_broker) if arguments.topic_broker else None,
        threads=arguments.threads,
        policy=arguments.policy,
    ).run(once=arguments.once)
    if status.model_sha256:
        print(f"{status.name} holds the model after round {status.round - 1}: sha256 {status.model_sha256}")
