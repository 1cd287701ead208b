"""The URLs that notifyd hands out, all built from `public_url`."""

from dataclasses import dataclass

from notifyd.config import GENERAL
from notifyd.core.context import Core


@dataclass(frozen=True, slots=True)
class Recipient:
    """Who an unsubscribe link is for. It holds the address only as a keyed hash."""

    category: str
    user_id: str | None
    address_subject: bytes | None


def unsubscribe_url(core: Core, category: str, user_id: str | None, address: str | None) -> str | None:
    """None where there is nothing to leave, or no URL to leave it at."""
    base = core.config.server.public_url
    if not base or category == GENERAL or core.config.category(category).required:
        return None
    subject = core.signer.address_subject(address).hex() if address else ""
    return f"{base}/u/{core.signer.sign('recipient', category, user_id or '', subject)}"


def read_recipient(core: Core, token: str) -> Recipient | None:
    parts = core.signer.verify("recipient", token)
    return Recipient(parts[0], parts[1] or None, bytes.fromhex(parts[2]) or None) if parts else None


def ack_url(core: Core, delivery_id: str) -> str | None:
    base = core.config.server.public_url
    return base and f"{base}/u/{core.signer.sign('ack', delivery_id)}/ack"


def read_ack(core: Core, token: str) -> str | None:
    parts = core.signer.verify("ack", token)
    return parts[0] if parts else None


def hook_url(core: Core, provider: str) -> str | None:
    base = core.config.server.public_url
    return base and f"{base}/hooks/{provider}"
