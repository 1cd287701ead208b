"""The JSON API under /api/v1. Each module holds one subject's endpoints."""

from notifyd.api import (
    campaigns,
    dlq,
    events,
    lists,
    notifications,
    operations,
    preferences,
    templates,
    users,
)
from notifyd.api.routing import Endpoint

ENDPOINTS: list[Endpoint] = [
    endpoint
    for module in (notifications, events, campaigns, users, lists, preferences, templates, dlq, operations)
    for endpoint in module.routes.endpoints
]
