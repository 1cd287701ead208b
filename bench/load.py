"""The load: the notification that callers post, and wrk to post it."""

import json
import random
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

from bench.daemon import KEY, SEND
from bench.processes import PATIENCE, running, scratch
from bench.rig import ACTIVE_USERS, BENCH, CALLERS, Broken
from bench.sinks import HttpSink, SmtpSink


def order(channel: str, user: object = None) -> dict[str, object]:
    """A templated notification for a stored user, with a random key."""
    return {
        "user_id": f"u{random.randrange(ACTIVE_USERS) if user is None else user}",
        "template_id": "shipped",
        "channels": [channel],
        "data": {"order_id": str(random.randrange(1_000_000))},
        "idempotency_key": secrets.token_hex(16),
    }


def order_pattern(channel: str) -> dict[str, object]:
    """The same, with the blanks that post.lua fills."""
    return {**order(channel, "@USER@"), "data": {"order_id": "@ORDER@"}, "idempotency_key": "@KEY@"}


@dataclass(frozen=True, slots=True)
class Load:
    accepted: int  # up to one more for each caller may have been taken, and not answered before wrk left
    started_at: float


def wrk(
    port: int, body: Mapping[str, object], seconds: int, path: str = SEND, key: str = KEY, most: int = 0
) -> Load:
    command = [
        *("wrk", "-t1", f"-c{CALLERS}", f"-d{seconds}s", f"--timeout={PATIENCE:.0f}s"),
        *("-s", BENCH / "post.lua", f"http://127.0.0.1:{port}{path}"),
        *("--", key, ACTIVE_USERS, json.dumps(body), secrets.randbits(40), most),
    ]
    with scratch() as folder:
        started_at = time.time()
        with running("wrk", command, folder) as process:
            process.finish(seconds + PATIENCE)
        found = re.search(r"answered=([1-9]\d*) errors=0$", process.log.read_text(), re.MULTILINE)
        if not found:
            raise Broken(f"requests failed: {process.last_words()}")
    return Load(int(found[1]), started_at)


def through(port: int, sink: HttpSink | SmtpSink, channel: str, seconds: int, most: int = 0) -> float:
    """Messages a second, from the first POST until the sink has all that were accepted."""
    before = sink.count()
    load = wrk(port, order_pattern(channel), seconds, most=most)
    return sink.rate(before + load.accepted, load.started_at)
