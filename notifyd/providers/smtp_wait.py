"""Waiting for an SMTP server, with a deadline."""

import asyncio


class Waiter:
    """Lets one task sleep until it is woken. It may also wake early, so wait in a loop.

    asyncio.timeout would set and cancel two timers for each mail. Here one timer serves many mails: it is
    left to run out, and is replaced only by a deadline that comes sooner.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[None] | None = None
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0

    def allow(self, seconds: float) -> None:
        """Set the time that the waits from now on have between them."""
        self._deadline = self._loop.time() + seconds

    def wait(self) -> asyncio.Future[None]:
        """Raises TimeoutError once the time is used up."""
        if self._loop.time() >= self._deadline:
            raise TimeoutError
        if not self._timer or self._deadline < self._timer_at:
            self.stop_timer()
            self._timer_at = self._deadline
            self._timer = self._loop.call_at(self._deadline, self._ring)
        self._woken = self._loop.create_future()
        return self._woken

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self.wake()
