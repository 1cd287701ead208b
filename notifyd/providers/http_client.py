"""What the HTTP vendors share: pooled connections, timeouts, bounded replies and the usual statuses."""

import asyncio
import json
import math
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import aiohttp
from yarl import URL

from notifyd import __version__
from notifyd.clock import Clock
from notifyd.providers.base import Failure, FailureKind

LONGEST_REPLY = 64 * 1024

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


class HttpClient:
    def __init__(self, clock: Clock, timeout: float) -> None:
        self._clock = clock
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, url: str | URL, *, headers: Mapping[str, str] | None = None, body: Any = None
    ) -> Reply:
        """One call, with no redirect followed. Raises a transient Failure if no status comes back."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # the worker pools are the limit
            timeout=aiohttp.ClientTimeout(total=self._timeout, sock_connect=self._timeout / 2),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"notifyd/{__version__}"},
        )
        try:
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                wait = retry_after(response.headers, self._clock.now())
                content, whole = await _read_some(response)
                return Reply(response.status, response.headers, content, wait, whole)
        # aiohttp's own words can hold the URL, and a URL can hold a key.
        except aiohttp.ClientConnectorCertificateError as error:
            raise Failure("config", f"bad certificate at {error.host}: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            raise Failure(
                "transient", f"cannot connect to {error.host}:{error.port}: {error.strerror}"
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise Failure("transient", "timed out while connecting") from None
        except TimeoutError:
            raise Failure("transient", f"no answer in {self._timeout:g} s", maybe_sent=True) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failure(
                "transient", f"no proper answer ({type(error).__name__})", maybe_sent=True
            ) from None

    async def reach(self, url: str | URL) -> None:
        """Open a connection, with TLS for https, and close it again; or raise Failure."""
        target = URL(url)
        tls = await asyncio.to_thread(_tls_context) if target.scheme == "https" else None
        try:
            async with asyncio.timeout(self._timeout):
                _, writer = await asyncio.open_connection(target.raw_host, target.port, ssl=tls)
        except ssl.SSLCertVerificationError as error:
            raise Failure("config", f"bad certificate at {target.host}: {error.verify_message}") from None
        except OSError as error:
            cause = "timed out" if isinstance(error, TimeoutError) else error.strerror or "connection closed"
            raise Failure("transient", f"cannot connect to {target.host}:{target.port}: {cause}") from None
        writer.transport.abort()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _read_some(response: aiohttp.ClientResponse) -> tuple[bytes, bool]:
    """The status has come, so a body that is cut off or endless is no reason to forget it."""
    body = b""
    try:
        while len(body) < LONGEST_REPLY and (more := await response.content.read(LONGEST_REPLY - len(body))):
            body += more
    except (aiohttp.ClientError, OSError):
        return body, False
    return body, len(body) < LONGEST_REPLY
