"""The archive folder: gzipped JSON Lines, a notification on each line. These functions block; use a thread."""

import gzip
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from notifyd.files import written_whole
from notifyd.model import Delivery, Notification, load
from notifyd.policy import statuses
from notifyd.signing import Signer
from notifyd.units import DAY, format_time

PATTERN = "????-??-??-*.jsonl.gz"
_DELIVERY_FIELDS = (
    "id",
    "channel",
    "address",
    "status",
    "reason",
    "attempts",
    "provider",
    "provider_ref",
    "last_error",
)


def record_of(signer: Signer, notification: Notification, deliveries: list[Delivery]) -> dict[str, Any]:
    """All but the content. `subjects` are keyed hashes, by which an export or an erasure finds the line."""
    subjects = {signer.address_subject(delivery.address) for delivery in deliveries if delivery.address}
    if notification.user_id:
        subjects.add(signer.user_subject(notification.user_id))
    return {
        "notification_id": notification.id,
        "created_at": format_time(notification.created_at),
        "status": statuses.best(delivery.status for delivery in deliveries),
        **{
            name: getattr(notification, name)
            for name in (
                "reason",
                "user_id",
                "category",
                "priority",
                "template_id",
                "caller",
                "idempotency_key",
            )
        },
        "skipped": load(notification.skipped),
        "deliveries": [
            {
                **{name: getattr(delivery, name) for name in _DELIVERY_FIELDS},
                "template_version": delivery.template_version,
                "history": [
                    {"at": format_time(at), "event": event, **said} for at, event, said in delivery.events()
                ],
            }
            for delivery in deliveries
        ],
        "subjects": sorted(subject.hex() for subject in subjects),
    }


def name_for(last: Notification) -> str:
    return f"{datetime.fromtimestamp(last.created_at, UTC):%Y-%m-%d}-{last.id}.jsonl.gz"


def write(path: Path, records: list[dict[str, Any]]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with written_whole(path) as draft:
        draft.write_bytes(gzip.compress(b"".join(to_json(record) + b"\n" for record in records), 6))


def read(path: Path) -> list[dict[str, Any]]:
    return [from_json(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def _mentioning(folder: Path, subjects: Collection[str]) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
    for path in sorted(folder.glob(PATTERN)):
        text = gzip.decompress(path.read_bytes())
        if len(subjects) > 20 or any(subject.encode() in text for subject in subjects):
            yield path, read(path)


def find(folder: Path, subject: bytes) -> list[dict[str, Any]]:
    found = (record for _, records in _mentioning(folder, [subject.hex()]) for record in records)
    return [record for record in found if subject.hex() in record.pop("subjects")]


def scrub(folder: Path, signer: Signer, erased: dict[bytes, float]) -> None:
    """Drop the lines of those who were erased after the line's own time."""
    erased_at = {subject.hex(): format_time(at) or "" for subject, at in erased.items()}

    def is_erased(record: dict[str, Any]) -> bool:
        # A user's mail goes with the user, not with an address that they may share.
        subjects = [signer.user_subject(record["user_id"]).hex()] if record["user_id"] else record["subjects"]
        return any(record["created_at"] <= erased_at.get(subject, "") for subject in subjects)

    for path, records in _mentioning(folder, erased_at):
        kept = [record for record in records if not is_erased(record)]
        if len(kept) < len(records):
            write(path, kept)


def expire(folder: Path, before: float) -> float | None:
    """Remove files whose newest notification is older. Returns the end of the oldest file's day."""
    for path in sorted(folder.glob(PATTERN)):
        day_end = datetime.fromisoformat(path.name[:10]).replace(tzinfo=UTC).timestamp() + DAY
        if day_end > before:
            return day_end
        path.unlink()
    return None
