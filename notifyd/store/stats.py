"""Counts over time, for the charts and metrics. They are written with the change that they count."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping

from notifyd.model import Delivery
from notifyd.store.session import Reader, Transaction
from notifyd.units import DAY, HOUR, MINUTE

ALL_TIME = 0
KEPT_FOR = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 40 * DAY}  # by the length of a slot
# Upper bounds in seconds; a last bucket holds the rest.
LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 43200)


def count_status(tx: Transaction, delivery: Delivery, status: str, change: int) -> None:
    """Under the time at which it was accepted, so that a chart always equals a recount of the rows."""
    tx.count(f"lane:{delivery.lane}", status, change)
    tx.sample(delivery.created_at, f"status {delivery.channel} {status}", change)
    if delivery.campaign_seq:
        tx.count(f"campaign:{delivery.campaign_seq}", status, change)


def count_end(tx: Transaction, delivery: Delivery) -> None:
    """Unlike the counts by status, this one never goes down."""
    tx.count("ended", f"{delivery.channel} {delivery.status}")


def count_call(tx: Transaction, now: float, provider: str, result: str) -> None:
    tx.sample(now, f"calls {provider} {result}")


def count_latency(tx: Transaction, now: float, delivery: Delivery) -> None:
    """From when it fell due until a provider took it."""
    seconds, lane = max(now - delivery.due_at, 0), f"{delivery.channel} {delivery.priority}"
    bucket = bisect_left(LATENCY_BUCKETS, seconds)
    tx.sample(now, f"latency {bucket}")
    tx.count("latency", f"{lane} {bucket}")
    tx.count("latency_ms", lane, round(seconds * 1000))


async def add(tx: Transaction, by_minute: Mapping[tuple[int, str], int]) -> None:
    changes: Counter[tuple[int, int, str]] = Counter()
    for (minute, name), change in by_minute.items():
        changes[ALL_TIME, 0, name] += change
        for length in KEPT_FOR:
            changes[length, minute * MINUTE // length * length, name] += change
    await tx.execute_many(
        "INSERT INTO stats VALUES (?, ?, ?, ?)"
        " ON CONFLICT (length, start, name) DO UPDATE SET value = stats.value + excluded.value",
        [(*key, change) for key, change in sorted(changes.items()) if change],
    )


async def read(db: Reader, length: int, since: float = 0) -> list[tuple[int, tuple[str, ...], int]]:
    """(start of the slot, the words of the name, value), oldest first."""
    rows = await db.all(
        "SELECT start, name, value FROM stats WHERE length = ? AND start >= ? ORDER BY start",
        (length, int(since)),
    )
    words = {name: tuple(name.split()) for name in {row[1] for row in rows}}  # each name recurs in every slot
    return [(start, words[name], value) for start, name, value in rows]


async def prune(tx: Transaction, now: float) -> None:
    for length, kept_for in KEPT_FOR.items():
        await tx.execute("DELETE FROM stats WHERE length = ? AND start < ?", (length, int(now - kept_for)))
