"""Deliveries that were under way at a crash go one at a time, so that only the guilty one is blamed again."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from notifyd.vocabulary import PRIORITIES, Priority


class Quarantine:
    """A lock that the most urgent waiter gets next."""

    def __init__(self) -> None:
        self._is_held = False
        self._waiting: dict[Priority, deque[object]] = {priority: deque() for priority in PRIORITIES}
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def alone(self, priority: Priority) -> AsyncIterator[None]:
        ticket = object()
        self._waiting[priority].append(ticket)
        try:
            while self._is_held or ticket is not next(line[0] for line in self._waiting.values() if line):
                await self._changed.wait()
        finally:
            self._waiting[priority].remove(ticket)
            self._wake()
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
