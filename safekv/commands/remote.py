"""How the operator's commands find a running detector."""

import asyncio
import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from configs.yaml_file import read_text
from detector.state_lock import last_holder
from safekv.admin_client import AdminClient, NoDetectorError
from safekv.commands.options import add_config
from safekv.errors import UserError
from safekv.settings import load_settings

TOKEN_VARIABLE = "SAFEKV_ADMIN_TOKEN"


def add_remote(parser: ArgumentParser) -> None:
    parser.epilog = (
        "With no flag, it finds the detector that runs on this machine. The admin token comes"
        f" from the ready file, {TOKEN_VARIABLE}, the settings or the detector's state."
    )
    parser.add_argument("--admin", metavar="URL", help="the detector's admin API")
    parser.add_argument("--ready-file", type=Path, metavar="FILE", help="the one it wrote")
    add_config(parser)


def get(arguments: Namespace, route: str) -> Any:
    return asyncio.run(client(arguments).get(route))


def post(arguments: Namespace, route: str, **body: object) -> Any:
    return asyncio.run(client(arguments).post(route, **body))


def models(arguments: Namespace) -> set[str]:
    """`--model`, or else those of the engines."""
    if arguments.model:
        return {arguments.model}
    if not (names := {engine["model"] for engine in get(arguments, "status")["engines"]}):
        raise UserError("no engine is connected, so name its model with --model")
    return names


def client(arguments: Namespace) -> AdminClient:
    if path := arguments.ready_file:
        text = read_text(path)
        try:
            ready = json.loads(text)
            return AdminClient(arguments.admin or ready["admin"], ready["admin_token"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UserError(
                f"{path}: not a ready file of `safekv up` or `safekv detector`"
            ) from None
    settings = load_settings(arguments.config)
    admin = settings.detector.admin
    token = os.environ.get(TOKEN_VARIABLE) or (
        admin.token.get_secret_value() if admin.token else ""
    )
    is_addressed = arguments.admin or (admin.port and "port" in admin.model_fields_set)
    local = last_holder(settings.state_dir)
    local_url, local_token = (
        (local.admin, local.admin_token) if local and local.is_running else ("", "")
    )
    host = f"[{admin.host}]" if ":" in admin.host else admin.host
    url = arguments.admin or (not is_addressed and local_url) or f"http://{host}:{admin.port}"
    # The stored token goes only to the service that stored it.
    if not (token := token or (local_token if url.rstrip("/") == local_url else "")):
        raise NoDetectorError(
            f"no detector runs with its state in {settings.state_dir}, and there is no admin token"
            f" for another: give --ready-file or --config, or set {TOKEN_VARIABLE}"
        )
    return AdminClient(url.replace("//0.0.0.0:", "//127.0.0.1:"), token.strip())
