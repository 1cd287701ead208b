"""A steady trickle of `high` messages, and how long each took to reach the provider."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

from bench.daemon import Daemon, phone
from bench.processes import wait_for_count
from bench.sinks import HttpSink

PER_SECOND = 10


class Trickle:
    """Each leaves on time and is timed from then, whether or not the one before has been answered."""

    def __init__(self, daemon: Daemon, channel: str) -> None:
        self._daemon = daemon
        self._channel = channel
        self._sent: list[tuple[float, Future[str]]] = []
        self.stop = threading.Event()

    def __len__(self) -> int:
        return len(self._sent)

    def run(self) -> None:
        with ThreadPoolExecutor(16) as callers:
            due = time.time()
            while True:
                self._sent.append((due, callers.submit(self._send, len(self._sent))))
                due += 1 / PER_SECOND
                if self.stop.wait(max(due - time.time(), 0)):
                    return

    def _send(self, number: int) -> str:
        to = (
            {"email": f"urgent{number}@example.com"} if self._channel == "email" else {"phone": phone(number)}
        )
        content = {"subject": "Your code", "body": f"Your code is {number:06}"}
        body = {"to": to, "category": "codes", "channels": [self._channel], "content": content}
        return str(self._daemon.post("/notifications", body)["notification_id"])

    def delays_at(self, sink: HttpSink) -> list[float]:
        """In ms, by nginx's log."""
        due = {reply.result(): at for at, reply in self._sent}
        delays: dict[str, float] = {}

        def read() -> int:
            for arrival in sink.arrivals():
                if (id := arrival.path.strip("/").partition("-")[0]) in due:
                    delays.setdefault(id, (arrival.at - due[id]) * 1000)
            return len(delays)

        wait_for_count(read, len(due), "high messages at nginx")
        return list(delays.values())

    def delays(self) -> list[float]:
        """In ms. smtp-sink keeps no times, so this runs on to when notifyd noted the sink's acceptance."""
        return [(sent_at(self._daemon, reply.result()) - due) * 1000 for due, reply in self._sent]


def sent_at(daemon: Daemon, notification_id: str) -> float:
    times: list[str] = []

    def read() -> int:
        history = daemon.get(f"/notifications/{notification_id}")["deliveries"][0]["history"]
        times.extend(event["at"] for event in history if event["event"] == "sent")
        return len(times)

    wait_for_count(read, 1, f"notification {notification_id} sent")
    return datetime.fromisoformat(times[0]).timestamp()


@contextmanager
def trickle(daemon: Daemon, channel: str) -> Iterator[Trickle]:
    urgent = Trickle(daemon, channel)
    thread = threading.Thread(target=urgent.run)
    thread.start()
    try:
        yield urgent
    finally:
        urgent.stop.set()
        thread.join()
