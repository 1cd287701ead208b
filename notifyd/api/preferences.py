"""Consent, and the suppression list."""

from dataclasses import dataclass
from functools import partial

from notifyd.api.routing import Call, Page, Routes
from notifyd.core import consent
from notifyd.errors import Refusal
from notifyd.fields import Strict
from notifyd.intake import preferences
from notifyd.intake.request import Key, Line
from notifyd.intake.users import require_address, require_user, search_address
from notifyd.policy.consent import objection
from notifyd.store import Rank, choices, suppressions
from notifyd.units import format_time

routes = Routes()

HISTORY_SHOWN = 200


@dataclass(slots=True)
class ChoiceView:
    category: str | None
    channel: str | None
    enabled: bool


@dataclass(slots=True)
class ChoiceMade(ChoiceView):
    at: str | None
    source: str


@dataclass(slots=True)
class Preferences:
    user_id: str
    preferences: list[ChoiceView]  # channels switched on or off
    subscriptions: list[ChoiceView]  # unsubscribes and resubscribes
    effective: dict[str, dict[str, bool]]  # what all that comes to, by category and channel
    history: list[ChoiceMade]


@routes("GET", "/preferences/{user_id}", "users", "read", without_prefix=True)
async def get_preferences(call: Call, user_id: str) -> Preferences:
    """A user's choices, what they come to, and when and how each was made."""
    core, db = call.core, call.core.db.lookups
    user = await require_user(db, user_id)
    subject = core.signer.user_subject(user_id)
    own = await choices.of(db, subject)
    effective: dict[str, dict[str, bool]] = {name: {} for name in core.config.categories}
    for channel in core.config.usable_channels:
        address = user.address_for(channel)
        of_address = await choices.of(db, core.signer.address_subject(address)) if address else []
        for name, category in core.config.categories.items():
            effective[name][channel] = objection(name, category, channel, own, of_address) is None
    views = [ChoiceView(choice.category or None, choice.channel or None, choice.enabled) for choice in own]
    made = set(await choices.history(db, subject, HISTORY_SHOWN))
    for address in filter(None, (user.email, user.phone)):
        made.update(await choices.history(db, core.signer.address_subject(address), HISTORY_SHOWN))
    history = [
        ChoiceMade(choice.category or None, choice.channel or None, choice.enabled, format_time(at), source)
        for choice, at, source in sorted(made, key=lambda entry: entry[1])
    ]
    by_channel, whole = [view for view in views if view.channel], [view for view in views if not view.channel]
    return Preferences(user_id, by_channel, whole, effective, history)


@routes("POST", "/preferences/{user_id}", "users", without_prefix=True)
async def set_preference(call: Call, user_id: str, body: preferences.Preference) -> Preferences:
    """Switch a channel on or off, for one category or for all."""
    await preferences.set_preference(call.core, user_id, body, f"api:{call.caller.name}")
    return await get_preferences(call, user_id)


@dataclass(slots=True)
class Subscribed:
    user_id: str | None
    category: str | None
    subscribed: bool


@routes("POST", "/unsubscribe", "users", without_prefix=True)
async def unsubscribe(call: Call, body: preferences.Subscription) -> Subscribed:
    """End one category, or everything that is not `required`, for a user or an address."""
    await preferences.set_subscription(call.core, body, False, f"api:{call.caller.name}")
    return Subscribed(body.user_id, body.category, False)


@routes("POST", "/resubscribe", "users")
async def resubscribe(call: Call, body: preferences.Subscription) -> Subscribed:
    """Undo an unsubscribe. Naming an `opt_in` category switches it on."""
    await preferences.set_subscription(call.core, body, True, f"api:{call.caller.name}")
    return Subscribed(body.user_id, body.category, True)


@dataclass(slots=True)
class SuppressionView:
    address: str
    reason: str
    detail: str
    created_at: str | None

    @classmethod
    def of(cls, entry: suppressions.Suppression) -> "SuppressionView":
        return cls(entry.address, entry.reason, entry.detail, format_time(entry.created_at))


@dataclass(slots=True)
class SuppressionList:
    suppressions: list[SuppressionView]
    next: str | None


@routes("GET", "/suppressions", "read")
async def list_suppressions(call: Call, query: Page) -> SuppressionList:
    """List the dead addresses and the numbers that sent STOP."""
    page = await suppressions.page(call.core.db.searches, query.cursor or "", query.limit + 1)
    shown = [SuppressionView.of(entry) for entry in page[: query.limit]]
    return SuppressionList(shown, shown[-1].address if len(page) > query.limit else None)


@routes("GET", "/suppressions/{address}", "read")
async def get_suppression(call: Call, address: str) -> SuppressionView:
    """Why an address is on the list."""
    address = search_address(call.core, address)
    entry = await suppressions.get(call.core.db.lookups, address, call.core.signer.address_subject(address))
    if entry is None:
        raise _not_listed(address)
    return SuppressionView.of(entry)


class NewSuppression(Strict):
    address: Key
    detail: Line = ""


@routes("POST", "/suppressions", status=201)
async def add_suppression(call: Call, body: NewSuppression) -> SuppressionView:
    """Put an address on the list, which stops `required` categories too."""
    address = require_address(call.core, body.address, "address")
    add = partial(consent.suppress, call.core, address=address, reason="operator", detail=body.detail)
    await call.core.db.write(add, Rank.CONSENT)
    return await get_suppression(call, address)


@routes("DELETE", "/suppressions/{address}")
async def lift_suppression(call: Call, address: str) -> None:
    """Take an address off the list."""
    if not await call.core.db.write(
        partial(consent.lift, call.core, address=search_address(call.core, address))
    ):
        raise _not_listed(address)


def _not_listed(address: str) -> Refusal:
    return Refusal("not_found", f"{address!r} is not on the suppression list")
