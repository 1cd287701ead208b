"""An operator's pause of a channel. Intake goes on, and the pause outlasts a restart."""

from functools import partial

from notifyd.core.context import Core
from notifyd.store import Rank, Reader, Transaction, state
from notifyd.vocabulary import CHANNELS

EVERYTHING = (*CHANNELS, "callback")


async def paused_channels(db: Reader) -> set[str]:
    return set(await state.get(db, "paused", []))


async def set_paused(core: Core, channel: str | None, paused: bool) -> None:
    """One channel, or all of them and the callbacks."""

    async def store(tx: Transaction) -> None:
        chosen, before = {channel} if channel else set(EVERYTHING), await paused_channels(tx)
        after = before | chosen if paused else before - chosen
        await state.put(tx, "paused", sorted(after))
        tx.topics.append("paused")
        tx.after_commit(partial(setattr, core, "paused", after))

    await core.db.write(store, Rank.CONSENT)
