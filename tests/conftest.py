from importlib.util import find_spec

import pytest

from tests.harness import SANDBOX, Notifyd
from tests.servers import postgres as postgres_server
from tests.servers.smtp import SmtpServer


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgres"], default="sqlite", help="what `start` runs on")


def pytest_collection_modifyitems(config, items):
    """On PostgreSQL, run again every test that starts a daemon, unless it looks into the SQLite file."""
    if config.getoption("store") == "postgres":
        items[:] = [
            item
            for item in items
            if "start" in item.fixturenames and not item.get_closest_marker("sqlite_only")
        ]


@pytest.fixture(scope="session")
def postgres():
    if not (postgres_server.programs() and find_spec("asyncpg")):
        pytest.skip("PostgreSQL is not installed")
    with postgres_server.Postgres() as server:
        yield server


@pytest.fixture
async def database_url(postgres):
    """An empty PostgreSQL database."""
    import asyncpg

    connection = await asyncpg.connect(postgres.url())
    await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    await connection.close()
    return postgres.url()


@pytest.fixture
def store(request):
    """The [server] keys that choose the store under test."""
    on_postgres = request.config.getoption("store") == "postgres"
    return {"database": request.getfixturevalue("database_url")} if on_postgres else {}


@pytest.fixture
async def start(tmp_path, store):
    """Start a daemon from config tables. Without `providers`, every channel goes to the sandbox."""
    started = []

    async def start(**tables):
        tables = {**({} if "providers" in tables else SANDBOX), **tables}
        started.append(Notifyd(tmp_path, **{**tables, "server": {**store, **tables.get("server", {})}}))
        return await started[-1].start()

    yield start
    for daemon in started:
        await daemon.stop()


@pytest.fixture
async def smtp():
    async with SmtpServer() as server:
        yield server
