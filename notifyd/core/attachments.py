"""Attachments: encoded once, stored in small steps, and removed once nothing can send them."""

import base64
from functools import partial
from typing import Any

from notifyd.chore import Chore
from notifyd.clock import Clock
from notifyd.errors import Refusal
from notifyd.model import new_id
from notifyd.providers.base import Attachment
from notifyd.store import Database, Rank, Transaction, uploads
from notifyd.units import HOUR

CHUNK_BYTES = 57 * 8192  # 57 bytes make one line of base64
UNCLAIMED_FOR = HOUR  # how long an upload outlives a crash that came before its notification was stored

# In a notification's body, each file is an object with id, filename, content_type and size.
StoredFile = dict[str, Any]


class Attachments:
    def __init__(self, clock: Clock, db: Database) -> None:
        self._clock = clock
        self._db = db
        self.janitor = Chore("attachments", clock, self._discard_due)

    async def upload(self, filename: str, content_type: str, content: bytes) -> StoredFile:
        """Store a file. It is thrown away again unless `keep` follows."""
        now = self._clock.now()
        upload_id = new_id(now)
        await self._db.write(
            partial(uploads.begin, upload_id=upload_id, discard_at=now + UNCLAIMED_FOR), Rank.BULK
        )
        self.janitor.wake(by=now + UNCLAIMED_FOR)
        for position, start in enumerate(range(0, len(content), CHUNK_BYTES)):
            data = base64.encodebytes(content[start : start + CHUNK_BYTES]).replace(b"\n", b"\r\n")
            await self._db.write(
                partial(uploads.add_chunk, upload_id=upload_id, position=position, data=data), Rank.BULK
            )
        return {"id": upload_id, "filename": filename, "content_type": content_type, "size": len(content)}

    async def keep(self, tx: Transaction, files: list[StoredFile]) -> None:
        for file in files:
            if not await uploads.set_discard_time(tx, file["id"], None):
                raise Refusal(
                    "unavailable", "the attachments took too long to store; try again", retry_after=1
                )

    async def discard(self, tx: Transaction, files: list[StoredFile]) -> None:
        for file in files:
            await uploads.set_discard_time(tx, file["id"], self._clock.now())
        tx.after_commit(self.janitor.wake)

    async def load(self, files: list[StoredFile]) -> list[Attachment]:
        loaded = [describe(file, await uploads.chunks(self._db.searches, file["id"])) for file in files]
        if any(len(file.chunks) < file.size / CHUNK_BYTES for file in loaded):
            raise Refusal("conflict", "an attachment is no longer stored")
        return loaded

    async def _discard_due(self) -> float | None:
        while found := await uploads.next_to_discard(self._db.lookups):
            upload_id, discard_at = found
            if discard_at > self._clock.now():
                return discard_at
            await self._db.write(partial(uploads.discard_some, upload_id=upload_id), Rank.BULK)
        return None


def describe(file: StoredFile, chunks: list[bytes] | None = None) -> Attachment:
    return Attachment(file["filename"], file["content_type"], file["size"], chunks or ())
