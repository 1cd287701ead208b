"""Users with their choices and devices, and the suppression list."""

from aiohttp import web

from notifyd.api import lists, preferences, suppressions, users
from notifyd.api.routing import Page
from notifyd.store import search
from notifyd.web.admin.display import CHANNELS
from notifyd.web.admin.messages import Sought, as_address, newest_of, suppressed
from notifyd.web.admin.visit import Pages, Visit

pages = Pages()


@pages("GET", "users")
async def list_users(visit: Visit) -> web.Response:
    return visit.show(
        "users",
        found=await users.list_users(visit.call, visit.read(users.UserSearch)),
        lists=(await lists.list_lists(visit.call)).lists,
    )


@pages("GET", "user")
async def show_user(visit: Visit) -> web.Response:
    call, user = visit.call, await users.get_user(visit.call, visit.id)
    messages, older = await newest_of(call, [search.Filter(user_id=user.id)])
    return visit.show(
        "user",
        user=user,
        choices=await preferences.get_preferences(call, user.id),
        categories=call.core.config.categories,
        channels={channel: CHANNELS[channel] for channel in call.core.config.usable_channels},
        devices=(await users.list_devices(call, user.id)).devices,
        suppressed=await suppressed(call.core, user.email, user.phone),
        messages=messages,
        older=older,
    )


@pages("GET", "suppressions")
async def list_suppressions(visit: Visit) -> web.Response:
    if text := visit.read(Sought).q:
        found = suppressions.SuppressionList(await suppressed(visit.core, as_address(visit, text)), None)
    else:
        found = await suppressions.list_suppressions(visit.call, visit.read(Page))
    return visit.show("suppressions", found=found)


@pages("POST", "suppress")
async def suppress(visit: Visit) -> web.Response:
    await suppressions.add_suppression(visit.call, visit.read(suppressions.NewSuppression))
    return visit.done("Added. Nothing more goes to that address.", "suppressions")


@pages("POST", "lift")
async def lift(visit: Visit) -> web.Response:
    await suppressions.lift_suppression(visit.call, visit.id)
    return visit.done("Lifted. Messages can go to that address again.", "suppressions")
