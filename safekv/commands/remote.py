"""How the operator's commands find a running detector."""

import asyncio
import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from configs.yaml_file import read_text
from safekv.admin_client import AdminClient
from safekv.commands.options import add_config
from safekv.errors import UserError
from safekv.settings import load_settings

TOKEN_VARIABLE = "SAFEKV_ADMIN_TOKEN"


def add_remote(parser: ArgumentParser) -> None:
    parser.epilog = f"The admin token comes from the ready file, {TOKEN_VARIABLE} or the settings."
    parser.add_argument("--admin", metavar="URL", help="the detector's admin API")
    parser.add_argument("--ready-file", type=Path, metavar="FILE", help="the one it wrote")
    add_config(parser)


def get(arguments: Namespace, route: str) -> Any:
    return asyncio.run(_client(arguments).get(route))


def post(arguments: Namespace, route: str, **body: object) -> Any:
    return asyncio.run(_client(arguments).post(route, **body))


def _client(arguments: Namespace) -> AdminClient:
    if path := arguments.ready_file:
        text = read_text(path)
        try:
            ready = json.loads(text)
            return AdminClient(arguments.admin or ready["admin"], ready["admin_token"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UserError(
                f"{path}: not a ready file of `safekv up` or `safekv detector`"
            ) from None
    admin = load_settings(arguments.config).detector.admin
    token = os.environ.get(TOKEN_VARIABLE) or (admin.token and admin.token.get_secret_value())
    if not token:
        raise UserError(f"no admin token: give --ready-file or --config, or set {TOKEN_VARIABLE}")
    host = f"[{admin.host}]" if ":" in admin.host else admin.host.replace("0.0.0.0", "127.0.0.1")
    return AdminClient(arguments.admin or f"http://{host}:{admin.port}", token.strip())
