"""Starts and stops the lanes, and answers what they are waiting for."""

import asyncio
from functools import partial

import structlog

from notifyd.core import Core
from notifyd.dispatch.errand import Setting
from notifyd.dispatch.gate import Gate
from notifyd.dispatch.lane import Lane
from notifyd.dispatch.quarantine import Quarantine
from notifyd.dispatch.route import Route
from notifyd.dispatch.settle import recover
from notifyd.dispatch.upkeep import Upkeep
from notifyd.model import Delivery, Obstacle
from notifyd.store import counters
from notifyd.vocabulary import PRIORITIES

log = structlog.get_logger()

LONGEST_STOP = 60.0  # for calls under way to finish; any still running are then treated as after a crash


class Dispatcher:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.gates = {name: Gate(core, provider) for name, provider in core.providers.items()}
        self.lanes: dict[str, Lane] = {}
        self._upkeep = Upkeep(core, self.lanes, self.gates.values())

    async def start(self) -> None:
        core, quarantine = self._core, Quarantine()
        await core.db.write(partial(recover, core))
        for gate in self.gates.values():
            await gate.start()
        # A route that has left the config keeps its lanes while it has messages, so they are not forgotten.
        stored = await counters.read(core.db.lookups, "lane:")
        in_use = [lane.rpartition("/")[0] for lane, counts in stored.items() if counts.get("queued")]
        for name in dict.fromkeys([*core.routes, *in_use]):
            route = Route(
                name, [self.gates[provider.name] for provider in core.routes.get(name, ())], core.clock
            )
            for priority in PRIORITIES:
                lane = Lane(Setting(core, route, priority, quarantine))
                self.lanes[lane.name] = lane
                lane.chore.start()
        core.watchers.append(self._notice)
        core.waits_of = self._waits_of
        for chore in self._upkeep.chores:
            chore.start()

    async def stop(self) -> None:
        """Let the calls under way finish and be recorded, so that a clean restart repeats nothing."""
        stopping = await asyncio.gather(*(lane.stop() for lane in self.lanes.values()))
        if errands := [task for tasks in stopping for task in tasks]:
            _, late = await asyncio.wait(errands, timeout=LONGEST_STOP)
            for task in late:
                task.cancel()
            if late:
                log.warning("gave up waiting for calls under way", calls=len(late))
                await asyncio.wait(late)
        for chore in self._upkeep.chores:
            await chore.stop()
        for gate in self.gates.values():
            gate.stop()

    def wake(self) -> None:
        for lane in self.lanes.values():
            lane.chore.wake()

    def obstacle(self, lane_name: str, address: str | None = None) -> Obstacle | None:
        """What the lane's due deliveries are waiting for, other than each other."""
        if lane_name not in self.lanes:
            return None
        setting = self.lanes[lane_name].setting
        way = setting.route.choose(setting.priority, address)
        if way.gate is None:
            return way.soonest
        return Obstacle(way.gate.held_by, way.gate.name) if way.gate.held_by else None

    def _waits_of(self, delivery: Delivery) -> list[Obstacle]:
        if delivery.lane not in self.lanes:
            return []
        waits, ready_at = self.lanes[delivery.lane].setting.waits, delivery.next_attempt_at or 0
        causes = {reason: obstacle for reason, (ended_at, obstacle) in waits.items() if ended_at > ready_at}
        if present := self.obstacle(delivery.lane, delivery.address):
            causes[present.reason] = present
        return list(causes.values())

    def _notice(self, delivery: Delivery) -> None:
        if lane := self.lanes.get(delivery.lane):
            lane.chore.wake()
        self._upkeep.notice(delivery)
