import pytest

from tests.harness import SANDBOX, Notifyd
from tests.servers.smtp import SmtpServer


@pytest.fixture
async def start(tmp_path):
    """Start a daemon from config tables. Without `providers`, every channel goes to the sandbox."""
    started = []

    async def start(**tables):
        started.append(Notifyd(tmp_path, **(tables if "providers" in tables else {**SANDBOX, **tables})))
        return await started[-1].start()

    yield start
    for daemon in started:
        await daemon.stop()


@pytest.fixture
async def smtp():
    async with SmtpServer() as server:
        yield server
