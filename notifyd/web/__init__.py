"""The routes outside the API: health, vendors' hooks and recipients' links."""

from aiohttp import web

from notifyd.web import health, hooks, recipient

ROUTES: list[web.AbstractRouteDef] = [*health.routes, *hooks.routes, *recipient.routes]
