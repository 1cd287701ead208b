"""What the readers of vendors' hook calls share."""

import re

from notifyd.providers.base import HookCall

# Temporary; mailbox full or mail too large; content; policy, which includes the sender's reputation.
_NOT_THE_ADDRESS = re.compile(r"4\.|5\.(2\.[23]$|3\.4$|[67]\.)")


def header(call: HookCall, name: str) -> bytes:
    """A header's value as it was sent, or empty. `name` is in lower case."""
    value = next((value for key, value in call.headers.items() if key.lower() == name), "")
    return value.encode(errors="surrogateescape")


def may_blame_address(smtp_status: str) -> bool:
    """Vendors call any 5xx a hard bounce, though an enhanced status such as 5.7.1 clears the address."""
    return not _NOT_THE_ADDRESS.match(smtp_status)
