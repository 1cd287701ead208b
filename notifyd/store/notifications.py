"""Notifications: what was asked for. Their progress is in `deliveries`."""

from dataclasses import replace

from notifyd.model import Notification
from notifyd.store.session import WIPE_PADDING, Params, Reader, Table, Transaction

TABLE = Table("notifications", Notification)


async def where(db: Reader, condition: str, params: Params) -> list[Notification]:
    return [Notification(*row) for row in await db.all(f"{TABLE.select} WHERE {condition}", params)]


async def add(tx: Transaction, notification: Notification) -> None:
    stored = notification
    if notification.sensitive and notification.body:
        stored = replace(notification, body=WIPE_PADDING + notification.body)
    notification.seq = await tx.insert(TABLE.insert, TABLE.values(stored))


async def get(db: Reader, seq: int) -> Notification:
    return (await where(db, "seq = ?", (seq,)))[0]


async def by_id(db: Reader, notification_id: str) -> Notification | None:
    return next(iter(await where(db, "id = ?", (notification_id,))), None)


async def by_idempotency_key(db: Reader, caller: str, key: str) -> Notification | None:
    return next(iter(await where(db, "idempotency_key = ? AND caller = ?", (key, caller))), None)


async def of_user(db: Reader, user_id: str, limit: int) -> list[Notification]:
    return await where(db, "user_id = ? ORDER BY seq LIMIT ?", (user_id, limit))


async def save_fix(tx: Transaction, fixed: Notification) -> None:
    sql = "UPDATE notifications SET body = ?, template_id = ? WHERE seq = ?"
    await tx.execute(sql, (fixed.body, fixed.template_id, fixed.seq))


async def wipe_body(tx: Transaction, seq: int) -> None:
    await tx.execute("UPDATE notifications SET body = NULL WHERE seq = ?", (seq,))
    tx.wiped = True


async def detach_from_user(tx: Transaction, seq: int) -> None:
    await tx.execute("UPDATE notifications SET user_id = NULL, locale = NULL WHERE seq = ?", (seq,))
