from contextlib import AsyncExitStack

import pytest


@pytest.fixture
async def serve():
    """Start a fake vendor. Name this fixture before `start`, so that the daemon stops first."""
    async with AsyncExitStack() as stack:
        yield stack.enter_async_context
