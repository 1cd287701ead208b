"""Wiring the parts together, and starting and stopping them in the right order."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog
from aiohttp import web

from notifyd import __version__, logs
from notifyd.api import ENDPOINTS
from notifyd.api.auth import Keys
from notifyd.api.problems import as_problems
from notifyd.api.routing import PREFIX, SERVICES, Services
from notifyd.clock import Clock
from notifyd.config import Config
from notifyd.core import Core
from notifyd.dispatch import Dispatcher
from notifyd.errors import Refusal, StartError
from notifyd.intake.fan_out import FanOut
from notifyd.locations import socket_address
from notifyd.store import Database
from notifyd.web import ROUTES

log = structlog.get_logger()

BACKLOG = 1024
REQUESTS_FINISH_WITHIN = 10.0  # at a stop


@dataclass(frozen=True, slots=True)
class Daemon:
    services: Services
    url: str  # with the port that was really bound


def build_app(services: Services) -> web.Application:
    app = web.Application(middlewares=[as_problems])
    app[SERVICES] = services
    for endpoint in ENDPOINTS:
        for prefix in (PREFIX, "") if endpoint.without_prefix else (PREFIX,):
            # aiohttp's own pattern for a part leaves out braces, which an id may hold.
            app.router.add_route(
                endpoint.method, prefix + endpoint.path.replace("}", ":[^/]+}"), endpoint.bind(services)
            )
    app.add_routes(ROUTES)
    return app


@asynccontextmanager
async def running(config: Config, clock: Clock) -> AsyncIterator[Daemon]:
    """The whole daemon, less its signals and log set-up. Raises StartError."""
    async with AsyncExitStack() as stack:
        db = await stack.enter_async_context(Database.open(config.server.data_dir))
        core = Core(config, clock, db)
        stack.push_async_callback(core.close)
        core.watchers.append(logs.log_delivery)
        dispatcher, fan_out = Dispatcher(core), FanOut(core)

        async def reload() -> list[str]:
            try:
                return list((await core.catalog.load_files()).values())
            except (StartError, Refusal) as error:
                log.error("cannot reload", error=str(error))
                return [str(error)]

        services = Services(core, dispatcher, Keys(config), reload)
        runner = web.AppRunner(
            build_app(services),
            access_log=None,
            keepalive_timeout=75,
            shutdown_timeout=REQUESTS_FINISH_WITHIN,
        )
        await runner.setup()

        async def stop() -> None:
            services.stopping.set()
            await asyncio.gather(runner.cleanup(), dispatcher.stop(), fan_out.chore.stop())

        stack.push_async_callback(stop)
        try:
            await core.catalog.start()
            # Listening comes before dispatch, so that a start which fails has sent nothing.
            url = await _listen_on_tcp(runner, *config.server.listen)
            await _listen_on_socket(runner, config.server.socket_path)
            stack.callback(config.server.socket_path.unlink, missing_ok=True)
            await dispatcher.start()
        except Refusal as refusal:
            raise StartError(refusal.detail) from None
        core.attachments.janitor.start()
        fan_out.chore.start()
        yield Daemon(services, url)


async def _listen_on_tcp(runner: web.AppRunner, host: str, port: int) -> str:
    try:
        await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
    except OSError as error:
        raise StartError(f"server.listen: cannot listen on {host}:{port}: {error.strerror}") from None
    return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"


async def _listen_on_socket(runner: web.AppRunner, path: Path) -> None:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(path) as address:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as knock:
                    if knock.connect_ex(address) == 0:
                        raise StartError(f"server.socket: another program is listening on {path}")
                path.unlink()  # left by a crash
            listener.bind(address)
        path.chmod(0o660)  # before it listens, so nobody else gets in first
    except OSError as error:
        listener.close()
        raise StartError(f"server.socket: cannot listen on {path}: {error.strerror or error}") from None
    await web.SockSite(runner, listener, backlog=BACKLOG).start()


def serve(config: Config, on_ready: Callable[[Daemon], None] | None = None) -> None:
    """Run until SIGTERM or SIGINT. Raises StartError."""
    logs.configure(config.server.log_level)
    # A thread that parses or syncs must hand the interpreter back soon, and get it back as soon.
    sys.setswitchinterval(0.001)
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(config, on_ready))


async def _serve(config: Config, on_ready: Callable[[Daemon], None] | None) -> None:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with running(config, Clock()) as daemon:
        gc.freeze()  # what the start built lives for good, and need not be scanned again
        log.info(
            "ready",
            version=__version__,
            url=daemon.url,
            socket=str(config.server.socket_path),
            pid=os.getpid(),
        )
        if on_ready:
            on_ready(daemon)
        while await signals.get() == signal.SIGHUP:
            if not await daemon.services.reload():
                log.info("reloaded")
        log.info("stopping; calls under way will finish first")
    log.info("stopped")
