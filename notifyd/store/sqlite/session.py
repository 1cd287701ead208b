"""Readers and transactions on SQLite."""

import sqlite3
from collections.abc import Iterable
from types import NoneType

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

    async def one(self, sql: str, params: Params = ()) -> Row | None:
        rows = self.connection.execute(sql, params).fetchall()
        return rows[0] if rows else None


class SqliteTransaction(DirectReader, Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        Transaction.__init__(self)
        self.connection = connection

    async def execute(self, sql: str, params: Params = ()) -> int:
        return self.connection.execute(sql, params).rowcount

    async def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        self.connection.executemany(sql, rows)

    async def insert(self, sql: str, params: Params) -> int:
        return self.connection.execute(sql, params).lastrowid or 0
