"""Which channels a notification is meant for, before addresses and consent narrow them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from notifyd.config import Category
from notifyd.vocabulary import Channel

RAW_CONTENT_ORDER: tuple[Channel, ...] = ("email", "push", "sms")


@dataclass(slots=True)
class ChannelChoice:
    channels: Sequence[Channel]
    mode: Literal["all", "first", "fallback"]  # all at once; only the first usable; one after another


def choose_channels(
    asked: Sequence[Channel] | None,
    category: Category,
    configured: Sequence[Channel],
    pinned: Collection[Channel],
    *,
    is_raw: bool,
) -> ChannelChoice:
    if category.fallback:
        order = [channel for channel in category.fallback if not asked or channel in asked]
        return ChannelChoice([*dict.fromkeys([*order, *(asked or ())])], "fallback")
    if named := asked or category.channels:
        return ChannelChoice(named, "all")
    # With no channel named, a given address says where it goes: a code for a new number must not go by mail.
    usable = [channel for channel in RAW_CONTENT_ORDER if channel in (pinned or configured)]
    return ChannelChoice(usable, "first" if is_raw else "all")
