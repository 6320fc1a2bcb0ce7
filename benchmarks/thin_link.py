"""A whole run over 64 kbit/s with 500 ms delay and cuts; and a 40 MB model through a 128 KB cap, with cuts.

python benchmarks/thin_link.py --data MNIST_FOLDER
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from edge_sdk.wire.seal import sign_bundle
from rig.fleet import Fleet, blobs, dealt
from rig.mosquitto import Mosquitto
from rig.proxy import Proxy

SHIPPED_TIMERS = {"fleet.retry_s": 20, "fleet.deadline_s": 600}


def bundle_bytes(fleet: Fleet) -> int:
    return len(sign_bundle(fleet.home.keys.signer, fleet.home.bundle_content).deflated)


def thin_link(stack: ExitStack, folder: Path, arguments: argparse.Namespace) -> None:
    mosquitto = stack.enter_context(Mosquitto(folder / "broker"))
    data = dealt(arguments.data, 3, 9_000)
    fleet = stack.enter_context(Fleet(folder, mosquitto.broker, *data, SHIPPED_TIMERS, model="cnn"))
    links = [stack.enter_context(Proxy(mosquitto.port, kbit_s=64, delay_s=0.5)) for _ in fleet.names]
    server, chance, cuts = fleet.server(), random.Random(0), 0
    for name, link in zip(fleet.names, links, strict=True):
        fleet.device(name, link.broker)
    while server.running:
        time.sleep(0.1)
        for link in links:
            if chance.random() < 0.1 / arguments.cut_every:
                link.cut()
                cuts += 1
    result = fleet.finish(timeout=300)
    print(
        f"64 kbit/s, 500 ms each way, {cuts} cuts: {result['rounds']} rounds in {result['wall_s']:.0f} s, "
        f"accuracy {result['metrics']['accuracy']:.2%}, one digest on every device; "
        f"{sum(link.bytes_up + link.bytes_down for link in links) / len(links):,.0f} bytes a device, "
        f"the bundle being {bundle_bytes(fleet):,}; "
        f"measured kbit/s: {[device['kbit_s'] for device in result['fleet'].values()]}",
        flush=True,
    )


def large_model(stack: ExitStack, folder: Path, _: argparse.Namespace) -> None:
    mosquitto = stack.enter_context(Mosquitto(folder / "broker", "max_packet_size 131072"))
    settings = SHIPPED_TIMERS | {"model.hidden": [3_160, 3_160]}
    options = {"model": "mlp", "policy": "fedavg", "rounds": 1, "lr": 1e-4}
    fleet = stack.enter_context(
        Fleet(folder, mosquitto.broker, [blobs(64, 0)], blobs(64, 1), settings, **options)
    )
    link = stack.enter_context(Proxy(mosquitto.port, kbit_s=100_000))
    size, bundle = 4 * fleet.home.bundle.model.parameters, bundle_bytes(fleet)
    fleet.server()
    fleet.devices(link.broker)
    # Half-way through the bundle, the update and the new model.
    for way, point in (("bytes_down", bundle / 2), ("bytes_up", size / 2), ("bytes_down", bundle + size / 2)):
        fleet.until(lambda way=way, point=point: getattr(link, way) > point, 600)
        link.cut()
    result = fleet.finish(timeout=600)
    print(
        f"a model of {size / 1e6:.1f} MB through a 128 KB cap, {len(link.connected_at) - 1} cuts: "
        f"{result['uploads']} upload in {result['wall_s']:.0f} s, one digest on both sides; "
        f"{link.bytes_up / 1e6:.1f} MB up for one model, {link.bytes_down / 1e6:.1f} MB down for another "
        f"and the bundle of {bundle / 1e6:.1f} MB"
    )


def main() -> None:
    cases = {"thin-link": thin_link, "large-model": large_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of IDX files")
    parser.add_argument("--cut-every", type=float, default=30, help="mean seconds between one link's cuts")
    parser.add_argument("--only", choices=cases)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else cases:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            cases[name](stack, Path(scratch), arguments)


if __name__ == "__main__":
    main()
