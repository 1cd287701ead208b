"""A database with a long past, made quickly by copying the rows of real notifications."""

import sqlite3
from contextlib import closing
from pathlib import Path

from bench import load
from bench.daemon import MOST_IN_CALL, count_rows, http_provider, notifyd
from bench.rig import ACTIVE_USERS
from bench.sinks import nginx

RANDOM_KEY = "lower(hex(randomblob(16)))"


def send_real(data: Path, count: int) -> None:
    with nginx() as sink, notifyd(http_provider(sink.port), data=data) as daemon:
        daemon.add_users()
        for start in range(0, count, MOST_IN_CALL):
            numbers = range(start, min(start + MOST_IN_CALL, count))
            daemon.send_batch([load.order("sms", number % ACTIVE_USERS) for number in numbers])
        sink.wait_for(count)


def _copy(db: sqlite3.Connection, table: str, changed: dict[str, str], source: str) -> None:
    """Every column that the table has today, except `seq`, unless it is given."""
    names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
    values = {name: f'old."{name}"' for name in names if name != "seq"} | changed
    columns = ", ".join(f'"{name}"' for name in values)
    db.execute(f"INSERT INTO {table} ({columns}) SELECT {', '.join(values.values())} FROM {source}")


def fill(data: Path, wanted: int) -> int:
    """Up to that many notifications, each with a random idempotency key. Gives how many there are."""
    database = data / "notifyd.db"
    if not database.exists():
        send_real(data, min(wanted, ACTIVE_USERS))
    with closing(sqlite3.connect(database)) as db, db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
        # A campaign's have none, and an empty index of keys would flatter the result.
        db.execute(f"UPDATE notifications SET idempotency_key = {RANDOM_KEY} WHERE idempotency_key IS NULL")
        db.commit()
        count = count_rows(database, "notifications")
        while count < wanted:
            last = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'notifications'").fetchone()[0]
            step = min(count, wanted - count)
            # An id is a time and then random letters: a copy keeps the time.
            changed = {
                "seq": f"old.seq + {last}",
                "id": "substr(old.id, 1, 10) || lower(hex(randomblob(8)))",
                "idempotency_key": RANDOM_KEY,
            }
            _copy(db, "notifications", changed, f"notifications old ORDER BY old.seq LIMIT {step}")
            _copy(
                db,
                "deliveries",
                {"notification_seq": "new.seq", "id": "new.id || substr(old.id, length(new.id) + 1)"},
                f"notifications new JOIN deliveries old ON old.notification_seq = new.seq - {last} "
                f"WHERE new.seq > {last} AND old.status NOT IN ('queued', 'sending')",
            )
            db.commit()
            count += step
    return count
