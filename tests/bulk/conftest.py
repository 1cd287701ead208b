import pytest

from tests.bulk.helpers import CATEGORIES
from tests.engine.helpers import vendor_fixture

mail = vendor_fixture("mail")
sms = vendor_fixture("sms")


@pytest.fixture
def bulk(mail, sms, start, clock):
    """Start a daemon that has a vendor for email and one for SMS, with 4 `low` workers each."""

    async def bulk(mail_settings=None, **tables):
        providers = {"mail": mail.settings(dead_statuses=[410], **mail_settings or {}), "sms": sms.settings()}
        channels = {
            "email": {"providers": ["mail"], "workers": {"low": 4}},
            "sms": {"providers": ["sms"], "workers": {"low": 4}},
        }
        tables.setdefault("categories", CATEGORIES)
        return await start(clock=clock, providers=providers, channels=channels, **tables)

    return bulk
