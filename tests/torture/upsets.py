"""What goes wrong around the daemon, one thing at a time: its machine freezes, or its store fails."""

import asyncio
import time
from contextlib import asynccontextmanager

from tests.torture.faults import take_node, wait_for_a_call
from tests.torture.ledger import Upset

LEASE = 15
HEARTBEAT = 2
LONGEST_SAFE_PAUSE = 0.6  # well within the providers' timeout


class Upsets:
    def __init__(self, plan, ledger, cluster, providers, store):
        self.is_over = False
        self._ledger = ledger
        self._cluster = cluster
        self._providers = providers
        self._store = store
        self._random = plan.random("upsets")
        self._kinds = [self.restart, self.freeze, self.crash, self.outage] if plan.nodes > 1 else []
        self.has_dealt_all = not self._kinds

    async def keep_upsetting(self):
        """Returns with all well, once `is_over` is set."""
        while self._kinds:
            for kind in self._kinds:
                await asyncio.sleep(self._random.uniform(3, 5))
                if self.is_over:
                    return
                await kind()
            self.has_dealt_all = True
            self._random.shuffle(self._kinds)

    @asynccontextmanager
    async def _recorded(self, kind, node=None):
        start, refusals = time.time(), self._cluster.refusals
        yield
        self._ledger.add(Upset(kind, start, time.time(), node, self._cluster.refusals - refusals))

    async def freeze(self):
        with take_node(self._cluster, self._random) as node:
            await wait_for_a_call(self._providers, node)
            node.freeze()
            async with self._recorded("freeze", node.number):
                await asyncio.sleep(LEASE + 2 * HEARTBEAT)
            node.thaw()

    async def restart(self):
        await self._stop_database("database restart", "fast", 0.5)

    async def crash(self):
        await self._stop_database("database crash", "immediate", 0.5)

    async def outage(self):
        """So long that every lease runs out, though every node is well."""
        await self._stop_database("database outage", "immediate", LEASE + 1)

    async def _stop_database(self, kind, mode, seconds):
        async with self._cluster.all_is_well:
            for provider in self._providers:
                provider.least_pause = LONGEST_SAFE_PAUSE
            await asyncio.sleep(0.4)  # so that every node has calls under way
            await asyncio.to_thread(self._store.server.stop, mode)
            for provider in self._providers:
                provider.least_pause = 0
            async with self._recorded(kind):
                await asyncio.sleep(seconds)
            await asyncio.to_thread(self._store.server.start)
