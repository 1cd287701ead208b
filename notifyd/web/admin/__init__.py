"""/admin: the operators' dashboard. The rest of this package is imported at its first request.

Every page lies directly under /admin/, with its subject in the query. So a link or redirect is just a page's
name, and is right under whatever path a proxy puts in front.
"""

from aiohttp import web

routes = web.RouteTableDef()


@routes.get("/admin")
async def enter(request: web.Request) -> web.Response:
    return web.Response(status=303, headers={"Location": "admin/"})


@routes.get("/admin/{page:[^/]*}")
@routes.post("/admin/{page:[^/]*}")
async def serve(request: web.Request) -> web.Response:
    from notifyd.web.admin.site import answer

    return await answer(request, request.match_info["page"])
