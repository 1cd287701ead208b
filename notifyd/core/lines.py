"""Lines: the deliveries that must keep their order, being for one recipient in one lane."""

import zlib

from notifyd.addresses import fold
from notifyd.core.context import Core

# The low bits of a line stand for the person alone. On several nodes they are the lock that work on any of
# that person's lines takes. Two people who share a lock only take turns.
_LOCK_BITS = 0xFFFF


def lock_of(user_id: str | None, address: str | None = None) -> int:
    return zlib.crc32((user_id or fold(address or "")).encode()) & _LOCK_BITS


def lock_of_line(line: int) -> int:
    return line & _LOCK_BITS


def line_of(
    core: Core, lane: str, user_id: str | None, address: str | None = None, device_id: str | None = None
) -> int:
    recipient = (
        ("device", device_id) if device_id else ("user", user_id) if user_id else ("to", fold(address or ""))
    )
    line = int.from_bytes(core.signer.digest("line", lane, *recipient)[:8], "big", signed=True)
    return line & ~_LOCK_BITS | lock_of(user_id, address)
