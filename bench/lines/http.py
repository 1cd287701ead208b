"""Templated single POSTs from 64 callers until nginx has them all, beside a relay, Dramatiq and Huey."""

from functools import partial
from pathlib import Path
from statistics import median

from bench import load
from bench.daemon import http_provider, notifyd
from bench.peers import queues
from bench.report import Report, Target, ratios
from bench.rig import Options
from bench.sinks import nginx

TRIAL_SECONDS = 2
WORKERS = 100  # the peers get their best settings, and so does notifyd
UNTUNED = "notifyd with its default 20 workers"


def rate(speed: str, seconds: int, data: Path | None = None, workers: int | None = WORKERS) -> float:
    with nginx() as sink, notifyd(http_provider(sink.port, workers=workers), speed, data) as daemon:
        daemon.add_users()
        return load.through(daemon.port, sink, "sms", seconds)


def best_workers(peer: queues.Queue, speed: str, seconds: int, report: Report) -> list[queues.Workers]:
    """Which is best depends on the cores and the disk. A short trial can err, so the two best go on."""
    trials = {workers: queues.rate(peer, workers, speed, seconds) for workers in peer.candidates}
    tried = ", ".join(f"{workers} {value:,.0f}/s" for workers, value in trials.items())
    report.note(f"{speed} disk: trials of {peer.name} (processes x threads + enqueuers) {tried}")
    return sorted(trials, key=trials.__getitem__)[-2:]


def run(options: Options, report: Report) -> None:
    seconds = options.seconds
    for speed in options.disks:
        runs = {
            "notifyd": partial(rate, speed, seconds),
            UNTUNED: partial(rate, speed, seconds, workers=None),
            "relay": partial(queues.relay_rate, seconds),
        }
        peers = {
            f"{peer.name}, {workers}": partial(queues.rate, peer, workers, speed, seconds)
            for peer in (queues.DRAMATIQ, queues.HUEY)
            for workers in best_workers(peer, speed, min(seconds, TRIAL_SECONDS), report)
        }
        rates = report.alternate(options.repeats, runs | peers)
        for name, values in rates.items():
            report.figure(f"{speed} disk: {name}", values, "/s")
        faster = max(peers, key=lambda name: median(rates[name] or [0]))
        ours = rates["notifyd"]
        report.figure(f"{speed} disk: over {faster}", ratios(ours, rates[faster]), "x", Target(1.5, 2))
        report.figure(f"{speed} disk: over the relay", ratios(ours, rates["relay"]), "x", Target(0.45, 0.6))
        report.figure(
            f"{speed} disk: default workers over {faster}", ratios(rates[UNTUNED], rates[faster]), "x"
        )
