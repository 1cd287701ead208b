import pytest

from notifyd.store.sqlite import schema
from tests.engine.helpers import vendor_fixture

vendor = vendor_fixture("vendor")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def add_migration(monkeypatch):
    """Make this notifyd one format newer than the shipped one."""
    shipped = schema.migrations()

    def add(script="ALTER TABLE users ADD COLUMN nickname TEXT;"):
        monkeypatch.setattr(schema, "migrations", lambda: [*shipped, script])
        return len(shipped) + 1

    return add
