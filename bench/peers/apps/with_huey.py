"""Huey on SQLite, in WAL mode and synced."""

from common import deliver, in_threads, serve
from huey import SqliteHuey

huey = SqliteHuey(filename="huey.db", fsync=True, results=False, timeout=60)
task = huey.task(retries=5)(deliver)

if __name__ == "__main__":
    serve(in_threads(task))
