"""The thread that waits for the disk. An executor's own bookkeeping would cost more than a small commit."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

ResultT = TypeVar("ResultT")


class SyncThread:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sync", daemon=True)
        self._thread.start()

    def run(self, call: Callable[[], ResultT]) -> asyncio.Future[ResultT]:
        future = self._loop.create_future()
        self._calls.put((call, future))
        return future

    def stop(self) -> None:
        self._calls.put(None)
        self._thread.join()

    def _serve(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                self._loop.call_soon_threadsafe(_settle, future, call(), None)
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, future, None, error)


def _settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
