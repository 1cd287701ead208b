import asyncio

import pytest

from notifyd.store.cluster import Cluster
from tests.engine.helpers import vendor_fixture
from tests.harness import Notifyd

vendor = vendor_fixture("vendor")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(Cluster, "LEASE", 2.0)


@pytest.fixture
async def node(tmp_path, database_url, vendor, clock, monkeypatch):
    """Start one more daemon on the database, with a folder of its own. Mail goes to `vendor`."""
    monkeypatch.setattr(Cluster, "HEARTBEAT", 0.2)
    started = []

    async def node(role="all", provider=None, workers=None, server=None, **tables):
        folder = tmp_path / f"node{len(started)}"
        folder.mkdir()
        tables.setdefault("providers", {"mail": vendor.settings(**provider or {})})
        tables.setdefault("channels", {"email": {"providers": ["mail"], "workers": workers or {}}})
        server = {"database": database_url, **(server or {})}
        started.append(daemon := Notifyd(folder, clock, role, server=server, **tables))
        return await daemon.start()

    yield node
    await asyncio.gather(*(daemon.stop() for daemon in started))
