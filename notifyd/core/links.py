"""The URLs that notifyd hands out, all built from `public_url`."""

import base64
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from notifyd.config import GENERAL
from notifyd.core.context import Core
from notifyd.signing import Signer

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_PUSH_TOKEN = re.compile(r"https?://|[^+@][^@]*$")  # neither a phone number nor an email address


@dataclass(frozen=True, slots=True)
class Recipient:
    """Who a link is for. With no user and no address it is a preview's, for nobody."""

    category: str  # the message's; empty if the link is about no one category
    user_id: str | None
    address: str | None  # that the message went to


def unsubscribe_url(core: Core, category: str, user_id: str | None, address: str | None) -> str | None:
    """None where there is nothing to leave, or no URL to leave it at."""
    if category == GENERAL or core.config.category(category).required:
        return None
    if address and _PUSH_TOKEN.match(address):
        address = None
    return _page_url(core, category, user_id or "", address or "")


def preferences_url(core: Core, category: str, user_id: str) -> str | None:
    return _page_url(core, category, user_id, "")


def _page_url(core: Core, *parts: str) -> str | None:
    """The token holds its parts, so it needs no row and outlives any pruning. Only the daemon can read them."""
    base = core.config.server.public_url
    return base and f"{base}/u/" + _as_text(_cipher(core.signer).encrypt("\n".join(parts).encode(), None))


def read_recipient(core: Core, token: str) -> Recipient | None:
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.urlsafe_b64decode(token + "==")
        category, user_id, address = _cipher(core.signer).decrypt(sealed, None).decode().split("\n")
    except (InvalidTag, ValueError):
        return None
    if _as_text(sealed) != token:  # the decoder forgives stray characters
        return None
    return Recipient(category, user_id or None, address or None)


@lru_cache(maxsize=1)
def _cipher(signer: Signer) -> "AESSIV":
    """AES-SIV authenticates, and needs no nonce: the same recipient always gets the same link."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(signer.digest("recipient link", 1) + signer.digest("recipient link", 2))


def _as_text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def ack_url(core: Core, delivery_id: str) -> str | None:
    base = core.config.server.public_url
    return base and f"{base}/u/{core.signer.sign('ack', delivery_id)}/ack"


def read_ack(core: Core, token: str) -> str | None:
    parts = core.signer.verify("ack", token)
    return parts[0] if parts else None


def hook_url(core: Core, provider: str) -> str | None:
    base = core.config.server.public_url
    return base and f"{base}/hooks/{provider}"
