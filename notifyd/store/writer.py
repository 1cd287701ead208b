"""The one task that writes. Jobs that arrive together share a transaction and a sync."""

import asyncio
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Any, TypeVar

import structlog

from notifyd.errors import Refusal
from notifyd.store import counters, stats
from notifyd.store.session import Transaction

log = structlog.get_logger()

ResultT = TypeVar("ResultT")
KeyT = TypeVar("KeyT")

GROUP_SECONDS = 0.015  # a group's statements hold the event loop, so it stops taking jobs after this long
MOST_WAITING = 10_000
LOCK_PATIENCE = 3.0  # another program, such as the sqlite3 shell, may hold the write lock
WIPE_INTERVAL = 0.5  # the log is emptied at most this often


class Rank(IntEnum):
    """The order of jobs within a group. Consent comes first, so that no claim commits after an opt-out."""

    CONSENT = 0
    URGENT = 1
    DISPATCH = 2
    NORMAL = 3
    BULK = 4


@dataclass(slots=True)
class Job:
    work: Callable[[Transaction], Awaitable[Any]]
    future: asyncio.Future[Any]
    transaction: Transaction | None = None
    result: Any = None
    error: Exception | None = None


def _add_up(changes: Iterable[list[tuple[KeyT, str, int]]]) -> dict[tuple[KeyT, str], int]:
    totals: dict[tuple[KeyT, str], int] = {}
    for (key, name, change), times in Counter(chain.from_iterable(changes)).items():
        totals[key, name] = totals.get((key, name), 0) + change * times
    return totals


class Writer:
    """Statements run on the event loop, where they take microseconds; only the sync goes to a thread."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.fault: str | None = None  # why the last group could not be stored
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sync")
        self._waiting: list[deque[Job]] = [deque() for _ in Rank]
        self._woken = asyncio.Event()
        self._closing = False
        self._wipe_due = True  # the last run may have ended between a wipe and its checkpoint
        self._wiped_at = -WIPE_INTERVAL
        self._task = asyncio.create_task(self._run(), name="writer")

    def submit(
        self, work: Callable[[Transaction], Awaitable[ResultT]], rank: Rank
    ) -> asyncio.Future[ResultT]:
        if self._closing or len(self._waiting[rank]) >= MOST_WAITING:
            raise Refusal("unavailable", "the daemon is stopping or overloaded; try again", retry_after=1)
        job = Job(work, asyncio.get_running_loop().create_future())
        self._waiting[rank].append(job)
        self._woken.set()
        return job.future

    async def close(self) -> None:
        self._closing = True
        self._woken.set()
        await self._task
        self._thread.shutdown()
        self._connection.close()

    async def _run(self) -> None:
        while not self._closing or any(self._waiting):
            if any(self._waiting):
                await self._write_group()
                await asyncio.sleep(0)  # a group that changed nothing has not let the loop run yet
            if self._wipe_due and time.monotonic() >= self._wiped_at + WIPE_INTERVAL:
                await self._empty_log()
            if not any(self._waiting) and not self._closing:
                await self._idle()

    async def _idle(self) -> None:
        self._woken.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(WIPE_INTERVAL if self._wipe_due else None):
                await self._woken.wait()

    async def _write_group(self) -> None:
        group: list[Job] = []
        try:
            await self._begin()
            changes_before = self._connection.total_changes
            await self._run_jobs(group)
            if self._connection.total_changes == changes_before:
                self._connection.commit()
            else:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.commit)
                self._set_fault(None)
        except sqlite3.Error as error:
            self._fail(group or self._take_all(), error)
        for job in group:
            self._answer(job)

    async def _begin(self) -> None:
        give_up = time.monotonic() + LOCK_PATIENCE
        while True:
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                    raise
            await asyncio.sleep(0.01)

    async def _run_jobs(self, group: list[Job]) -> None:
        deadline = time.monotonic() + GROUP_SECONDS
        for waiting in self._waiting:
            while waiting:  # at least one job of each rank, so that none starves
                job = waiting.popleft()
                group.append(job)
                await self._run_job(job)
                if time.monotonic() > deadline:
                    break
        done = [job.transaction for job in group if job.transaction]
        await counters.add(Transaction(self._connection), _add_up(each.counts for each in done))
        await stats.add(Transaction(self._connection), _add_up(each.samples for each in done))

    async def _run_job(self, job: Job) -> None:
        transaction = Transaction(self._connection)
        self._connection.execute("SAVEPOINT job")
        try:
            job.result = await job.work(transaction)
            job.transaction = transaction
        except Exception as error:
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise  # a full or failing disk may have undone the whole transaction
            job.error = error
            self._connection.execute("ROLLBACK TO job")
        self._connection.execute("RELEASE job")

    def _take_all(self) -> list[Job]:
        jobs = [job for waiting in self._waiting for job in waiting]
        for waiting in self._waiting:
            waiting.clear()
        return jobs

    def _fail(self, jobs: list[Job], error: sqlite3.Error) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()
        self._set_fault(str(error))
        for job in jobs:
            job.transaction = None
            job.error = Refusal("unavailable", f"the database cannot be written: {error}", retry_after=5)
            self._answer(job)

    def _answer(self, job: Job) -> None:
        if job.transaction:
            self._wipe_due |= job.transaction.wiped
            for callback in job.transaction.callbacks:
                try:
                    callback()
                except Exception:
                    log.exception("a step after a commit failed")
        if job.future.done():  # the caller has gone
            return
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)

    def _set_fault(self, fault: str | None) -> None:
        if fault and not self.fault:
            log.error("cannot write to the database", error=fault)
        elif self.fault and not fault:
            log.info("the database can be written again")
        self.fault = fault

    async def _empty_log(self) -> None:
        """Wiped content lives on in the write-ahead log until that is cut to nothing."""

        def checkpoint() -> bool:
            self._connection.execute("PRAGMA busy_timeout = 20")  # readers are short
            try:
                return bool(self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            finally:
                self._connection.execute("PRAGMA busy_timeout = 0")

        with suppress(sqlite3.Error):
            self._wipe_due = await asyncio.get_running_loop().run_in_executor(self._thread, checkpoint)
        self._wiped_at = time.monotonic()
