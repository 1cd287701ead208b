"""The charts' numbers equal a recount of the rows."""

import json
import random
from collections import Counter

from notifyd.units import parse_time
from notifyd.web.admin.charts import Chart
from notifyd.web.admin.display import number, percent, seconds
from tests.dashboard.visitor import words
from tests.engine import helpers
from tests.harness import eventually


def flat(slots, table):
    return {
        (parse_time(slot["start"]), name, key): count
        for slot in slots
        for name, counts in slot[table].items()
        for key, count in counts.items()
    }


async def test_the_numbers_equal_a_recount_of_the_rows(shop, visit):
    notifyd, chance = shop.notifyd, random.Random(1)

    async def has_settled():
        return not (await notifyd.counts()).keys() & {"queued", "sending"}

    for jump in (5 * 86400, 3 * 86400, 7200, 3000, 900, 61, 0):
        for _ in range(8):
            to = chance.choice(["a@example.com", "b@example.com", "gone@example.com", "+12025550143"])
            await notifyd.send(to, chance.choice(["Hello", "Hello", "FREE"]))
        await eventually(has_settled)
        notifyd.clock.advance(jump)
    await notifyd.post("dlq/drop", {"to": "a@example.com"})
    await notifyd.post("dlq/replay", {"all": True})
    await eventually(has_settled)

    rows = helpers.rows(notifyd, "SELECT created_at, channel, status, history FROM deliveries")
    visitor = await visit(notifyd.url)
    for period in ("hour", "day", "month"):
        stats = (await notifyd.get(f"stats?period={period}")).json
        length, since = stats["slot_seconds"], parse_time(stats["total"]["start"])
        deliveries, calls = Counter(), Counter()
        for created_at, channel, status, history in rows:
            if created_at >= since:
                deliveries[created_at // length * length, channel, status] += 1
            for at, event, details in map(json.loads, history.splitlines()):
                provider = details.get("provider") if event == "attempt" else None
                if provider:
                    tried = provider
                if at >= since and event in ("sent", "attempt_failed"):
                    calls[at // length * length, tried, "ok" if event == "sent" else details["reason"]] += 1

        assert flat(stats["slots"], "deliveries") == deliveries
        assert (deliveries.total() == len(rows)) == (period == "month")
        assert flat(stats["slots"], "calls") == calls
        assert stats["total"]["latency"]["count"] == sum(n for key, n in calls.items() if key[2] == "ok")
        mail = Counter()
        for (_, channel, status), count in deliveries.items():
            mail[status] += count * (channel == "email")
        rate = mail["sent"] / (mail["sent"] + mail["failed"] + mail["dlq"])
        assert stats["total"]["success_rate"]["email"] == rate
        page = words(await visitor.get(f"?period={period}"))
        assert f"Deliveries {deliveries.total()} in the last {period}" in page
        assert f"Email {mail.total()}," in page and f"Email {percent(rate)}" in page


async def test_latency_runs_from_falling_due_and_its_tail_shows_in_p99(start):
    notifyd = await start()
    await notifyd.post("queue/pause")
    await notifyd.send("slow@example.com")
    notifyd.clock.advance(85)
    for number_of in range(9):
        await notifyd.send(f"{number_of}@example.com")
    notifyd.clock.advance(15)
    await notifyd.post("queue/resume")
    await notifyd.wait_for_counts(sent=10)
    latency = (await notifyd.get("stats"))["total"]["latency"]
    assert 10 <= latency["median"] <= 30 and 60 <= latency["p99"] <= 300


def test_bars_stack_to_scale_and_a_line_breaks_where_nothing_was_measured():
    bars = Chart("", "", ["a", "b"], {"x": [4, None], "y": [2, 8]}, number, bars=True)
    assert [label for _, label in bars.grid()] == ["0", "2", "4", "6", "8"]
    assert list(bars.paths())[1].startswith("M0.14 50.00v-25.00")
    line = Chart("", "", list("abcd"), {"x": [1, 0.5, None, 0]}, percent, top=1)
    assert list(line.paths()) == ["M0.5 0.00L1.5 50.00M3.5 100.00"]
    assert list(line.dots()) == ["M3.5 100.00h0"]


def test_a_rate_just_short_of_whole_is_not_written_as_100():
    assert [percent(share) for share in (0.99999, 1, 0, None)] == ["99.9%", "100%", "0%", "–"]


def test_a_duration_is_written_in_a_unit_that_fits():
    written = [seconds(value) for value in (0.0025, 0.9998, 1.25, 90, 7200)]
    assert written == ["2.5 ms", "1000 ms", "1.2 s", "1.5 min", "2 h"]
