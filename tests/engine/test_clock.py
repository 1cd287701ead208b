"""The wall clock is set back."""

import pytest

from notifyd.units import HOUR

pytestmark = pytest.mark.sqlite_only  # several nodes go by the database's clock


@pytest.mark.parametrize("while_stopped", [False, True])
async def test_what_was_due_neither_waits_nor_is_overtaken(start, while_stopped):
    notifyd = await start()
    await notifyd.post("queue/pause")
    await notifyd.send("ops@example.com", "first")
    later = await notifyd.send("ops@example.com", "tomorrow", send_at="2999-01-01T00:00:00Z")

    if while_stopped:
        await notifyd.stop()
    notifyd.clock.advance(-HOUR)
    if while_stopped:
        await notifyd.start()
    await notifyd.send("ops@example.com", "second")
    await notifyd.post("queue/resume")

    await notifyd.wait_for_counts(sent=2, queued=1)
    assert [message["subject"] for message in await notifyd.sandbox()] == ["first", "second"]
    assert (await notifyd.wait_for(later, "queued"))["next_attempt_at"] == "2999-01-01T00:00:00.000Z"
