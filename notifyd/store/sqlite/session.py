"""Readers and transactions on SQLite."""

import math
import sqlite3
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from operator import attrgetter
from time import monotonic, thread_time
from types import NoneType, coroutine
from typing import Any, cast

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


# What is wanted of a statement's cursor, its SQL and its parameters.
Statement = tuple[Callable[[sqlite3.Cursor], Any], str, Params]
_ROWS, _COUNT, _SEQ = sqlite3.Cursor.fetchall, attrgetter("rowcount"), attrgetter("lastrowid")


class SqliteTransaction(Transaction):
    def __init__(self, connection: sqlite3.Connection, is_in_step: bool = False) -> None:
        Transaction.__init__(self)
        self.connection = connection
        self.is_in_step = is_in_step

    @coroutine
    def all(self, sql: str, params: Params = ()) -> Generator[Statement, Any, Any]:
        if self.is_in_step:
            return (yield _ROWS, sql, params)
        return self.connection.execute(sql, params).fetchall()

    def execute(self, sql: str, params: Params = ()) -> Awaitable[int]:
        return self._write(_COUNT, sql, params)

    def insert(self, sql: str, params: Params) -> Awaitable[int]:
        return self._write(_SEQ, sql, params)

    @coroutine
    def _write(
        self, read: Callable[[sqlite3.Cursor], int], sql: str, params: Params
    ) -> Generator[Statement, Any, Any]:
        self.has_written = True
        if self.is_in_step:
            return (yield read, sql, params)
        return read(self.connection.execute(sql, params))

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        self.has_written = True
        self.connection.executemany(sql, rows)

    async def _in_step(self, parts: Sequence[Awaitable[Any]]) -> list[Any]:
        return in_step(self.connection, parts)


def in_step(
    connection: sqlite3.Connection, parts: Sequence[Awaitable[Any]], most_seconds: float = math.inf
) -> list[Any]:
    """Each part's result, or the exception that it raised. The parts must not depend on one another.

    All run until they yield their next statement, then all those statements run, and so on. The same short stretch
    of code many times over stays in the processor's caches, which saves about a quarter of the time.
    """
    runners = cast(Sequence[Generator[Statement, Any, Any]], parts)
    results: list[Any] = [None] * len(runners)
    execute = connection.cursor().execute
    give_up_at, cpu_before = monotonic() + most_seconds, thread_time()
    answers: list[tuple[int, Any]] = [(number, None) for number in range(len(runners))]
    try:
        while answers:
            asked = []
            for number, answer in answers:
                try:
                    if isinstance(answer, Exception):
                        asked.append((number, runners[number].throw(answer)))
                    else:
                        asked.append((number, runners[number].send(answer)))
                except StopIteration as done:
                    results[number] = done.value
                except Exception as error:
                    results[number] = _unless_fatal(connection, error)
                # The second clock costs a system call, but is not fooled by a busy machine.
                if monotonic() > give_up_at and thread_time() - cpu_before > most_seconds:
                    raise TooSlow
            answers = []
            for number, (read, sql, params) in asked:
                try:
                    answers.append((number, read(execute(sql, params))))
                except Exception as error:
                    answers.append((number, _unless_fatal(connection, error)))
    finally:
        for runner in runners:
            runner.close()
    return results


def _unless_fatal(connection: sqlite3.Connection, error: Exception) -> Exception:
    if is_fatal(connection, error):
        raise error
    return error


class TooSlow(Exception):
    """The parts were stopped half-way."""


def is_fatal(connection: sqlite3.Connection, error: Exception) -> bool:
    """A full or failing disk, or a lack of memory, can undo the whole transaction."""
    return not connection.in_transaction or type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)
