"""Memory and disk writes at rest, after one message, beside ntfy."""

import os
import time
from dataclasses import dataclass
from functools import partial

from bench import load
from bench.daemon import call, notifyd, smtp_provider
from bench.disk import Disk
from bench.peers.ntfy import ntfy
from bench.processes import Process
from bench.report import Report, Target, ratios
from bench.rig import Options
from bench.sinks import smtp_sink

SETTLE_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Rest:
    memory: float
    written: int
    syncs: int


def watch(process: Process, disk: Disk, seconds: int) -> Rest:
    time.sleep(SETTLE_SECONDS)
    os.sync()  # the kernel counts a write only if the page was clean
    written, syncs = process.bytes_written(), disk.syncs()
    time.sleep(seconds)
    return Rest(process.memory(), process.bytes_written() - written, disk.syncs() - syncs)


def ours(seconds: int) -> Rest:
    with smtp_sink() as sink, notifyd(smtp_provider(sink.port)) as daemon:
        daemon.add_users(1)
        daemon.post("/notifications", load.order("email", 0))
        sink.wait_for(1)
        return watch(daemon.process, daemon.disk, seconds)


def theirs(seconds: int) -> Rest:
    with ntfy() as server:
        call(server.port, "POST", "/", {"topic": "u0", "message": "Order 1 has shipped."}, key="")
        return watch(server.process, server.disk, seconds)


def run(options: Options, report: Report) -> None:
    seconds = 2 * options.seconds
    rests = report.alternate(
        options.repeats, {"notifyd": partial(ours, seconds), "ntfy": partial(theirs, seconds)}
    )
    memory = {name: [rest.memory for rest in runs] for name, runs in rests.items()}
    for name, runs in rests.items():
        none = Target(0 if name == "notifyd" else None, at_most=True)
        report.figure(f"{name}: memory", memory[name], "MB")
        report.figure(f"{name}: most written in {seconds} s", sorted(r.written for r in runs)[-1:], "B", none)
        report.figure(f"{name}: most syncs in {seconds} s", sorted(r.syncs for r in runs)[-1:], "", none)
    shares = ratios(memory["notifyd"], memory["ntfy"])
    report.figure("memory over ntfy's", shares, "x", Target(1.6, 1.2, at_most=True))
