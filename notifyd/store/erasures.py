"""Who has been erased, by keyed hash only: archives, old copies and restored backups are cleaned from this."""

from notifyd.store.session import Reader, Transaction


async def add(tx: Transaction, subject: bytes, at: float) -> None:
    await tx.execute("INSERT INTO erasures (subject, at) VALUES (?, ?)", (subject, at))


async def since(db: Reader, at: float) -> list[tuple[bytes, float]]:
    return [
        (row[0], row[1])
        for row in await db.all("SELECT subject, at FROM erasures WHERE at > ? ORDER BY at", (at,))
    ]
