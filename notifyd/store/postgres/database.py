"""Opening the PostgreSQL store."""

import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from notifyd.clock import Clock
from notifyd.errors import StartError
from notifyd.store.database import Database
from notifyd.store.postgres.cluster import PostgresCluster
from notifyd.store.postgres.connecting import FAULTS, Address, prepare
from notifyd.store.postgres.session import PoolReader
from notifyd.store.postgres.writer import PostgresWriter
from notifyd.store.room import Room

LOOKUP_CONNECTIONS = 4
SEARCH_CONNECTIONS = 2


class ServersRoom(Room):
    """The disk is the database server's. When that is full, writes fail, and so intake and claims stop."""

    def __init__(self) -> None:
        self.reserve = 0

    @property
    def free(self) -> int:
        return 2**62


@asynccontextmanager
async def open_postgres(url: str, folder: Path, clock: Clock) -> AsyncIterator[Database]:
    address, node = Address(url), f"{socket.gethostname()[:40]}:{os.getpid()}:{secrets.token_hex(2)}"
    async with AsyncExitStack() as stack:
        try:
            folder.mkdir(mode=0o710, parents=True, exist_ok=True)  # for the socket and the archive
        except OSError as error:
            raise StartError(f"server.data_dir: cannot use {error.filename}: {error.strerror}") from None
        connection = await address.first_connection()
        stack.callback(connection.terminate)
        try:
            secret = await prepare(connection)
        except FAULTS as error:
            raise StartError(
                f"server.database: cannot set it up, and nothing has changed: {address.words(error)}"
            ) from None
        lookups, searches = await address.pool(LOOKUP_CONNECTIONS), await address.pool(SEARCH_CONNECTIONS)
        stack.callback(lookups.terminate)
        stack.callback(searches.terminate)
        writer = PostgresWriter(address, connection, node)
        stack.push_async_callback(writer.close)
        cluster = PostgresCluster(node, address, lookups, writer, clock)
        stack.callback(cluster.close)
        yield Database(
            writer,
            PoolReader(address, lookups),
            PoolReader(address, searches),
            ServersRoom(),
            secret,
            cluster,
        )
