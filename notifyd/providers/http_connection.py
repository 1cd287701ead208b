"""One HTTP/1.1 connection: a request at a time, each with a deadline and a reply of bounded size."""

import asyncio
import select
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from notifyd.providers.deadline import Deadline
from notifyd.providers.http_request import Origin

LONGEST_REPLY = 64 * 1024  # of the body
LONGEST_HEAD = 64 * 1024
LONGEST_ON_WIRE = 1024 * 1024  # chunk sizes and trailers can be endless too
# Many servers close after 5 s. A request that crosses their goodbye has an unknown result, so we close first.
LONGEST_IDLE = 4.0
WAIT_FOR_CLAIM = 0.1  # added to that for as long as a call counts on the connection
CHECK_AFTER = 0.25  # no server finds a connection idle sooner, so until then it is not worth a system call


class Headers(Mapping[str, str]):
    """A reply's headers, by a name in any case. Few are ever read, so they are decoded only then."""

    __slots__ = ("_fields",)

    def __init__(self, fields: dict[bytes, bytes]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> str:
        return self._fields[name.lower().encode()].strip().decode(errors="replace")

    def __iter__(self) -> Iterator[str]:
        return (name.decode(errors="replace") for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)


class Answer:
    """As much of a reply as has come."""

    __slots__ = ("body", "fields", "problem", "status", "timed_out")

    def __init__(self) -> None:
        self.status = 0  # until all the headers are here
        self.fields: dict[bytes, bytes] = {}  # names in lower case
        self.body = b""
        self.problem = ""  # why the rest did not come
        self.timed_out = False

    @property
    def ends_at_close(self) -> bool:
        chunked = b"chunked" in self.fields.get(b"transfer-encoding", b"").lower()
        return bool(self.status) and not chunked and b"content-length" not in self.fields


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self, origin: Origin, on_close: Callable[["Connection"], None], is_reserved: Callable[[], bool]
    ) -> None:
        self.origin = origin
        self.closed = False
        self._on_close = on_close
        self._is_reserved = is_reserved
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        # Home-made gateways take these liberties.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._waiter: asyncio.Future[Answer] | None = None  # set while a reply is owed
        self._answer = Answer()
        self._received = 0
        self._head_only = False
        self._streaming = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._idle_since = 0.0
        self._deadline = Deadline(self._time_out)  # of the call, or else of the wait for another

    def send(self, request: bytes, deadline: float) -> asyncio.Future[Answer]:
        """Write a request. Whoever stops waiting for its answer must close the connection."""
        self._waiter = waiter = self._loop.create_future()
        self._answer = Answer()
        self._received = 0
        self._head_only = request.startswith(b"HEAD ")
        self._deadline.set(deadline)
        self._transport.write(request)
        return waiter

    async def stream(self, head: bytes, pieces: AsyncIterable[bytes], deadline: float) -> Answer:
        """As `send`, for a body in pieces. The server may answer before it has had them all."""
        self._streaming = True
        answer = self.send(head, deadline)
        writer = asyncio.create_task(self._write_pieces(pieces))
        try:
            return await answer
        finally:
            writer.cancel()

    def is_usable(self) -> bool:
        """A busy event loop may not yet have seen the server's goodbye, so ask the socket too."""
        if self._transport.is_closing():
            return False
        if monotonic() - self._idle_since < CHECK_AFTER:
            return True
        poller = select.poll()
        poller.register(self._transport.get_extra_info("socket").fileno(), select.POLLIN)
        return not poller.poll(0)

    def close(self, problem: str = "the connection was closed here") -> None:
        if self.closed:
            return
        self.closed = True
        self._finish(problem)
        self._deadline.cancel()
        self._transport.abort()
        self._on_close(self)

    async def _write_pieces(self, pieces: AsyncIterable[bytes]) -> None:
        try:
            async for piece in pieces:
                await self._writable.wait()
                if self._transport.is_closing():
                    return
                self._transport.write(piece)
            self._streaming = False
        except Exception as error:
            self.close(f"{type(error).__name__} while the request was being sent")

    def _finish(self, problem: str = "") -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.cancelled():
            self._answer.problem = problem
            waiter.set_result(self._answer)

    def _wait_for_a_call(self) -> None:
        self._idle_since = monotonic()
        self._deadline.set(self._idle_since + LONGEST_IDLE)

    def _time_out(self) -> None:
        if not self._waiter and self._is_reserved():
            self._deadline.set(monotonic() + WAIT_FOR_CLAIM)
            return
        self._answer.timed_out = True
        self.close("timed out")

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._wait_for_a_call()

    def data_received(self, data: bytes) -> None:
        if not self._waiter:
            self.close()  # unasked, a server only ever says goodbye
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close("what came is not HTTP/1.1")
        self._received += len(data)
        if self._waiter and self._received > (LONGEST_ON_WIRE if self._answer.status else LONGEST_HEAD):
            self.close("the headers are too long")

    def eof_received(self) -> None:
        if self._answer.ends_at_close:
            self._finish()
        self.close("the server closed the connection")

    def connection_lost(self, error: Exception | None) -> None:
        if hasattr(self, "_transport"):  # not so if the TLS handshake failed
            self.eof_received()
            del (
                self._parser,
                self._deadline,
            )  # they refer back to us, which would leave all to the garbage collector

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # The parser calls the rest. It goes on to the end of what it was fed, even once the call is over.

    def on_message_begin(self) -> None:
        if not self._waiter:
            self.close()  # a second reply to one request

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._answer.status:  # else it is a trailer
            self._answer.fields.setdefault(name.lower(), value)

    def on_headers_complete(self) -> None:
        if not self._waiter:
            return
        status = self._parser.get_status_code()
        if status < 200:
            self._answer.fields.clear()  # the real reply is still to come
            return
        self._answer.status = status
        if self._head_only:
            self._finish()
            self.close()  # the parser cannot be told to expect no body

    def on_body(self, piece: bytes) -> None:
        if self._waiter:
            answer = self._answer
            answer.body += piece[: LONGEST_REPLY - len(answer.body)]
            if len(answer.body) == LONGEST_REPLY:
                self.close("the body is too long")

    def on_message_complete(self) -> None:
        if not (self._waiter and self._answer.status):
            return
        self._finish()
        if self._parser.should_keep_alive() and not self._streaming and self._writable.is_set():
            self._wait_for_a_call()
        else:
            self.close()
