"""How statuses add up, and which moves a receipt may make."""

from collections.abc import Iterable

from notifyd.model import Delivery
from notifyd.vocabulary import STATUSES, Status

_RECEIPT_ORDER: tuple[Status, ...] = ("sent", "delivered", "failed")
REPLAYABLE: tuple[Status, ...] = ("dlq", "failed")


def best(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=STATUSES.index, default="suppressed")


def per_channel(deliveries: list[Delivery]) -> dict[str, Status]:
    channels = dict.fromkeys(delivery.channel for delivery in deliveries)
    return {channel: best(d.status for d in deliveries if d.channel == channel) for channel in channels}


def receipt_advances(delivery: Delivery, reported: Status) -> bool:
    """Receipts only move forward. One for an attempt whose result was never learned settles the matter."""
    if delivery.status in _RECEIPT_ORDER:
        return _RECEIPT_ORDER.index(reported) > _RECEIPT_ORDER.index(delivery.status)
    return delivery.attempts > 0
