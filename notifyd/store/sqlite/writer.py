"""Group commit on SQLite. Statements run on the event loop, in microseconds; only the sync goes to a thread."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from notifyd.store.sqlite.session import SqliteTransaction
from notifyd.store.writer import Job, Writer

GROUP_SECONDS = 0.015  # a group's statements hold the event loop, so it stops taking jobs after this long
LOCK_PATIENCE = 3.0  # another program, such as the sqlite3 shell, may hold the write lock
REBUILT_UP_TO_PAGES = 512  # 2 MB: a rebuild holds up all writing, for up to a tenth of a second a megabyte
WIPE_INTERVAL = 0.5  # the log is emptied at most this often


class SqliteWriter(Writer):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sync")
        self._since_savepoint: list[Job] = []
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
        if any(job.transaction and job.transaction.erased for job in group):
            await asyncio.get_running_loop().run_in_executor(self._thread, self._rebuild_if_small)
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
        self._connection.execute("SAVEPOINT jobs")
        self._since_savepoint.clear()
        for waiting in self._waiting:
            while waiting:  # at least one job of each rank, so that none starves
                group.append(waiting.popleft())
                await self._run_job(group[-1])
                if time.monotonic() > deadline:
                    break
        await self._write_counts(SqliteTransaction(self._connection), group)

    async def _run_job(self, job: Job) -> None:
        """A savepoint costs a copy of each page changed, so jobs that may be run twice share one."""
        transaction, changes_before = SqliteTransaction(self._connection), self._connection.total_changes
        try:
            job.result, job.transaction = await job.work(transaction), transaction
        except Exception as error:
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise  # a full or failing disk may have undone the whole transaction
            job.error, job.transaction = error, None
            if self._connection.total_changes != changes_before:
                await self._undo_and_redo_the_others()
            return
        self._since_savepoint.append(job)
        if job.recipients is None:
            self._move_savepoint()

    async def _undo_and_redo_the_others(self) -> None:
        others, self._since_savepoint = self._since_savepoint, []
        self._connection.execute("ROLLBACK TO jobs")
        for job in others:
            await self._run_job(job)
            self._move_savepoint()

    def _move_savepoint(self) -> None:
        self._connection.execute("RELEASE jobs")
        self._connection.execute("SAVEPOINT jobs")
        self._since_savepoint.clear()

    def _rebuild_if_small(self) -> None:
        """As SQLite moves rows between pages it can leave old copies in unused space, which no deletion zeroes."""
        with suppress(sqlite3.Error):
            if self._connection.execute("PRAGMA page_count").fetchone()[0] <= REBUILT_UP_TO_PAGES:
                self._connection.execute("VACUUM")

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
