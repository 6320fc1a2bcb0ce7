"""An enrolled device whose every message the test writes."""

import itertools

from edge_sdk.bundle import bundle_id
from edge_sdk.data.source import open_source
from edge_sdk.mqtt.hub import Received
from edge_sdk.policy.contract import Reason
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Ack, Figures, Hello, Profile, Report, Welcome
from edge_sdk.wire.seal import seal, unseal
from edge_sdk.wire.topics import Publish
from rig.listening import collect, connect


class Puppet:
    def __init__(self, hub, fleet, name):
        self._hub, self._fleet, self._name = hub, fleet, name
        self._key, self._numbers = fleet.identities[name].device_key, itertools.count(1)
        self._link = connect(hub, fleet.broker, name, fleet.topics.down(name))
        fleet.until(lambda: fleet.status().get("state") == "waiting")
        sums = open_source([fleet.folder / f"{name}.npz"]).sums(fleet.home.bundle.schema)
        self._ask(
            Hello(1, b"link", bundle_id(fleet.home.bundle_content), False, 1, Profile(), sums=sums), Welcome
        )

    def upload(self, round_, update, samples=100):
        """Why the aggregator refused it; empty if it did not."""
        self._fleet.until_round(round_)
        figures = Figures(1, 0, 1, 1).packed()
        return self._ask(
            Report(next(self._numbers), round_, Reason.ALWAYS, figures, samples, update), Ack
        ).refusal

    def leave(self):
        """Claim to hold the final model, so that the aggregator does not wait to hand it over."""
        fleet = self._fleet
        fleet.until(lambda: fleet.status()["state"] == "finished")
        self._send(
            Hello(2, b"link", bundle_id(fleet.home.bundle_content), True, fleet.job.rounds + 1, Profile())
        )
        self._link.close()

    def _send(self, message):
        up = self._fleet.topics.up(self._name)
        self._link.publish(Publish(up, seal(self._key, up, messages.encode(message))))

    def _ask(self, message, kind):
        self._send(message)
        while True:
            for _, topic, frame in collect(self._hub, Received):
                if isinstance(answer := messages.from_aggregator(unseal(self._key, topic, frame)), kind):
                    return answer
