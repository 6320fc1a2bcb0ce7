"""Whether the broker lets a client in, and whether the aggregator knows a device's key."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from edge_sdk.enrolment import Identity
from edge_sdk.errors import FedrhbError, Refusal
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Hub, Link, Received
from edge_sdk.profiling import probe_kbit_s
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Hello, Profile, Welcome
from edge_sdk.wire.seal import seal, unseal
from edge_sdk.wire.topics import Publish, Topics


class _JobState(msgspec.Struct):
    state: str = "offline"


def _open(hub: Hub, broker: Broker, *subscriptions: str) -> Link:
    return hub.open(broker, f"fedrhb-doctor-{secrets.token_hex(4)}", subscriptions, patient=False)


def check_broker(broker: Broker, identity: Identity | None) -> Iterator[str]:
    with Hub() as hub:
        link = _open(hub, broker)
        while not hub.poll(1):
            pass
        yield f"connected to {broker}" + (
            ", and its certificate is trusted" if broker.tls else ", without TLS"
        )
        if identity and (kbit_s := probe_kbit_s(hub, link, Topics(identity.job).probe(identity.name))[0]):
            yield f"about {float(f'{kbit_s:.2g}'):,.0f} kbit/s upwards"


def check_credentials(broker: Broker, identity: Identity, timeout: float) -> Iterator[str]:
    """Hello number 0 is always a repeat, which the aggregator answers and otherwise ignores."""
    topics, name, token = Topics(identity.job), identity.name, os.urandom(4)
    hello = messages.encode(Hello(0, token, b"", False, 0, Profile()))
    question = Publish(topics.up(name), seal(identity.device_key, topics.up(name), hello))
    state = "offline"
    with Hub() as hub:
        link = _open(hub, broker, topics.down(name), topics.status)
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            for event in hub.poll(remaining):
                with suppress(Refusal, msgspec.DecodeError):
                    match event:
                        case Connected():
                            link.publish(question)
                        case Received(_, topics.status, payload):
                            state = msgspec.json.decode(payload, type=_JobState).state
                        case Received(_, topic, payload):
                            answer = messages.from_aggregator(unseal(identity.device_key, topic, payload))
                            if isinstance(answer, Welcome) and answer.link == token:
                                yield f"the aggregator of {identity.job} knows {name}'s key"
                                return
    if state == "finished":
        raise FedrhbError(f"job {identity.job} has finished, and its aggregator has stopped")
    if state == "offline":
        raise FedrhbError(
            f"the aggregator of {identity.job} does not answer: start `fedrhb server` on this broker, "
            f"and check that the broker's ACLs let {name} use {topics.up(name)} and {topics.down(name)}"
        )
    raise FedrhbError(
        f"the aggregator of {identity.job} is running but does not answer {name}: it was revoked or its file "
        f"is out of date (enroll it again), or the broker's ACLs deny {topics.up(name)}"
    )
