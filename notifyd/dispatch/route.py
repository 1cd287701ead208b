"""The providers of one channel or push platform, and the choice among them."""

import asyncio
import math
from dataclasses import dataclass

from notifyd.clock import Clock
from notifyd.dispatch.gate import Gate
from notifyd.dispatch.health import Health, Obstacle
from notifyd.vocabulary import Priority

NO_PROVIDER = Obstacle("no_provider", words="the config has no provider for it")


@dataclass(frozen=True, slots=True)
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
    def __init__(self, name: str, gates: list[Gate], clock: Clock) -> None:
        self.name = name
        self.gates = gates
        self._clock = clock

    def choose(self, priority: Priority, address: str | None, after: str | None = None) -> Way:
        """The first usable provider, counting from the primary, or from the one `after` a provider that failed."""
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

    async def wait_for_change(self, until: float) -> None:
        changed = asyncio.Event()
        for gate in self.gates:
            gate.watchers.add(changed.set)
        try:
            await self._clock.wait(changed, until if until < math.inf else None)
        finally:
            for gate in self.gates:
                gate.watchers.discard(changed.set)

    @property
    def is_down(self) -> bool:
        """None of its providers works. One that is only paused or out of quota does."""
        return all(gate.health().breaker.state == "open" for gate in self.gates)
