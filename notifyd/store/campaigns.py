"""Campaigns, and the deliveries that they have made."""

from notifyd.model import Campaign, Delivery
from notifyd.store import counters, deliveries
from notifyd.store.session import Params, Reader, Table, Transaction

_TABLE = Table("campaigns", Campaign)
_BY_SEQ = f"{_TABLE.select} WHERE seq = ?"
_PROGRESS = ("state", "cursor", "memberships_done", "reached", "fanned_out", "sweep_after", "finished_at")


async def _where(db: Reader, condition: str, params: Params = ()) -> list[Campaign]:
    return [Campaign(*row) for row in await db.all(f"{_TABLE.select} WHERE {condition}", params)]


async def add(tx: Transaction, campaign: Campaign) -> None:
    campaign.seq = await tx.insert(_TABLE.insert, _TABLE.values(campaign))
    tx.topics.append("campaigns")


async def save_progress(tx: Transaction, campaign: Campaign) -> None:
    await tx.execute(
        f"UPDATE campaigns SET {', '.join(f'{column} = ?' for column in _PROGRESS)} WHERE seq = ?",
        (*(getattr(campaign, column) for column in _PROGRESS), campaign.seq),
    )


async def get(db: Reader, seq: int) -> Campaign:
    return Campaign(*(await db.all(_BY_SEQ, (seq,)))[0])


async def by_id(db: Reader, campaign_id: str) -> Campaign | None:
    return next(iter(await _where(db, "id = ?", (campaign_id,))), None)


async def by_idempotency_key(db: Reader, caller: str, key: str) -> Campaign | None:
    return next(iter(await _where(db, "idempotency_key = ? AND caller = ?", (key, caller))), None)


async def unfinished(db: Reader) -> list[Campaign]:
    return await _where(db, "finished_at IS NULL")


async def page(db: Reader, caller: str | None, before_seq: int, limit: int) -> list[Campaign]:
    """Newest first."""
    return await _where(
        db, "caller = coalesce(?, caller) AND seq < ? ORDER BY seq DESC LIMIT ?", (caller, before_seq, limit)
    )


async def counts(db: Reader, seq: int) -> dict[str, int]:
    return await counters.of(db, f"campaign:{seq}")


def count_without_delivery(tx: Transaction, campaign: Campaign, status: str, people: int) -> None:
    tx.count(f"campaign:{campaign.seq}", status, people)


async def deliveries_in(db: Reader, seq: int, status: str, after_seq: int, limit: int) -> list[Delivery]:
    condition = "campaign_seq = ? AND status = ? AND seq > ? ORDER BY seq LIMIT ?"
    return await deliveries.where(db, condition, (seq, status, after_seq, limit))
