"""When the wall clock is set back, what was already due moves back with it, so it neither waits nor is overtaken."""

from collections.abc import Callable

import structlog

from notifyd.chore import Chore
from notifyd.core import Core
from notifyd.store import Rank, Transaction, deliveries

log = structlog.get_logger()


class ClockSteps:
    def __init__(self, core: Core, on_step: Callable[[float], None]) -> None:
        self.chore = Chore("clock", core.clock, self._follow)
        self._core = core
        self._on_step = on_step

    async def start(self) -> None:
        """It may also have been set back while the daemon was stopped."""
        clock = self._core.clock
        clock.on_step_back = self.chore.wake
        clock.hold_at(await deliveries.latest_arrival(self._core.db.lookups))
        await self._follow()

    async def _follow(self) -> None:
        clock, seconds = self._core.clock, 0.0

        async def move_back(tx: Transaction) -> None:
            nonlocal seconds
            held_at, seconds = clock.now(), clock.let_go()
            await deliveries.move_back(tx, held_at, seconds)

        if clock.is_held:
            await self._core.db.write(move_back, Rank.CONSENT)
            log.warning("the clock was set back", seconds=round(seconds, 1))
            self._on_step(seconds)
