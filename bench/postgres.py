"""A PostgreSQL of the benchmark's own, with its default settings, under which every commit is synced."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.processes import PATIENCE, Process, environment, free_port, running, scratch, wait_for_count
from bench.rig import Broken, Unavailable


def program(name: str) -> Path:
    """Debian keeps them off the PATH."""
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if not found:
        raise Unavailable("PostgreSQL is missing: apt-get install postgresql")
    return Path(found).resolve().with_name(name)


@dataclass(frozen=True, slots=True)
class Postgres:
    process: Process
    port: int
    password: str

    def url(self, database: str) -> str:
        return f"postgresql://bench:{self.password}@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def sql(self, text: str) -> str:
        command = [
            str(program("psql")),
            "-XAtqc",
            text,
            self.url("postgres").replace(f":{self.password}", ""),
        ]
        env = environment(self.process.log.parent, {"PGPASSWORD": self.password})
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        if done.returncode:
            raise Broken(f"{text}: {done.stderr.strip()}")
        return done.stdout.strip()

    @contextmanager
    def database(self, template: str = "template1") -> Iterator[str]:
        """Its name. It is dropped afterwards, so that its vacuuming does not fall on the next run."""
        name = f"run_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield name
        self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    def size(self, database: str) -> int:
        return int(self.sql(f"SELECT pg_database_size('{database}')"))

    def log_written(self) -> int:
        return int(self.sql("SELECT pg_current_wal_insert_lsn() - '0/0'"))


@contextmanager
def postgres() -> Iterator[Postgres]:
    owner = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with scratch() as folder:
        port, password = free_port(), secrets.token_hex(16)
        (folder / "password").touch(0o600)
        (folder / "password").write_text(password)
        if owner:
            shutil.chown(folder, owner)
            shutil.chown(folder / "password", owner)
        setup = ["--pgdata=data", "--encoding=UTF8", "--no-sync"]
        setup += ["--username=bench", "--pwfile=password", "--auth=password"]
        with running("initdb", [program("initdb"), *setup], folder, user=owner) as initdb:
            initdb.finish(PATIENCE)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with running("postgres", command, folder, user=owner) as process:
            process.wait_for_port(port)
            wait_for_count(lambda: process.log.read_text().count("ready to accept"), 1, "PostgreSQL ready")
            yield Postgres(process, port, password)
