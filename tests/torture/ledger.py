"""What the rig did and saw, in a SQLite file with a table for each record below.

The rig writes it and the checker reads it; they share nothing else. Times are Unix seconds on the rig's clock.
"""

import json
import sqlite3
from dataclasses import dataclass, fields
from functools import cache


@dataclass(slots=True)
class Setup:
    nodes: int = 1


@dataclass(slots=True)
class Vendor:
    """A provider, and the limits that the daemon's config gives it."""

    name: str
    channel: str
    platform: str | None = None
    is_primary: bool = True
    is_steady: bool = False  # never faulty, so that only the daemon can hold its messages up
    rate: int | None = None  # a second
    burst: int | None = None
    quota: int | None = None
    quota_seconds: int | None = None
    max_connections: int | None = None
    timeout: float = 1.5
    max_attempts: int = 4


@dataclass(slots=True)
class Request:
    """A notification that the daemon answered with 202."""

    key: int  # the idempotency key, which is in the text too
    text: str
    user_id: str | None
    targets: list  # [channel, address] for each delivery that it should have
    category: str
    is_required: bool
    priority: str
    asked_at: float  # the first try
    answered_at: float
    notification_ids: list  # one from each answer
    tries: int = 1
    send_at: float | None = None
    ttl: float | None = None


@dataclass(slots=True)
class Cancel:
    key: int
    asked_at: float
    answered_at: float


@dataclass(slots=True)
class OptOut:
    """In force for certain from `answered_at` to `undo_asked_at`, and perhaps just outside that."""

    user_id: str
    addresses: list  # that it binds too
    category: str | None
    channel: str | None
    asked_at: float
    answered_at: float
    undo_asked_at: float
    undo_answered_at: float


@dataclass(slots=True)
class Call:
    """A whole message that reached a provider."""

    key: int
    provider: str
    address: str
    message_id: str
    text: str
    at: float
    is_taken: bool = False  # the recipient gets it
    answer: str | None = None  # accepted, failed, throttled, refused or dead
    answered_at: float | None = None
    ref: str | None = None
    fault: str | None = None
    node: int = 0  # that made it


@dataclass(slots=True)
class Probe:
    """A probe, or an SMTP greeting, which cannot be told from one."""

    provider: str
    at: float
    has_passed: bool


@dataclass(slots=True)
class DeadAddress:
    """A provider said so. SMTP does that before it sees the message, so there may be no Call."""

    address: str
    at: float


@dataclass(slots=True)
class Receipt:
    """One that the daemon answered with 2xx. A repeat has the same `event_id`."""

    key: int
    ref: str  # of the call that it is about
    event_id: str
    status: str
    by_ref: bool  # it names the provider's id, which the daemon learns only from the call's answer
    asked_at: float
    answered_at: float


@dataclass(slots=True)
class Life:
    """One process of the daemon."""

    node: int
    started_at: float
    signal: str  # KILL or TERM
    signalled_at: float
    ended_at: float


@dataclass(slots=True)
class Upset:
    """Something done to a node or its store, in force for certain from `start` to `end`."""

    kind: str
    start: float
    end: float
    node: int | None = None
    refusals: int = 0  # answers of 503 meanwhile


@dataclass(slots=True)
class Stall:
    """The daemon was away, or it, its disk or the rig was too slow for a deadline to mean anything."""

    start: float
    end: float


@dataclass(slots=True)
class Outcome:
    """A notification as the API lists it after the drain."""

    key: int
    notification_id: str
    deliveries: list


@dataclass(slots=True)
class Trouble:
    """Wrong in itself, such as a 500, a traceback or a damaged database."""

    words: str


RECORDS = (
    *(Setup, Vendor, Request, Cancel, OptOut, Call, Probe, DeadAddress, Receipt),
    *(Life, Upset, Stall, Outcome, Trouble),
)


@cache
def _columns(record_type):
    return [(field.name, field.type is list) for field in fields(record_type)]


class Ledger:
    def __init__(self, path):
        self.db = sqlite3.connect(path)
        self.db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        for record_type in RECORDS:
            table, names = record_type.__name__, [f'"{name}"' for name, _ in _columns(record_type)]
            self.db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(names)})")
            if '"key"' in names:
                self.db.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_key ON {table} (key)")

    def add(self, record):
        values = [
            json.dumps(getattr(record, name)) if is_list else getattr(record, name)
            for name, is_list in _columns(type(record))
        ]
        self.db.execute(f"INSERT INTO {type(record).__name__} VALUES ({','.join('?' * len(values))})", values)

    def read(self, record_type, condition="1", *params):
        lists = [index for index, (_, is_list) in enumerate(_columns(record_type)) if is_list]
        for row in self.db.execute(f"SELECT * FROM {record_type.__name__} WHERE {condition}", params):
            values = list(row)
            for index in lists:
                values[index] = json.loads(values[index])
            yield record_type(*values)

    def close(self):
        self.db.commit()
        self.db.close()
