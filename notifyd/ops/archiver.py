"""Retention: old notifications move to the archive, and those who were erased leave it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from notifyd.chore import Chore
from notifyd.core import Core, outbox
from notifyd.files import written_whole
from notifyd.model import Delivery, Notification
from notifyd.ops import archive_files
from notifyd.store import (
    Rank,
    Reader,
    Transaction,
    deliveries,
    erasures,
    notifications,
    retention,
    search,
    snapshots,
    state,
)
from notifyd.units import HOUR
from notifyd.vocabulary import OPEN

log = structlog.get_logger()

PER_FILE = 5000
PER_READ = 100
PER_REMOVAL = 50
IN_PROGRESS = "archive file in progress"
SCRUBBED_UNTIL = "erased-until"  # a file beside the database, since each node has an archive of its own


class Archiver:
    """One chore does both jobs, so that an erasure cannot miss a file that is being written."""

    def __init__(self, core: Core) -> None:
        self.chore = Chore("archive", core.clock, self._work)
        self._core = core
        self._scrubbed = asyncio.Event()
        self._scrubbed_until: float | None = None
        self._next_pass_at = 0.0
        core.watchers.append(self._notice)

    async def scrub_soon(self, erased_at: float, patience: float) -> None:
        """A large archive takes longer than a caller waits; the work goes on, across restarts too."""
        self.chore.wake()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while (self._scrubbed_until or 0) < erased_at:
                    self._scrubbed.clear()
                    await self._scrubbed.wait()

    def _notice(self, delivery: Delivery) -> None:
        self.chore.wake(by=max(delivery.created_at + self._core.config.server.retention, self._next_pass_at))

    async def _work(self) -> float | None:
        core, server = self._core, self._core.config.server
        await self._scrub()
        if not core.leads:
            self._next_pass_at = core.clock.now() + 1
        elif core.clock.now() >= self._next_pass_at:
            if name := await state.get(core.db.lookups, IN_PROGRESS):
                await self._remove_archived(name)
            after_seq: int | None = 0
            while after_seq is not None:
                after_seq = await self._archive_one_file(after_seq)
                await self._scrub()
            # Passes are spaced out, so that steady traffic makes few files.
            self._next_pass_at = core.clock.now() + min(HOUR, server.retention / 10)
        keep = server.retention + server.archive_retention
        oldest_file = await asyncio.to_thread(
            archive_files.expire, server.archive_path, core.clock.now() - keep
        )
        times = [each.created_at + server.retention for each in await retention.oldest(core.db.lookups, 0, 1)]
        times += [oldest_file + keep] if oldest_file else []
        return max(min(times), self._next_pass_at) if times else None

    async def _scrub(self) -> None:
        core, server = self._core, self._core.config.server
        marker = server.data_dir / SCRUBBED_UNTIL
        if self._scrubbed_until is None:
            self._scrubbed_until = float(marker.read_text()) if marker.exists() else 0.0
        erased = dict(await erasures.since(core.db.searches, self._scrubbed_until))

        def scrub() -> None:
            archive_files.scrub(server.archive_path, core.signer, erased)
            snapshots.scrub_kept_copies(server.data_dir, core.signer, erased)
            with written_whole(marker) as draft:
                draft.write_text(repr(max(erased.values())))

        if erased:
            await asyncio.to_thread(scrub)
            self._scrubbed_until = max(erased.values())
            self._scrubbed.set()

    async def _is_ripe(self, db: Reader, notification: Notification, found: list[Delivery]) -> bool:
        """Ended, and untouched for as long as `retention`. A digest waits for its items to go first."""
        cutoff = self._core.clock.now() - self._core.config.server.retention
        if any(delivery.status in OPEN or delivery.changed_at > cutoff for delivery in found):
            return False
        return notification.created_at <= cutoff and not (
            notification.send_at and await retention.has_items(db, notification.seq)
        )

    async def _archive_one_file(self, after_seq: int) -> int | None:
        """Returns where to go on, or None at the end of what is old enough."""
        core, db = self._core, self._core.db.searches
        cutoff, last, is_end = core.clock.now() - core.config.server.retention, None, False
        records: list[dict[str, Any]] = []
        while len(records) < PER_FILE and not is_end:
            page = [
                each for each in await retention.oldest(db, after_seq, PER_READ) if each.created_at <= cutoff
            ]
            found, is_end = await search.deliveries_of(db, page), len(page) < PER_READ
            for notification in page:
                after_seq = notification.seq
                if await self._is_ripe(core.db.lookups, notification, found[notification.seq]):
                    records.append(
                        archive_files.record_of(core.signer, notification, found[notification.seq])
                    )
                    last = notification
        if last:
            # The name is stored first: after a crash, a file that exists tells which rows have still to go.
            name = archive_files.name_for(last)
            await core.db.write(partial(state.put, name=IN_PROGRESS, value=name), Rank.BULK)
            await asyncio.to_thread(archive_files.write, core.config.server.archive_path / name, records)
            await self._remove_archived(name)
            log.info("archived", notifications=len(records), file=name)
        return None if is_end else after_seq

    async def _remove_archived(self, name: str) -> None:
        core, path = self._core, self._core.config.server.archive_path / name

        async def remove(ids: list[str], tx: Transaction) -> None:
            for notification_id in ids:
                if notification := await notifications.by_id(tx, notification_id):
                    found = await deliveries.of_notification(tx, notification.deliveries_seq)
                    if await self._is_ripe(tx, notification, found):  # it may have been replayed meanwhile
                        await outbox.discard_attachments(core, tx, notification)
                        await retention.remove(tx, notification, [] if notification.digest_seq else found)

        records = await asyncio.to_thread(archive_files.read, path) if path.exists() else []
        ids = [record["notification_id"] for record in records]
        for start in range(0, len(ids), PER_REMOVAL):
            await core.db.write(partial(remove, ids[start : start + PER_REMOVAL]), Rank.BULK)
        await core.db.write(partial(state.put, name=IN_PROGRESS, value=None), Rank.BULK)
