"""Some of the devices on a real broker, one connection each."""

import heapq
import math
import time

from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Disconnected, Hub, Link, Received
from edge_simulator.cast import Script
from edge_simulator.virtual import VirtualDevice, devices_of

_WORK_BETWEEN_POLLS_S = 0.25


def play_on_broker(script: Script, broker: Broker) -> None:
    """Until every device has the final model."""
    with Hub() as hub:
        devices: dict[Link, VirtualDevice] = {}
        for device in devices_of(script):
            channel = device.core.channel
            devices[
                hub.open(broker, channel.client_id, channel.subscriptions, channel.new_will, patient=False)
            ] = device
        links = {device.name: link for link, device in devices.items()}
        timers: list[tuple[float, str]] = []
        timer_of: dict[str, float] = {}
        due: dict[Link, None] = {}
        playing = set(links)
        while playing:
            wait = 0 if due else min(timers[0][0] - time.monotonic(), 1) if timers else 1
            for event in hub.poll(max(wait, 0)):
                device = devices[event.link]
                match event:
                    case Received(_, topic, payload):
                        device.receive(topic, payload, time.monotonic())
                    case Connected():
                        device.core.on_connected()
                    case Disconnected():
                        device.core.on_disconnected()
                due[event.link] = None
            now = time.monotonic()
            while timers and timers[0][0] <= now:
                when, name = heapq.heappop(timers)
                if timer_of.get(name) == when:
                    del timer_of[name]
                    due[links[name]] = None
            while due and time.monotonic() < now + _WORK_BETWEEN_POLLS_S:
                del due[link := next(iter(due))]
                device = devices[link]
                device.work(time.monotonic())
                for publish in device.drain(time.monotonic()):
                    link.publish(publish)
                if device.core.done:
                    playing.discard(device.name)
                elif device.wake_at < timer_of.get(device.name, math.inf):
                    timer_of[device.name] = device.wake_at
                    heapq.heappush(timers, (device.wake_at, device.name))
