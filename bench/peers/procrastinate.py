"""Procrastinate behind aiohttp, on the same PostgreSQL as notifyd."""

from contextlib import ExitStack

from bench.peers.queues import app_env, measure
from bench.postgres import Postgres
from bench.processes import PATIENCE, running, scratch
from bench.rig import tool
from bench.sinks import nginx

APP = "with_procrastinate"
# Processes, and jobs at once in each. A process fetches one job at a time, so several do better than one.
CANDIDATES = ((1, 16), (2, 16), (4, 8))


def rate(server: Postgres, workers: tuple[int, int], seconds: int, most: int) -> float:
    processes, concurrency = workers
    command = [tool("peers/bin/python"), "-m", APP]
    with server.database() as name, nginx() as sink, scratch() as folder, ExitStack() as stack:
        env = app_env(sink) | {"DATABASE": server.url(name), "CONCURRENCY": str(concurrency)}
        with running("schema", [*command, "schema"], folder, env) as setup:
            setup.finish(PATIENCE)
        for _ in range(processes):
            stack.enter_context(running("worker", [*command, "work"], folder, env))
        return measure(APP, sink, folder, env, seconds, most)
