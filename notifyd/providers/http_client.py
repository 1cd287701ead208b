"""What the HTTP vendors share: pooled connections, timeouts, bounded replies and the usual statuses."""

import json
import math
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import monotonic
from typing import Any

from yarl import URL

from notifyd.clock import Clock
from notifyd.providers.base import Failure, FailureKind, Send
from notifyd.providers.http_connection import Headers
from notifyd.providers.http_pool import Pool
from notifyd.providers.http_request import Body, Origin, Target, encode, target_of

# Told by the body, since some SMS gateways label a plain "0: Accepted" as text/html.
_WEB_PAGE = re.compile(rb"<(!doctype html|html|head|body)[\s>]", re.IGNORECASE)


@dataclass(slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes  # as much as came, up to LONGEST_REPLY
    retry_after: float | None
    whole: bool = True  # False if the body was cut off, or went on past LONGEST_REPLY

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def is_web_page(self) -> bool:
        """A page for people, as a proxy or a wrong URL gives."""
        return not self.body.startswith((b"{", b"[")) and bool(_WEB_PAGE.search(self.body, 0, 1000))

    def json(self) -> dict[str, Any]:
        """The body's JSON object; empty if the body is anything else, as from a proxy."""
        parsed = parse_json(self.body)
        return parsed if isinstance(parsed, dict) else {}

    def failure(
        self, words: str = "", kind: FailureKind | None = None, *, about_recipient: bool = False
    ) -> Failure:
        """This reply as a failure: of the kind that its status usually means, unless one is given."""
        if self.status == 400 and self.is_web_page:
            kind = "transient"  # from a proxy, so it says nothing of the message
        return Failure(
            kind or usual_kind(self.status),
            f"HTTP {self.status} {words or self.text[:200]}",
            retry_after=self.retry_after,
            about_recipient=about_recipient,
        )

    def unconfirmed(self, lack: str = "without a message id") -> Failure:
        """For a 2xx that is not the vendor's word that it took the message. It may have, all the same."""
        what = "with a web page, as from a proxy or a wrong URL" if self.is_web_page else lack
        return Failure("transient", f"HTTP {self.status} {what}", maybe_sent=True)


def parse_json(body: bytes | str) -> Any:
    """The JSON value, or None if it is not JSON."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def usual_kind(status: int) -> FailureKind:
    if status == 429:
        return "throttled"
    if status in (400, 413, 414, 422):
        return "bad"
    if 300 <= status < 500 and status not in (408, 409, 425):
        return "config"  # a wrong key, right or URL
    return "transient"


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Seconds to wait, from a Retry-After header of either form."""
    value = headers.get("retry-after")
    if not value:
        return None
    try:
        seconds = float(value) if value[0].isdigit() else parsedate_to_datetime(value).timestamp() - now
    except (ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < math.inf else None


@dataclass(slots=True)
class Connected:
    """Within this block a connection is open for `send` to use. Entering it may raise Failure."""

    pool: Pool
    origin: Origin
    send: Send

    async def __aenter__(self) -> Send:
        await self.pool.reserve(self.origin)
        return self.send

    async def __aexit__(self, *error: object) -> None:
        self.pool.release(self.origin)


class HttpClient:
    def __init__(self, clock: Clock, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        """Without `tls`, it trusts the system's authorities."""
        self._clock = clock
        self._timeout = timeout
        self._pool = Pool(timeout, tls)

    def connected(self, url: str, send: Send) -> Connected:
        """For a provider's `connection`, so that the wait to connect comes before the claim."""
        return Connected(self._pool, target_of(url).origin, send)

    async def request(
        self,
        method: str,
        url: str | URL | Target,
        *,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
    ) -> Reply:
        """One call, never repeated, with no redirect followed. Raises Failure if no status comes back."""
        target = url if isinstance(url, Target) else target_of(url)
        request, pieces = encode(method, target, headers or {}, body)
        deadline = monotonic() + self._timeout
        connection = self._pool.take(target.origin) or await self._pool.connect(target.origin)
        if connection.closed:
            raise Failure("transient", "the server closed the connection before the request was sent")
        try:
            if pieces is None:
                answer = await connection.send(request, deadline)
            else:
                answer = await connection.stream(request, pieces, deadline)
        except BaseException:
            connection.close()  # cancelled half-way
            raise
        self._pool.give_back(connection)

        if answer.status:  # a body that is cut off or endless is no reason to forget the status
            fields = Headers(answer.fields)
            wait = retry_after(fields, self._clock.now()) if b"retry-after" in answer.fields else None
            return Reply(answer.status, fields, answer.body, wait, not answer.problem)
        if answer.timed_out:
            raise Failure("transient", f"no answer in {self._timeout:g} s", maybe_sent=True)
        raise Failure("transient", f"no proper answer ({answer.problem})", maybe_sent=True)

    async def reach(self, url: str | URL | Target) -> None:
        """Open a connection, with TLS for https, and close it again; or raise Failure."""
        target = url if isinstance(url, Target) else target_of(url)
        (await self._pool.connect(target.origin)).close()

    async def close(self) -> None:
        self._pool.close()
