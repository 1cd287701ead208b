"""What a digest says: its template's items or, for raw content, the folded messages one after another."""

import re
from collections import Counter
from typing import Any

from notifyd.core.catalog import Entry
from notifyd.providers.html_text import html_to_text
from notifyd.render import Rendered

LONGEST_TEXT = 512 * 1024
_NAMES_ITEMS = re.compile(r"\{[{%][^}]*?(?<![.\w])items\b")


def takes_items(entry: Entry) -> bool:
    """A template that never looks at `items` is rendered once for each, so that folding loses none."""
    return bool(_NAMES_ITEMS.search(entry.stored.source or ""))


def variables(bodies: list[dict[str, Any]]) -> dict[str, Any]:
    """The latest notification's data, and all of them as `items`."""
    items = [body.get("data") or body.get("content", {}) for body in bodies]
    return {**items[-1], "items": items, "count": len(items)}


def fold(channel: str, texts: list[Rendered]) -> Rendered:
    first, more = texts[0], f"(+{len(texts) - 1} more)"
    if channel != "email":
        return Rendered(subject=first.subject, body=f"{first.body} {more}", html=None)
    parts, length = [], 0
    repeats = Counter((text.subject, text.body or html_to_text(text.html or "")) for text in texts)
    for shown, ((subject, body), times) in enumerate(repeats.items()):
        if length > LONGEST_TEXT:
            parts.append(f"... and {len(repeats) - shown} more.")
            break
        parts.append(f"== {subject}{f' ({times} times)' if times > 1 else ''} ==\n\n{body.rstrip()}")
        length += len(parts[-1])
    return Rendered(subject=f"{first.subject} {more}", body="\n\n".join(parts) + "\n", html=None)
