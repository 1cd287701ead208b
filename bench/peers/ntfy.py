"""ntfy, with every message synced to its SQLite cache before the answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.disk import Disk
from bench.processes import Process, free_port, running, scratch
from bench.rig import tool

MESSAGE = {"topic": "u@USER@", "message": "Hello Reader @USER@, order @ORDER@ has shipped."}


@dataclass(slots=True)
class Ntfy:
    process: Process
    port: int
    database: Path
    disk: Disk


@contextmanager
def ntfy(speed: str = "fast") -> Iterator[Ntfy]:
    with scratch() as folder:
        port, disk = free_port(), Disk(speed, folder)
        # In place of the machine's own, which may name an upstream.
        (folder / "server.yml").write_text("{}\n")
        command = [
            *(tool("ntfy/bin/ntfy"), "serve", "--config", "server.yml", "--listen-http", f"127.0.0.1:{port}"),
            # In the name, these reach every connection of its pool. A start-up query reaches only one.
            *("--cache-file", "cache.db?_journal_mode=WAL&_synchronous=FULL&_busy_timeout=60000"),
            *("--visitor-request-limit-exempt-hosts", "127.0.0.1"),
        ]
        # Go makes its own system calls, but ntfy's SQLite is C, and syncs through the preloaded library.
        with running("ntfy", command, folder, disk.env) as process:
            process.wait_for_port(port)
            yield Ntfy(process, port, folder / "cache.db", disk)
