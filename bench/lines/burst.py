"""A burst of 50 times the provider's rate, with `high` throughout."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench import load
from bench.daemon import http_provider, notifyd
from bench.report import Report, Target
from bench.rig import Options
from bench.sinks import nginx
from bench.urgent import trickle

RATE = 50
OFFERED = 50 * RATE
BATCHES_A_SECOND = 25


@dataclass(frozen=True, slots=True)
class Burst:
    accepted: float  # share of those offered
    pace: float
    growth: float
    delays: list[float]


def burst(seconds: int) -> Burst:
    batches, size = seconds * BATCHES_A_SECOND, OFFERED // BATCHES_A_SECOND
    with nginx() as sink, notifyd(http_provider(sink.port, rate=RATE)) as daemon:
        daemon.add_users()
        calls, memory, began = [], [], time.time()

        def send() -> int:
            queued = daemon.send_batch([load.order("sms") for _ in range(size)])
            memory.append(daemon.process.memory())
            return queued

        with trickle(daemon, "sms") as urgent, ThreadPoolExecutor(8) as callers:
            for number in range(batches):
                calls.append(callers.submit(send))
                time.sleep(max(began + (number + 1) / BATCHES_A_SECOND - time.time(), 0))
            queued = sum(call.result() for call in calls)
            pace = queued / (time.time() - began)
        growth = memory[-1] / memory[batches // 2]  # caches fill during the first half
        return Burst(queued / (batches * size), pace, growth, urgent.delays_at(sink))


def run(options: Options, report: Report) -> None:
    seconds = 2 * options.seconds
    report.note(f"{OFFERED:,}/s for {seconds} s, at a provider limited to {RATE}/s")
    runs = [burst(seconds) for _ in range(options.repeats)]
    report.figure("share accepted, at worst", [min(each.accepted for each in runs)], "x", Target(1))
    report.figure("accepted", [each.pace for each in runs], "/s", Target(0.95 * OFFERED))
    growth = [each.growth for each in runs]
    report.figure("memory at the end over halfway", growth, "x", Target(1.1, at_most=True))
    report.delays("high", [each.delays for each in runs], p99=100, longest=None)
