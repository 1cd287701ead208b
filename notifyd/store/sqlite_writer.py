"""Group commit on SQLite. Statements run on the event loop, in microseconds; only the sync goes to a thread."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from notifyd.store.session import SqliteTransaction
from notifyd.store.writer import Job, Writer

GROUP_SECONDS = 0.015  # a group's statements hold the event loop, so it stops taking jobs after this long
LOCK_PATIENCE = 3.0  # another program, such as the sqlite3 shell, may hold the write lock
WIPE_INTERVAL = 0.5  # the log is emptied at most this often


class SqliteWriter(Writer):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sync")
        self._wipe_due = True  # the last run may have ended between a wipe and its checkpoint
        self._wiped_at = -WIPE_INTERVAL
        super().__init__()

    async def close(self) -> None:
        await super().close()
        self._thread.shutdown()
        self._connection.close()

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
            with suppress(sqlite3.Error):
                self._connection.rollback()
            self._fail(group or self._take_all(), str(error))
            return
        for job in group:
            self._wipe_due |= bool(job.transaction and job.transaction.wiped)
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
                group.append(waiting.popleft())
                await self._run_job(group[-1])
                if time.monotonic() > deadline:
                    break
        await self._write_counts(SqliteTransaction(self._connection), group)

    async def _run_job(self, job: Job) -> None:
        transaction = SqliteTransaction(self._connection)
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

    async def _between_groups(self) -> float | None:
        """Wiped content lives on in the write-ahead log until that is cut to nothing."""

        def checkpoint() -> bool:
            self._connection.execute("PRAGMA busy_timeout = 20")  # readers are short
            try:
                return bool(self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            finally:
                self._connection.execute("PRAGMA busy_timeout = 0")

        if self._wipe_due and time.monotonic() >= self._wiped_at + WIPE_INTERVAL:
            with suppress(sqlite3.Error):
                self._wipe_due = await asyncio.get_running_loop().run_in_executor(self._thread, checkpoint)
            self._wiped_at = time.monotonic()
        return WIPE_INTERVAL if self._wipe_due else None
