"""`safekv up`: the detector, the gateway and an engine, until a signal ends them."""

import argparse
import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict

from detector.logs import configure_logging
from detector.web import cancel_on_signals
from safekv.commands.options import add_config, add_ready_file, port_number
from safekv.ready_file import ready_file
from safekv.settings import Settings, load_settings
from safekv.stack import Stack, running_stack, updated

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--port", type=port_number, help="the gateway's port; 0 takes a free one")
    add_ready_file(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = load_settings(arguments.config)
    if arguments.port is not None:
        settings = updated(settings, gateway=updated(settings.gateway, port=arguments.port))
    configure_logging()
    with ready_file(arguments.ready_file) as announce, suppress(asyncio.CancelledError):
        asyncio.run(_serve(settings, announce, show_secrets=arguments.ready_file is None))
    return 0


async def _serve(
    settings: Settings, announce: Callable[[Mapping[str, object]], None], *, show_secrets: bool
) -> None:
    cancel_on_signals()
    async with running_stack(settings, logger.info, logging.INFO) as stack:
        announce(asdict(stack))
        print(_banner(stack, settings, show_secrets), flush=True)
        await asyncio.Event().wait()


def _banner(stack: Stack, settings: Settings, show_secrets: bool) -> str:
    """Shows only secrets that were made for this run, and only if there is no other way to them."""
    fragment = f"#{stack.admin_token}" if show_secrets and not settings.detector.admin.token else ""
    rows = {"OpenAI base URL": f"{stack.gateway}/v1", "Model": stack.model}
    rows["Dashboard"] = f"{stack.admin}/{fragment}"
    if show_secrets:
        rows |= {f"Key of {tenant}": key for tenant, key in stack.keys.items()}
    return "\n".join(["SafeKV is ready.", *(f"  {name:<17} {text}" for name, text in rows.items())])
