"""The providers of one channel or push platform, and the choice among them."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from notifyd.core import Core
from notifyd.dispatch.gate import Gate, Permit
from notifyd.dispatch.health import Health
from notifyd.model import Obstacle, channel_of
from notifyd.vocabulary import Priority

NO_PROVIDER = Obstacle("no_provider", words="the config has no provider for it")


@dataclass(slots=True)
class Way:
    """The outcome of a choice: a provider to use, if any, and what stood in the way of those before it."""

    gate: Gate | None
    health: Health | None
    obstacles: list[Obstacle]
    depends_on_address: bool  # other recipients of this route may be reachable

    @property
    def soonest(self) -> Obstacle:
        return min(self.obstacles, key=lambda obstacle: obstacle.until, default=NO_PROVIDER)


class Route:
    def __init__(self, core: Core, name: str) -> None:
        self.name = name
        self.channel = channel_of(name)
        self.gates: list[Gate] = []
        self._core = core
        self._clock = core.clock
        self._watchers: dict[Callable[[], None], None] = {}  # in the order in which they came

    def changed(self) -> None:
        for watcher in list(self._watchers):
            watcher()

    def choose(self, priority: Priority, address: str | None, after: str | None = None) -> Way:
        """The first usable provider, counting from the primary, or from the one `after` a provider that failed."""
        if self.channel in self._core.paused:
            return Way(None, None, [Obstacle("paused")], False)
        start = (
            next((index + 1 for index, gate in enumerate(self.gates) if gate.name == after), 0)
            if after
            else 0
        )
        now, obstacles, by_address = self._clock.now(), list[Obstacle](), False
        for gate in self.gates[start:] + self.gates[:start]:
            health = gate.health(origin := gate.provider.origin(address) if address else None)
            obstacle = gate.obstacle(priority, health, now)
            if obstacle is None:
                return Way(gate, health, obstacles, by_address)
            obstacles.append(obstacle)
            by_address |= origin is not None and obstacle.reason != "quota"
        return Way(None, None, obstacles, by_address)

    async def admit(self, way: Way, permit: Permit) -> bool:
        """Wait for the permit. False means choose again: its provider went down, or a better one may be back."""
        if permit.answer.done():
            return permit.answer.result()
        try:
            with self._watching(way.soonest.until, permit.turn_away) if way.obstacles else nullcontext():
                return await permit.answer
        except asyncio.CancelledError:
            if not permit.answer.cancelled() and permit.answer.result():
                permit.gate.release(permit)
            raise

    async def wait_for_change(self, until: float) -> None:
        changed = asyncio.Event()
        with self._watching(until, changed.set):
            await changed.wait()

    @contextmanager
    def _watching(self, until: float, on_change: Callable[[], None]) -> Iterator[None]:
        timer = self._clock.call_at(until, on_change) if until < math.inf else None
        self._watchers[on_change] = None
        try:
            yield
        finally:
            if timer:
                timer.cancel()
            del self._watchers[on_change]

    @property
    def is_down(self) -> bool:
        """None of its providers works. One that is only paused or out of quota does."""
        return self.channel not in self._core.paused and all(
            gate.health().breaker.state == "open" for gate in self.gates
        )
