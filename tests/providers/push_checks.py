"""Small helpers for the push providers' tests."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from notifyd.fields import explain
from notifyd.providers import provider_class
from notifyd.providers.base import Failure

SPECS = Path(__file__).parents[3] / "shared" / "reference" / "specs"


def read_spec(name):
    if not (SPECS / name).exists():
        pytest.skip(f"{name} is not at hand")
    return (SPECS / name).read_text()


async def failure_of(call):
    with pytest.raises(Failure) as caught:
        await call
    return caught.value


def start_error(table):
    """What an operator is told about this [providers.NAME] table."""
    model = provider_class(table["type"]).settings_model
    with pytest.raises(ValidationError) as caught:
        model.model_validate(table)
    return ": ".join(explain(caught.value, model)[0])
