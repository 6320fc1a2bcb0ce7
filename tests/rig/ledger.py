"""An account of every update, kept outside the product.

A tap on the aggregator's connection sees what arrives and what is acknowledged, and the input and
output of each merge go to a file.
"""

import hashlib
import json
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from edge_sdk.errors import Refusal
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Ack, Part, Report, Welcome
from edge_sdk.wire.seal import unseal


def _digest(content):
    return hashlib.sha256(content).hexdigest()


def published(packet):
    """Topic and payload if this is a PUBLISH at QoS 1, else None."""
    if packet[0] & 0xF6 != 0x32:
        return None
    start = next(place for place in range(1, 5) if packet[place] < 0x80) + 3
    end = start + int.from_bytes(packet[start - 2 : start])
    return packet[start:end].decode(), packet[end + 2 :]


class Ledger:
    def __init__(self, file: Path, identities, *, once_a_round):
        self.file = file
        self._once_a_round = once_a_round
        self.updates = {}
        """Round and digest, by device and serial."""
        self.acknowledged = set()
        self.refused = {}
        self.faults = []
        self._keys = {identity.name: identity.device_key for identity in identities}
        self._parts = defaultdict(dict)

    def tap(self, from_aggregator, packet):
        """For Proxy's `rewrite`."""
        topic, frame = published(packet) or ("", b"")
        *_, kind, device = ["", *topic.split("/")]
        if kind in ("u", "d") and device in self._keys:
            with suppress(Refusal):
                content = unseal(self._keys[device], topic, frame)
                self._note(device, content, from_aggregator)
        return [packet]

    def _note(self, device, content, from_aggregator):
        match (messages.from_aggregator if from_aggregator else messages.from_device)(content):
            case Part(parcel, index, count, piece) if not from_aggregator:
                parts = self._parts[device, parcel]
                parts[index] = piece
                if len(parts) == count:
                    self._note(device, b"".join(parts[i] for i in range(count)), False)
            case Report(serial, round_, update=bytes(update)):
                entry = round_, _digest(update)
                if self.updates.setdefault((device, serial), entry) != entry:
                    self.faults.append(f"{device} used serial {serial} for two updates")
            case Ack(serial, refusal) if refusal:
                self.refused[device, serial] = refusal
            case Ack(serial) | Welcome(stored=serial) if serial:
                self.acknowledged.add((device, serial))

    def merges(self):
        """By round. A merge that a kill cut short is done again, and the last one stands."""
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        return {entry["round"]: entry for entry in map(json.loads, lines)}

    def audit(self, final_sha256):
        """Everything that is wrong, once the job has finished."""
        merges = [entry for _, entry in sorted(self.merges().items())]
        merged = Counter(tuple(update) for entry in merges for update in entry["updates"])
        faults = list(self.faults)
        for device, serial in sorted(self.acknowledged - self.refused.keys()):
            if not merged[(device, *self.updates[device, serial])]:
                faults.append(f"{device}'s acknowledged update {serial} was never merged")
        turns = Counter(update[:2] for update in merged.elements()) if self._once_a_round else merged
        faults += [
            f"{device}'s round {turn} was merged {n} times"
            for (device, turn, *_), n in turns.items()
            if n > 1
        ]
        # Each merge must feed the next, or a recorded one may not have reached the final model.
        for entry, following in zip(merges, [*(e["before"] for e in merges[1:]), final_sha256], strict=True):
            if entry["after"] != following:
                faults.append(f"the model of round {entry['round']} was not built upon")
        return faults


def record_merges(file):
    """In the aggregator's process."""
    from edge_server import aggregator

    rules_for = aggregator.rules_for

    class Recording:
        def __init__(self, *arguments):
            self._rules = rules_for(*arguments)

        def __getattr__(self, name):
            return getattr(self._rules, name)

        def merge(self, merge, memory):
            merged = self._rules.merge(merge, memory)
            after = self._rules.apply(merge.model, merged.change) if merged.change else merge.model
            entry = {
                "round": merge.round,
                "updates": [
                    (c.device, merge.round - c.age, _digest(c.payload())) for c in merge.contributions
                ],
                "before": _digest(merge.model.tobytes()),
                "after": _digest(after.tobytes()),
            }
            with Path(file).open("ab", buffering=0) as lines:
                lines.write(json.dumps(entry).encode() + b"\n")
            return merged

    aggregator.rules_for = Recording
