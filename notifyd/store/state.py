"""Small facts about the installation, as JSON by name: what is paused, which alerts are open."""

from typing import Any

from pydantic_core import from_json

from notifyd.model import dump
from notifyd.store.session import Reader, Transaction


async def get(db: Reader, name: str, default: Any = None) -> Any:
    text = await db.value("SELECT value FROM state WHERE name = ?", (name,))
    return default if text is None else from_json(text)


async def put(tx: Transaction, name: str, value: object) -> None:
    await tx.execute(
        "INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        (name, dump(value)),
    )
