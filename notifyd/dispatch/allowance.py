"""A provider's rate and quotas when several nodes share them: each call is first granted by the database."""

import asyncio
from collections.abc import Callable
from functools import partial

from notifyd.core import Core
from notifyd.dispatch.limits import CLAIM_TO_VENDOR, TokenBucket, allowed_calls
from notifyd.errors import Refusal
from notifyd.model import Obstacle
from notifyd.store import Transaction, provider_calls, state
from notifyd.store.cluster import Cluster
from notifyd.units import Rate
from notifyd.vocabulary import PRIORITIES, Priority

GRANT_LASTS = 0.5  # an older one could leave in a bunch with other nodes' calls
TURN_KEPT_FOR = 0.1  # for a node whose `high` message is waiting for the next token
PAUSE_WHILE_STORE_IS_DOWN = 1.0


class Allowance:
    def __init__(
        self,
        core: Core,
        cluster: Cluster,
        name: str,
        slot_of: Callable[[float], int],
        on_grant: Callable[[], None],
        on_obstacle: Callable[[], None],
    ) -> None:
        self._core = core
        self._cluster = cluster
        self._name = name
        self._slot_of = slot_of
        self._on_grant = on_grant
        self._on_obstacle = on_obstacle
        self._granted = 0
        self._granted_at = 0.0
        self._full: dict[Priority, Obstacle] = {}
        self._asking: asyncio.Task[None] | None = None
        self._is_urgent = False
        self._hurry = asyncio.Event()

    def stop(self) -> None:
        if self._asking:
            self._asking.cancel()

    def obstacle(self, priority: Priority, now: float) -> Obstacle | None:
        full = self._full.get(priority)
        return full if full and now < full.until and not self.has_one(now) else None

    def has_one(self, now: float) -> bool:
        return self._granted > 0 and now < self._granted_at + GRANT_LASTS

    def change(self, calls: int) -> None:
        self._granted += calls

    def ask(self, priority: Priority, calls: int, bucket: TokenBucket | None, quotas: list[Rate]) -> None:
        """Have up to this many granted, unless that is under way. The gate asks again if it needs more."""
        if self._asking is None:
            self._is_urgent = priority == "high"
            self._asking = asyncio.create_task(self._ask(priority, calls, bucket, quotas))
        elif priority == "high" and not self._is_urgent:
            self._hurry.set()

    async def _ask(
        self, priority: Priority, calls: int, bucket: TokenBucket | None, quotas: list[Rate]
    ) -> None:
        clock = self._core.clock
        self._hurry.clear()
        try:
            granted, again_at = await self._cluster.aside(
                self._name, partial(self._take, priority, calls, bucket, quotas)
            )
        except Refusal:
            granted, again_at = 0, clock.now() + PAUSE_WHILE_STORE_IS_DOWN
        self._granted, self._granted_at = granted, clock.now()
        is_full = not granted and self.obstacle(priority, clock.now())
        if not granted and not is_full:
            await clock.wait(self._hurry, again_at)
        self._asking = None
        (self._on_obstacle if is_full else self._on_grant)()

    async def _take(
        self, priority: Priority, calls: int, bucket: TokenBucket | None, quotas: list[Rate], tx: Transaction
    ) -> tuple[int, float]:
        """Returns the calls granted and, if none, when to ask again."""
        now = again_at = self._core.clock.now()
        for quota in quotas:
            span = quota.seconds + CLAIM_TO_VENDOR
            used, oldest_at = await provider_calls.count_since(tx, self._name, now - span)
            calls = min(calls, allowed_calls(quota, priority) - used)
            for each in PRIORITIES:
                if used >= allowed_calls(quota, each):
                    self._full[each] = Obstacle(
                        "quota", self._name, f"its quota of {quota} is used up", oldest_at + span
                    )
        if bucket and calls > 0:
            calls, again_at = await self._take_tokens(tx, priority, calls, bucket, now)
        if calls > 0 and quotas:
            await provider_calls.record(tx, self._name, self._slot_of(now), now, calls)
        return max(calls, 0), again_at

    async def _take_tokens(
        self, tx: Transaction, priority: Priority, calls: int, bucket: TokenBucket, now: float
    ) -> tuple[int, float]:
        key, per_second = f"bucket {self._name}", bucket.rate.per_second
        level, updated_at, kept_until = await state.get(tx, key, [bucket.capacity, now, 0])
        level = min(bucket.capacity, level + max(now - updated_at, 0) * per_second)
        calls = min(calls, int(level)) if priority == "high" or now >= kept_until else 0
        next_token_at = now + max(1 - level, 0) / per_second
        if priority == "high":
            kept_until = 0 if calls else next_token_at + TURN_KEPT_FOR
        await state.put(tx, key, [level - calls, max(now, updated_at), kept_until])
        return calls, next_token_at if priority == "high" else max(
            next_token_at, min(kept_until, now + TURN_KEPT_FOR)
        )
