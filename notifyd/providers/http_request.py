"""An HTTP/1.1 request as bytes: where a URL leads, and what is written there."""

import re
from base64 import b64encode
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlencode

from yarl import URL

from notifyd import __version__
from notifyd.providers.base import Failure

Body = bytes | str | Mapping[str, str] | AsyncIterable[bytes] | None  # a mapping is sent as a form

_URL = re.compile(r"([^/]*//[^/?#]*)([!-~]*)")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # a tab is allowed
_UNUSABLE = "not a usable http or https URL"


class Origin(NamedTuple):
    host: str
    port: int
    tls: bool


@dataclass(slots=True)
class Target:
    origin: Origin
    usual_headers: dict[str, str]  # whole lines, by their names in lower case
    path: str  # with the query


def exactly(url: str) -> Target:
    """For a URL that is escaped already: its path and query are sent as they are written."""
    found = _URL.fullmatch(url)
    if not found:
        raise Failure("transient", _UNUSABLE)
    origin, usual_headers = _read_start(found[1])
    path = found[2].partition("#")[0]
    return Target(origin, usual_headers, path if path.startswith("/") else "/" + path)


@lru_cache(maxsize=256)
def target_of(url: str | URL) -> Target:
    """For any URL: what needs escaping is escaped."""
    try:
        return exactly(str(URL(url)))
    except ValueError:  # its words can hold the URL, and a URL can hold a key
        raise Failure("transient", _UNUSABLE) from None


@lru_cache(maxsize=256)
def _read_start(start: str) -> tuple[Origin, dict[str, str]]:
    """What follows from the part of a URL before its path."""
    try:
        url = URL(start)
        if url.scheme not in ("http", "https") or not url.raw_host or url.port is None:
            raise ValueError
        headers = {
            "host": f"Host: {url.host_port_subcomponent}",
            "user-agent": f"User-Agent: notifyd/{__version__}",
            "accept": "Accept: */*",
        }
        if url.user or url.password:
            login = f"{url.user or ''}:{url.password or ''}"
            charset = "latin-1" if max(login) <= "\xff" else "utf-8"  # Latin-1 is the custom for Basic
            headers["authorization"] = f"Authorization: Basic {b64encode(login.encode(charset)).decode()}"
    except ValueError:
        raise Failure("transient", _UNUSABLE) from None
    return Origin(url.raw_host, url.port, url.scheme == "https"), headers


def encode(
    method: str, target: Target, headers: Mapping[str, str], body: Body
) -> tuple[bytes, AsyncIterable[bytes] | None]:
    """The bytes to write at once and, if the body comes in pieces, those to write after them."""
    lines = target.usual_headers.copy()
    for name, value in headers.items():
        lines[name.lower()] = f"{name}: {value}"
    lines["accept-encoding"] = "Accept-Encoding: identity"  # nothing here unpacks a reply

    content, pieces, content_type = b"", None, "application/octet-stream"
    if isinstance(body, (bytes, bytearray)):
        content = body
    elif isinstance(body, str):
        content, content_type = body.encode(), "text/plain; charset=utf-8"
    elif isinstance(body, Mapping):
        content, content_type = urlencode(body, doseq=True).encode(), "application/x-www-form-urlencoded"
    else:
        pieces = body

    if body is not None or method not in ("GET", "HEAD"):
        if "content-type" not in lines:
            lines["content-type"] = f"Content-Type: {content_type}"
        if pieces is None:
            lines["content-length"] = f"Content-Length: {len(content)}"
        elif "content-length" not in lines:
            lines["transfer-encoding"] = "Transfer-Encoding: chunked"
            pieces = _chunked(pieces)

    head = [f"{method} {target.path} HTTP/1.1", *lines.values()]
    text = "".join(head)
    if not text.isprintable() and _CONTROL.search(text):  # the first test is much the quicker
        raise ValueError("a request's header has a line break or control character")
    return "\r\n".join(head).encode() + b"\r\n\r\n" + content, pieces


async def _chunked(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    async for piece in pieces:
        if piece:  # an empty chunk would end the body
            yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"
