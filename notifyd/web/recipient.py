"""/u/{token}: what a recipient, or their mail program or app, can do without signing in."""

from html import escape

from aiohttp import web

from notifyd.api.routing import SERVICES
from notifyd.core import links, receipts
from notifyd.errors import Refusal
from notifyd.intake.preferences import follow_link
from notifyd.model import Choice
from notifyd.store import Rank, Transaction, deliveries

routes = web.RouteTableDef()

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>Unsubscribe</title><main>{}</main></html>"""


def _page(html: str, status: int = 200) -> web.Response:
    headers = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
    return web.Response(text=PAGE.format(html), status=status, content_type="text/html", headers=headers)


@routes.get("/u/{token}")
@routes.post("/u/{token}")
async def unsubscribe(request: web.Request) -> web.Response:
    """A GET only asks, because link scanners follow every link in a mail."""
    core = request.app[SERVICES].core
    recipient = links.read_recipient(core, request.match_info["token"])
    if recipient is None:
        return _page("<p>This link is not valid.</p>", 404)
    title = escape(core.config.category(recipient.category).title or recipient.category)
    if request.method != "POST":
        return _page(f'<form method="post"><p>Stop getting {title}?</p><button>Unsubscribe</button></form>')
    await follow_link(core, recipient, Choice(recipient.category, "", False), "one_click")
    return _page(f"<p>You will no longer get {title}.</p>")


# A service worker calls this from its own site. The token is the whole credential, so any origin may.
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "*"}


@routes.options("/u/{token}/ack")
async def allow_acknowledging(request: web.Request) -> web.Response:
    return web.Response(status=204, headers=_ANY_ORIGIN)


@routes.post("/u/{token}/ack")
async def acknowledge(request: web.Request) -> web.Response:
    core = request.app[SERVICES].core
    delivery_id = links.read_ack(core, request.match_info["token"])
    if delivery_id is None:
        raise Refusal("not_found", "this link is not valid")

    async def store(tx: Transaction) -> None:
        if delivery := await deliveries.by_id(tx, delivery_id):
            await receipts.acknowledge(core, tx, delivery)

    await core.db.write(store, Rank.URGENT)
    return web.Response(status=204, headers=_ANY_ORIGIN)
