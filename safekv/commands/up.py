"""`safekv up`: the detector, the gateway and an engine, until a signal ends them."""

import argparse
import asyncio
import logging
import sys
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

_TRIAL_POLICY = (
    "The trial tenants have the policy `detected`: their text is judged, and may be shared.\n"
    "Tenants that you add have the policy `borrows`: their text never leaves the engine."
)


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
        # Anything but a terminal may be a log.
        show_secrets = arguments.ready_file is None and sys.stdout.isatty()
        asyncio.run(_serve(settings, announce, show_secrets=show_secrets))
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
    """Shows only secrets that SafeKV made, and only if there is no other way to them."""
    fragment = f"#{stack.admin_token}" if show_secrets and not settings.detector.admin.token else ""
    rows = {"OpenAI base URL": f"{stack.gateway}/v1", "Model": stack.model}
    rows["Dashboard"] = f"{stack.admin}/{fragment}"
    if show_secrets:
        rows |= {f"Key of {tenant}": key for tenant, key in stack.keys.items()}
    elif stack.keys:
        rows["Keys"] = "shown only on a terminal, or written to --ready-file"
    lines = ["SafeKV is ready.", *(f"  {name:<17} {text}" for name, text in rows.items())]
    gateway = settings.gateway
    if stack.keys and not gateway.tenants and "default_policy" not in gateway.model_fields_set:
        lines.append(_TRIAL_POLICY)
    return "\n".join(lines)
