"""Leases, reservations and news, all kept by PostgreSQL."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import structlog
from pydantic_core import from_json

from notifyd.clock import Clock
from notifyd.model import dump, load
from notifyd.store import deliveries
from notifyd.store.cluster import LEASE, Cluster, Node
from notifyd.store.deliveries import Candidate
from notifyd.store.postgres.connecting import FAULTS, Address, Connection, stored_format
from notifyd.store.postgres.session import PostgresTransaction
from notifyd.store.postgres.writer import CHANNEL, PostgresWriter
from notifyd.store.schema import migrations
from notifyd.store.session import Reader, Transaction
from notifyd.store.writer import ResultT

log = structlog.get_logger()

RESERVED_FOR = 5.0
_NOW = "extract(epoch FROM clock_timestamp())::float8"
_ALIVE = f"seen_at > {_NOW} - {LEASE}"

# A reservation that is lost in a crash costs nothing, so it is not worth a sync.
_RESERVE = f"""
    UPDATE deliveries SET node = $1, reserved_until = $3::float8 + {RESERVED_FOR} WHERE seq = ANY(ARRAY(
        SELECT seq FROM deliveries
        WHERE lane = $2 AND head = 1 AND status = 'queued' AND next_attempt_at <= $3 AND seq <> ALL($5::int8[])
            AND (node IS NULL OR node = $1 OR coalesce(reserved_until, 0) < $3)
        ORDER BY next_attempt_at, seq LIMIT $4 FOR UPDATE SKIP LOCKED
    )) AND set_config('synchronous_commit', 'off', true) = 'off'
    RETURNING {deliveries.CANDIDATE_COLUMNS}
"""


class PostgresCluster(Cluster):
    def __init__(self, node: str, address: Address, pool: Any, writer: PostgresWriter, clock: Clock) -> None:
        super().__init__(node)
        self._address = address
        self._pool = pool
        self._writer = writer
        self._clock = clock
        self._format = len(migrations("postgres"))
        self._line: Connection | None = (
            None  # for the heartbeat and for news, so that neither waits behind work
        )
        self._renewed_at = -LEASE
        self._best_round_trip = 1.0

    def close(self) -> None:
        if self._line:
            self._line.terminate()

    @property
    def holds_lease(self) -> bool:
        return time.monotonic() < self._renewed_at + LEASE * 2 / 3

    async def heartbeat(self, about: dict[str, Any]) -> None:
        began_at = time.monotonic()
        try:
            async with asyncio.timeout(LEASE / 3):
                line = await self._listening_line()
                await self._set_clock(line)
                await line.execute(
                    f"INSERT INTO nodes VALUES ($1, {_NOW}, {_NOW}, $2)"
                    " ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, about = excluded.about",
                    self.node,
                    dump(about),
                )
                await line.execute(f"DELETE FROM nodes WHERE seen_at < {_NOW} - 3600")
                rows = await line.fetch(f"SELECT * FROM nodes WHERE {_ALIVE} ORDER BY started_at, id")
                version = await stored_format(line)
        except FAULTS as error:
            self.close()
            raise self._address.refusal(error) from None
        self.nodes = [Node(row[0], row[1], row[2], load(row[3])) for row in rows]
        self._renewed_at = began_at
        if version != self._format and not self._writer.refusal:
            self._writer.refusal = (
                f"its schema is now format {version}, and this node writes {self._format}; upgrade it"
            )
            log.error("another node has upgraded the database", error=self._writer.refusal)

    async def _listening_line(self) -> Connection:
        if self._line is None or self._line.is_closed():
            self._line = await self._address.connect()
            await self._line.add_listener(CHANNEL, self._hear)
            self._tell_watchers(["missed"])  # whatever was said while nobody listened
        return self._line

    async def _set_clock(self, line: Connection) -> None:
        """A reading that was slow to come back says little, unless it shows the clock to be far out."""
        asked_at = time.time()
        database_time = await line.fetchval(f"SELECT {_NOW}")
        round_trip = time.time() - asked_at
        correction = database_time - (asked_at + round_trip / 2)
        self._best_round_trip *= 1.1
        if round_trip < self._best_round_trip or abs(correction - self._clock.correction) > round_trip:
            self._clock.correction, self._best_round_trip = correction, round_trip

    def _hear(self, connection: Connection, pid: int, channel: str, news: str) -> None:
        node, *topics = from_json(news)
        if node != self.node:
            self._tell_watchers(topics)

    def _tell_watchers(self, topics: list[str]) -> None:
        for watcher in self.watchers:
            watcher(topics)

    async def orphans(self, db: Reader) -> list[int]:
        living = f"SELECT id FROM nodes WHERE {_ALIVE}"
        sql = f"SELECT seq FROM deliveries WHERE status = 'sending' AND coalesce(node, '') NOT IN ({living})"
        return [seq for (seq,) in await db.all(sql)]

    async def reserve(self, lane: str, now: float, limit: int, held: Collection[int]) -> list[Candidate]:
        try:
            rows = await self._pool.fetch(_RESERVE, self.node, lane, now, limit, list(held))
        except FAULTS as error:
            raise self._address.refusal(error) from None
        return sorted((Candidate(*row) for row in rows), key=lambda found: (found.ready_at, found.seq))

    async def leave(self, reserved: Collection[int]) -> None:
        give_back = (
            "UPDATE deliveries SET reserved_until = NULL WHERE seq = ANY(ARRAY("
            "SELECT seq FROM deliveries WHERE seq = ANY($1::int8[]) AND node = $2 FOR UPDATE SKIP LOCKED))"
        )
        with suppress(*FAULTS):  # both run out by themselves
            await self._pool.execute(give_back, list(reserved), self.node)
            await self._pool.execute("DELETE FROM nodes WHERE id = $1", self.node)

    async def aside(self, lock: str, work: Callable[[Transaction], Awaitable[ResultT]]) -> ResultT:
        key = zlib.crc32(lock.encode()) >> 1
        begin = f"BEGIN; SET LOCAL synchronous_commit = off; SELECT pg_advisory_xact_lock(2, {key})"
        try:
            async with self._pool.acquire() as connection:  # which rolls back what is left open
                await connection.execute(begin)
                result = await work(PostgresTransaction(connection))
                await connection.execute("COMMIT")
                return result
        except FAULTS as error:
            raise self._address.refusal(error) from None
