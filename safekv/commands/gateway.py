"""`safekv gateway`: one replica of the gateway, until SIGINT or SIGTERM."""

import argparse
import asyncio
import contextlib
import logging
import resource
import socket
from collections.abc import Callable, Mapping

from aiohttp import web

from detector.logs import configure_logging
from detector.web import cancel_on_signals, listen, serving
from safekv.commands.options import add_config, add_ready_file, port_number
from safekv.errors import UserError
from safekv.gateway.app import create_app
from safekv.gateway.tenants import Tenants, too_few_voters
from safekv.ready_file import ready_file
from safekv.settings import load_settings

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 25
"""How long open requests may still run. Kubernetes kills a pod 30 s after it asks it to stop."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--host", help="the address to listen on, instead of gateway.host")
    parser.add_argument("--port", type=port_number, help="instead of gateway.port")
    add_ready_file(parser)


def run(arguments: argparse.Namespace) -> int:
    whole = load_settings(arguments.config)
    settings = whole.gateway
    port = settings.port if arguments.port is None else arguments.port
    try:
        app = create_app(settings)
        num_voters = Tenants.load(settings).count_voters()
        listener = listen(arguments.host or settings.host, port, "gateway")
    except (ValueError, OSError) as error:
        raise UserError(error) from None
    configure_logging()
    if advice := too_few_voters(num_voters, whole.detector.min_tenants):
        logger.warning(advice)
    allow_many_connections()
    with ready_file(arguments.ready_file) as on_ready, contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_serve(app, listener, on_ready))
    return 0


async def _serve(
    app: web.Application, listener: socket.socket, on_ready: Callable[[Mapping[str, object]], None]
) -> None:
    cancel_on_signals()
    # aiohttp waits this long twice: for requests to end, and again after it has told them to.
    async with serving(app, listener, shutdown_seconds=DRAIN_SECONDS / 2) as url:
        on_ready({"gateway": url})
        logger.info("The gateway is ready", extra={"url": url})
        await asyncio.Future()


def allow_many_connections() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
