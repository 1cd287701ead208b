"""Finding a message by whatever the person asking knows, and telling its story."""

import re
from dataclasses import replace
from typing import Annotated

from aiohttp import web
from pydantic import BeforeValidator

from notifyd.api.notifications import cancel_notification, get_notification
from notifyd.api.routing import Call, NumberedPage
from notifyd.api.suppressions import SuppressionView
from notifyd.api.views import NotificationView, show_notification
from notifyd.core import Core
from notifyd.fields import Strict
from notifyd.intake.request import Key
from notifyd.intake.users import search_address
from notifyd.model import Notification
from notifyd.store import notifications, search, suppressions, users
from notifyd.vocabulary import STATUSES, Status
from notifyd.web.admin.display import link
from notifyd.web.admin.visit import Pages, Visit, redirect

pages = Pages()

LISTED = 25
MOST_PEOPLE = 5  # who share an address


class Sought(Strict):
    q: Annotated[Key | None, BeforeValidator(lambda pasted: pasted.strip() or None)] = None


class Question(Sought, NumberedPage):
    status: Status | None = None


def as_address(visit: Visit, text: str) -> str:
    """People leave the + off a number that they copy."""
    address = search_address(visit.core, text)
    if re.fullmatch(r"[0-9][0-9 ().-]+", address):
        return search_address(visit.core, "+" + address.removeprefix("00"))
    return address


async def suppressed(core: Core, *addresses: str | None) -> list[SuppressionView]:
    """The entries for these addresses, even one that outlived its user's erasure and holds only a hash."""
    found = []
    for address in dict.fromkeys(filter(None, addresses)):
        if entry := await suppressions.get(core.db.lookups, address, core.signer.address_subject(address)):
            found.append(SuppressionView.of(replace(entry, address=address)))
    return found


async def newest_of(
    call: Call, filters: list[search.Filter], cursor: str | None = None
) -> tuple[list[NotificationView], int | None]:
    """A page of the notifications that match any of the filters, and the cursor for the next."""
    db = call.core.db.searches
    found: dict[int, Notification] = {}
    known_down_to = 0  # below this, some filter has matches that were not read
    for wanted in filters:
        matches, more = await search.find_notifications(db, wanted, int(cursor or 0), LISTED)
        found |= {each.seq: each for each in matches}
        known_down_to = max(known_down_to, more or 0)
    page = [found[seq] for seq in sorted(found, reverse=True) if seq >= known_down_to]
    if len(page) > LISTED:
        page, known_down_to = page[:LISTED], page[LISTED - 1].seq
    deliveries = await search.deliveries_of(db, page)
    views = [await show_notification(call.services, each, deliveries[each.seq]) for each in page]
    return views, known_down_to or None


@pages("GET", "messages")
async def find_messages(visit: Visit) -> web.Response:
    asked, db = visit.read(Question), visit.core.db.searches
    filters, people, listed = [search.Filter(status=asked.status)], [], []
    if text := asked.q:
        if notification := await notifications.by_id(db, text.lower().partition("-")[0]):
            return redirect(link("message", id=notification.id))
        address = as_address(visit, text)
        named = await users.with_ids(db, [text])
        people = named + [user for user in await users.page(db, "", MOST_PEOPLE, address) if user.id != text]
        listed = await suppressed(visit.core, address, *(each for u in named for each in (u.email, u.phone)))
        # An address's owner is searched too: what was refused on arrival has no delivery with the address.
        filters = [
            search.Filter(status=asked.status, address=address),
            search.Filter(status=asked.status, idempotency_key=text),
            *(search.Filter(status=asked.status, user_id=user.id) for user in people),
        ]
    found, older = await newest_of(visit.call, filters, asked.cursor)
    return visit.show(
        "messages",
        asked=asked,
        found=found,
        older=older,
        people=people,
        suppressed=listed,
        statuses=STATUSES,
    )


@pages("GET", "message")
async def show_message(visit: Visit) -> web.Response:
    return visit.show("message", message=await get_notification(visit.call, visit.id))


@pages("POST", "cancel")
async def cancel(visit: Visit) -> web.Response:
    await cancel_notification(visit.call, visit.id)
    return visit.done("Cancelled what had not gone out.", "message", id=visit.id)
