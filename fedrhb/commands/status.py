"""Say what a device is doing, and why it has not uploaded."""

import argparse
from pathlib import Path

from edge_sdk.errors import FedrhbError, InUse
from edge_sdk.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state", type=Path, required=True, metavar="DIR", help="the device's state folder")
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    import msgspec

    from edge_sdk.device.status import STATUS, LocalStatus
    from edge_sdk.files import sole_use_of

    try:
        status = msgspec.json.decode((arguments.state / STATUS).read_bytes(), type=LocalStatus)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise FedrhbError(f"{arguments.state} holds no status: has `fedrhb device` run with it?") from error
    try:
        with sole_use_of(arguments.state, wait_s=0):
            running = status.connected = False
    except InUse:
        running = True
    if arguments.json:
        print(msgspec.json.encode({"running": running} | msgspec.structs.asdict(status)).decode())
        return
    lines = {
        "Device": f"{status.name}, {'running' if running else 'not running'}",
        "Broker": "connected" if status.connected else "not connected",
        "Waiting for": status.waiting_for if running else "",
        "Model": status.model_sha256 and f"after round {status.round - 1}, sha256 {status.model_sha256}",
        "Last turn": status.last_turn or "none yet",
        "Last upload": f"round {status.last_upload_round}" if status.last_upload_round else "none yet",
        "Problem": status.error,
    }
    for label, text in lines.items():
        if text:
            print(printable(f"{label + ':':13}{text}"))
