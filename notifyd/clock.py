"""The one source of time. Tests hand the daemon a clock that can jump."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# Timers run on the monotonic clock, which misses a suspend or a step of the wall clock.
# Waking once a minute while something is scheduled bounds how late that can make it.
LONGEST_TIMER = 60.0


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    correction = 0.0  # with several nodes, what makes this machine's time the database's

    def now(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time() + self.correction

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back at `when`. It may come early, so look at the time again."""
        delay = min(max(when - self.now(), 0.001), LONGEST_TIMER)
        return asyncio.get_running_loop().call_later(delay, callback)

    async def wait(self, event: asyncio.Event, until: float | None) -> None:
        """Wait for the event or the time, whichever is first, and clear the event. May return early."""
        timer = None if until is None else self.call_at(until, event.set)
        try:
            await event.wait()
        finally:
            event.clear()
            if timer:
                timer.cancel()

    async def sleep(self, seconds: float) -> None:
        until = self.now() + seconds
        while self.now() < until:
            await self.wait(asyncio.Event(), until)
