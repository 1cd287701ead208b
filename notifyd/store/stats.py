"""Counts over time, for the charts and metrics. They are written with the change that they count."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from notifyd.model import Delivery, channel_of, priority_of
from notifyd.store import counters
from notifyd.store.session import CallResult, Move, Reader, Transaction
from notifyd.units import DAY, HOUR, MINUTE
from notifyd.vocabulary import OPEN

KeyT = TypeVar("KeyT")
Totals = dict[tuple[KeyT, str], int]

ALL_TIME = 0
KEPT_FOR = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 40 * DAY}  # by the length of a slot
# Upper bounds in seconds; a last bucket holds the rest.
LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 43200)
_bucket_of = partial(bisect_left, LATENCY_BUCKETS)


def count_move(tx: Transaction, delivery: Delivery, before: str | None) -> None:
    """Under the time at which it was accepted, so that a chart always equals a recount of the rows."""
    tx.moves.append(
        (delivery.lane, delivery.campaign_seq, delivery.created_at // 60, before, delivery.status)
    )


def count_call(tx: Transaction, now: float, provider: str, result: str, delivery: Delivery) -> None:
    """With the latency: from when the delivery fell due until a provider took it."""
    tx.results.append((now // 60, provider, result, delivery.lane, now - delivery.due_at))


async def write_totals(tx: Transaction, done: list[Transaction]) -> None:
    """Add up what a group's jobs have counted, and write each total once."""
    counts: Totals[str] = defaultdict(int)
    by_minute: Totals[float] = defaultdict(int)
    for scope, name, change in [count for each in done for count in each.counts]:
        counts[scope, name] += change
    _add_up_moves([move for each in done for move in each.moves], counts, by_minute)
    _add_up_results([result for each in done for result in each.results], counts, by_minute)
    await counters.add(tx, counts)
    await _add_to_charts(tx, by_minute)


def _add_up_moves(moves: list[Move], counts: Totals[str], by_minute: Totals[float]) -> None:
    for (lane, campaign_seq, minute, before, after), times in Counter(moves).items():
        channel = channel_of(lane)
        for status, change in ((before, -times), (after, times)):
            if status:
                counts[f"lane:{lane}", status] += change
                by_minute[minute, f"status {channel} {status}"] += change
                if campaign_seq:
                    counts[f"campaign:{campaign_seq}", status] += change
        if after not in OPEN:  # unlike the counts by status, this one never goes down
            counts["ended", f"{channel} {after}"] += times


def _add_up_results(results: list[CallResult], counts: Totals[str], by_minute: Totals[float]) -> None:
    latencies = defaultdict(list)
    for result in results:
        latencies[result[:4]].append(max(result[4], 0))
    for (minute, provider, outcome, lane), seconds in latencies.items():
        by_minute[minute, f"calls {provider} {outcome}"] += len(seconds)
        if outcome == "ok":
            name = f"{channel_of(lane)} {priority_of(lane)}"
            counts["latency_ms", name] += round(sum(seconds) * 1000)
            for bucket, times in Counter(map(_bucket_of, seconds)).items():
                by_minute[minute, f"latency {bucket}"] += times
                counts["latency", f"{name} {bucket}"] += times


async def _add_to_charts(tx: Transaction, by_minute: Mapping[tuple[float, str], int]) -> None:
    changes: dict[tuple[int, int, str], int] = defaultdict(int)
    for (minute, name), change in by_minute.items():
        if change:
            changes[ALL_TIME, 0, name] += change
            for length in KEPT_FOR:
                changes[length, int(minute) * MINUTE // length * length, name] += change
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
