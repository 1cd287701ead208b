"""Refusals: what a caller is told when a request is not carried out."""

import difflib
from collections.abc import Iterable

# Each stable code with its HTTP status and title. docs/api.md lists them.
CODES: dict[str, tuple[int, str]] = {
    "invalid_request": (400, "Invalid request"),
    "invalid_json": (400, "The body is not JSON"),
    "unknown_category": (400, "Unknown category"),
    "no_provider": (400, "The channel has no provider"),
    "missing_variable": (400, "A template variable is missing"),
    "invalid_template": (400, "Invalid template"),
    "invalid_config": (400, "Invalid config"),
    "unauthorized": (401, "No API key, or a wrong one"),
    "forbidden": (403, "Not allowed"),
    "not_found": (404, "Not found"),
    "unknown_user": (404, "Unknown user"),
    "unknown_template": (404, "Unknown template"),
    "no_rule": (404, "No rule matches the event"),
    "method_not_allowed": (405, "Method not allowed"),
    "request_timeout": (408, "The request came too slowly"),
    "idempotency_conflict": (409, "The idempotency key was used for another request"),
    "conflict": (409, "Not possible in this state"),
    "too_large": (413, "Over a size limit"),
    "rate_limited": (429, "Over a limit"),
    "internal_error": (500, "Internal error"),
    "unavailable": (503, "Cannot store now"),
}


class Refusal(Exception):
    """A request that was not carried out, and changed nothing."""

    def __init__(self, code: str, detail: str, *, field: str | None = None, retry_after: float | None = None):
        super().__init__(detail)
        self.status, self.title = CODES[code]
        self.code = code
        self.detail = detail
        self.field = field
        self.retry_after = retry_after


class StartError(Exception):
    """Why the daemon cannot start, in words for the operator."""


def invalid(field: str, problem: str) -> Refusal:
    return Refusal("invalid_request", f"{field}: {problem}", field=field)


def suggest(word: str, known: Iterable[str]) -> str:
    """A "did you mean" for the end of a message, or nothing if no known word is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""
