"""Readers and transactions on SQLite."""

import math
import sqlite3
from collections.abc import Awaitable, Iterable, Sequence
from time import monotonic, thread_time
from types import NoneType
from typing import Any

import aiosqlite

from notifyd.store.session import Params, Reader, Row, Transaction

# For anything but a number or a string, sqlite3 searches for an adapter, and a miss costs two exceptions.
sqlite3.register_adapter(NoneType, {None: None}.get)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)


class ThreadReader(Reader):
    """For lists and searches, which may touch many pages."""

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self.connection = connection

    async def all(self, sql: str, params: Params = ()) -> list[Row]:
        return [tuple(row) for row in await self.connection.execute_fetchall(sql, params)]


class DirectReader(Reader):
    """For look-ups by index. They take microseconds, far less than a hop to a thread, so they run in place."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    async def all(self, sql: str, params: Params = ()) -> list[Row]:
        return self.connection.execute(sql, params).fetchall()


class _Pause:
    """Awaiting it hands control to `in_step`."""

    __await__: Any = (None,).__iter__


_PAUSE = _Pause()


class SqliteTransaction(Transaction):
    def __init__(self, connection: sqlite3.Connection, is_in_step: bool = False) -> None:
        Transaction.__init__(self)
        self.connection = connection
        self.is_in_step = is_in_step

    async def all(self, sql: str, params: Params = ()) -> list[Row]:
        if self.is_in_step:
            await _PAUSE
        rows = self.connection.execute(sql, params).fetchall()
        if self.is_in_step:
            await _PAUSE
        return rows

    async def execute(self, sql: str, params: Params = ()) -> int:
        self.has_written = True
        if self.is_in_step:
            await _PAUSE
        changed = self.connection.execute(sql, params).rowcount
        if self.is_in_step:
            await _PAUSE
        return changed

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        self.has_written = True
        self.connection.executemany(sql, rows)

    async def insert(self, sql: str, params: Params) -> int:
        self.has_written = True
        if self.is_in_step:
            await _PAUSE
        seq = self.connection.execute(sql, params).lastrowid
        if self.is_in_step:
            await _PAUSE
        return seq or 0

    async def _in_step(self, parts: Sequence[Awaitable[Any]]) -> list[Any]:
        return in_step(parts)


def in_step(parts: Sequence[Awaitable[Any]], most_seconds: float = math.inf) -> list[Any]:
    """Each part's result, or the exception that it raised. The parts must not depend on one another.

    All run to their next statement, then all run that statement, and so on. The same short stretch of code many
    times over stays in the processor's caches, which saves about a quarter of the time.
    """
    results: list[Any] = [None] * len(parts)
    give_up_at, cpu_before = monotonic() + most_seconds, thread_time()
    running = {number: part.__await__() for number, part in enumerate(parts)}
    try:
        while running:
            for number, runner in list(running.items()):
                try:
                    next(runner)
                except StopIteration as done:
                    results[number] = done.value
                    del running[number]
                except Exception as error:
                    if is_fatal(error):
                        raise
                    results[number] = error
                    del running[number]
                # The second clock costs a system call, but is not fooled by a busy machine.
                if monotonic() > give_up_at and thread_time() - cpu_before > most_seconds:
                    raise TooSlow
    finally:
        for runner in running.values():
            runner.close()
    return results


class TooSlow(Exception):
    """The parts were stopped half-way."""


def is_fatal(error: Exception) -> bool:
    """A full or failing disk may have undone the whole transaction."""
    return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)
