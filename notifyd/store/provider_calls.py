"""How many calls each provider has had, and when."""

from notifyd.store.session import Reader, Transaction


async def record(tx: Transaction, provider: str, slot: int, now: float) -> None:
    await tx.execute(
        "INSERT INTO provider_calls VALUES (?, ?, 1, ?) ON CONFLICT (provider, slot)"
        " DO UPDATE SET calls = provider_calls.calls + 1, last_at = excluded.last_at",
        (provider, slot, now),
    )


async def since(db: Reader, provider: str, start: float) -> list[tuple[float, int]]:
    """(time of the last call, calls) for each slot, oldest first."""
    rows = await db.all(
        "SELECT last_at, calls FROM provider_calls WHERE provider = ? AND last_at > ? ORDER BY last_at",
        (provider, start),
    )
    return [(row[0], row[1]) for row in rows]


async def prune(tx: Transaction, provider: str, before_slot: float) -> None:
    await tx.execute(
        "DELETE FROM provider_calls WHERE provider = ? AND slot < ?", (provider, int(before_slot))
    )
