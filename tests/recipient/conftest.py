import pytest

from tests.recipient.helpers import open_shop


@pytest.fixture
async def shop(start):
    return await open_shop(start)
