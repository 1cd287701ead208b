import pytest

from tests.engine.helpers import BY_HAND, vendor_fixture

primary = vendor_fixture("primary")
secondary = vendor_fixture("secondary")


@pytest.fixture
def engine(primary, secondary, start, clock):
    """Start a daemon whose channels all go to `primary`, and to `secondary` too if that has settings."""

    async def engine(first=None, second=None, workers=None, **tables):
        providers = {"primary": primary.settings(**first or {})}
        if second is not None:
            providers["secondary"] = secondary.settings(**second)
        channel = {"providers": list(providers), "workers": workers or {}}
        for name, table in BY_HAND.items():
            tables[name] = table | tables.get(name, {})
        tables.setdefault("channels", dict.fromkeys(("email", "sms", "push"), channel))
        return await start(clock=clock, providers=providers, **tables)

    return engine
