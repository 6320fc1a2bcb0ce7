"""Crews on a Ray cluster. Its nodes need fedrhb, but neither the data files nor torch."""

import itertools
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import msgspec

from edge_sdk.errors import FedrhbError
from edge_simulator.crews import Crew
from edge_simulator.worker import Play, Player, Reply, Start

log = logging.getLogger(__name__)

_REPLACEMENTS = 5
_turns = itertools.count()


@contextmanager
def joined(address: str) -> Iterator[int]:
    """Yields the cluster's cores. It only ever joins: a head that Ray starts itself probes cloud services."""
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if not (place.hostname and place.port):
            raise ValueError("write HOST:PORT, as `ray start --head` prints it")
        with socket.create_connection((place.hostname, place.port), timeout=10) as probe:
            on_loopback = ip_address(probe.getpeername()[0]).is_loopback
    except (OSError, ValueError) as error:
        raise FedrhbError(f"cannot reach a Ray cluster at {address!r}: {error}") from error
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if on_loopback:  # otherwise Ray swaps loopback for the machine's outward address
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    ours = not ray.is_initialized()
    try:
        if ours:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise FedrhbError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        if not (cores := int(ray.cluster_resources().get("CPU", 0))):
            raise FedrhbError(f"the Ray cluster at {address} offers no CPUs")
        # Ray prints news of lost nodes, and standard output may have to be one JSON object.
        with redirect_stdout(sys.stderr) if ours else nullcontext():
            yield cores
    finally:
        if ours:
            ray.shutdown()


class RayCrew:
    """A crew is deterministic, so a lost one is brought back by replaying its requests to a new one."""

    def __init__(self) -> None:
        self._requests: list[Any] = []
        self._actor = self._new_actor()
        self._answer: Any = None

    def ask(self, request: Start | Play) -> None:
        import ray

        self._requests.append(ray.put(msgspec.msgpack.encode(request)))
        self._answer = self._actor.answer_bytes.remote(self._requests[-1])

    def reply(self) -> Reply:
        import ray
        from ray.exceptions import ActorUnschedulableError, ObjectLostError, RayActorError, RayError

        for _ in range(_REPLACEMENTS):
            try:
                return msgspec.msgpack.decode(ray.get(self._answer), type=Reply)
            except (RayActorError, ActorUnschedulableError, ObjectLostError):
                log.warning("a Ray worker was lost; another is replaying its devices")
            except RayError as error:
                return Reply(error=f"a Ray worker failed: {str(error).splitlines()[-1]}")
            self.close()
            self._actor = self._new_actor()
            for request in self._requests:
                self._answer = self._actor.answer_bytes.remote(request)
        return Reply(error="Ray workers keep dying: is this version of fedrhb installed on every node?")

    def close(self) -> None:
        import ray

        ray.kill(self._actor)

    @staticmethod
    def _new_actor() -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        cores = [node["NodeID"] for node in nodes for _ in range(int(node["Resources"].get("CPU", 0)))]
        if not cores:
            raise FedrhbError("the Ray cluster has no CPUs left")
        # Dealt over the cores but reserving none, so that other nodes can take on a lost one's crews.
        # Given a soft affinity, Ray often puts such an actor on another node.
        place = NodeAffinitySchedulingStrategy(sorted(cores)[next(_turns) % len(cores)], soft=False)
        return ray.remote(Player).options(num_cpus=0, scheduling_strategy=place).remote()


@contextmanager
def ray_crews(address: str, workers: int | None) -> Iterator[list[Crew]]:
    with joined(address) as cores:
        crews = [RayCrew() for _ in range(workers or cores)]
        try:
            yield [*crews]
        finally:
            for crew in crews:
                crew.close()
