"""Two ways to join aggregator and crews. The same bytes pass in both."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Hub
from edge_server.aggregator import Aggregator
from edge_server.service import Service
from edge_simulator.cast import Script
from edge_simulator.crews import Crew, echo_of
from edge_simulator.direct_crew import Echo, Frame, Wave
from edge_simulator.worker import Play, Start

Troupe = Sequence[tuple[Crew, Script]]
_WAVE_BYTES = 2**25


def run_on_broker(
    aggregator: Aggregator, troupe: Troupe, broker: Broker, watch: Callable[[], None], *, shared: bool
) -> None:
    """A `shared` broker outlasts the simulation."""
    listeners = ThreadPoolExecutor(len(troupe))
    endings: list[Future[Echo | None]] = []

    def play(crew: Crew, script: Script) -> Echo | None:
        crew.ask(Start(script, broker))
        return echo_of(crew)

    def tend() -> None:
        if service.connected and not endings:  # any earlier, and the first hellos would go unheard
            endings.extend(listeners.submit(play, crew, script) for crew, script in troupe)
        ended = [ending.result() for ending in endings if ending.done()]  # raises what ended a crew
        if len(ended) == len(troupe) and aggregator.finished:
            service.stop()  # every device has the model, even if its last word was lost
        watch()

    try:
        with Hub() as hub:
            service = Service(aggregator, hub, broker)
            try:
                service.run(tend)
            finally:
                if shared:
                    service.erase_status()
    finally:
        listeners.shutdown(wait=False)


def run_direct(aggregator: Aggregator, troupe: Troupe, watch: Callable[[], None]) -> None:
    """In virtual time. Frames reach the aggregator in order of time and topic, whichever crew sent them;
    what it sends is held, and handed over in one wave, until the next timer is due."""
    for crew, script in troupe:
        crew.ask(Start(script, None))
    for crew, _ in troupe:
        echo_of(crew)
    topics = aggregator.post.topics
    crew_of = {
        topics.down(role.identity.name): i for i, (_, script) in enumerate(troupe) for role in script.roles
    }
    arrivals: list[tuple[float, str, int, bytes]] = []
    order = itertools.count()
    held: list[Frame] = []
    now = crews_wake_at = 0.0
    held_bytes = 0

    def send_wave() -> float:
        mail: list[list[Frame]] = [[] for _ in troupe]
        for frame in held:
            for box in mail if frame.topic == topics.everyone else [mail[crew_of[frame.topic]]]:
                box.append(frame)
        held.clear()
        for (crew, _), frames in zip(troupe, mail, strict=True):
            crew.ask(Play(Wave(now, frames)))
        echoes = [echo for crew, _ in troupe if (echo := echo_of(crew))]
        for frame in itertools.chain.from_iterable(echo.frames for echo in echoes):
            heapq.heappush(arrivals, (frame.time, frame.topic, next(order), frame.payload))
        return min(echo.wake_at for echo in echoes)

    while not aggregator.done:
        aggregator_wakes_at = aggregator.wake_at
        timer = min(aggregator_wakes_at, crews_wake_at)
        if aggregator_wakes_at <= now:
            aggregator.work(now)
            watch()
        elif arrivals and arrivals[0][0] <= max(timer, now) and held_bytes < _WAVE_BYTES:
            time, topic, _, payload = heapq.heappop(arrivals)
            now = max(now, time)
            aggregator.receive(topic, payload, now)
        elif held or crews_wake_at <= now:
            crews_wake_at, held_bytes = send_wave(), 0
        else:
            now = timer
        for topic, payload, _ in aggregator.drain():
            held.append(Frame(now, topic, payload))
            held_bytes += len(payload)
    aggregator.stop()
