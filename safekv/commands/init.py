"""`safekv init`: settings and secrets for some engines, and the commands that start them."""

import argparse
import json
import os
import secrets
import shlex
import socket
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from safekv.commands.options import add_json
from safekv.errors import UserError
from safekv.gateway.key_file import editing_keys
from safekv.gateway.names import clean_name
from safekv.gateway.settings import base_url
from serving_hooks.link_security import EngineKey, is_loopback

_LINK_PORT = 5570
_KEYS_FILE = "keys.json"
_LINK_KEY_FILE = "link.key"
_ENGINES = {
    "vllm": "vllm serve {model} --host {host} --port {port}"
    " --scheduler-cls serving_hooks.vllm.SafeKVScheduler --enable-prompt-tokens-details",
    "sglang": "sglang serve --model-path {model} --host {host} --port {port}"
    " --radix-cache-backend safekv --enable-cache-report",
}
_SETTINGS = """\
# This file holds secrets. Any value can come from the environment instead, as ${{NAME}}.
version: 1

gateway:
  host: 127.0.0.1
  port: 8080
  {upstreams}
  # If the engines have an API key:
  # upstream_key: ${{ENGINE_KEY}}
  salt_secret: {salt_secret}
  metrics_token: {metrics_token}
  keys_file: {keys_file}

detector:
  listen: {listen}
{link_secret}  admin:
    port: 8081
    token: {admin_token}
  # Tier 3 is off without these:
  # tier3:
  #   url: {tier3_url}
  #   api_key: ${{ENGINE_KEY}}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "upstream",
        nargs="+",
        metavar="[MODEL=]URL",
        help="where the engine will listen, such as http://127.0.0.1:8000; name the model of each"
        " if there are several",
    )
    parser.add_argument(
        "--engine", type=str.lower, choices=_ENGINES, default="vllm", help="default: vllm"
    )
    parser.add_argument(
        "--model", default="MODEL", help="for a lone URL, the model in the engine's command line"
    )
    parser.add_argument(
        "--tenant",
        action="append",
        default=[],
        metavar="NAME",
        help="make a key for this tenant; may be repeated",
    )
    parser.add_argument(
        "--detector-host",
        metavar="HOST",
        help="how an engine on another machine reaches this one; default: its host name",
    )
    parser.add_argument(
        "--config",
        type=Path,
        default=Path("safekv.yaml"),
        metavar="FILE",
        help="the settings file to write (default: safekv.yaml)",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    config: Path = arguments.config
    try:
        urls = _urls_by_model(arguments.upstream)
        tenants = [clean_name(name) for name in arguments.tenant]
    except ValueError as error:
        raise UserError(error) from None
    hosts = [urlsplit(url).hostname or "" for url in urls.values()]
    is_remote = bool(arguments.detector_host) or not all(map(is_loopback, hosts))
    link_secret = secrets.token_hex() if is_remote else None
    files = {config: _settings(urls, link_secret)}
    if link_secret:
        files[config.with_name(_LINK_KEY_FILE)] = EngineKey.derive(link_secret).export() + "\n"
    keys_file = config.with_name(_KEYS_FILE)
    for path in (*files, keys_file):
        if os.path.lexists(path):
            raise UserError(f"{path} exists, and is left as it is: give --config in another folder")
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text)
        with editing_keys(keys_file) as key_file:
            keys = {tenant: key_file.add_key(tenant)[0] for tenant in dict.fromkeys(tenants)}
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None

    commands = [_engine_command(arguments, model, url, is_remote) for model, url in urls.items()]
    if arguments.json:
        summary = {"config": str(config), "engine_command": commands[0], "keys": keys}
        print(json.dumps(summary | {"engine_commands": commands}, indent=2))
        return 0
    print(f"Wrote {', '.join(map(str, [*files, keys_file]))}.\n")
    if is_remote:
        print(f"Copy {_LINK_KEY_FILE} to each engine's machine. Let only the gateway reach them.")
    for command in commands:
        print(f"Start this engine, in an environment that has the hook:\n\n  {command}\n")
    print(f"Once each answers, start SafeKV:\n\n  safekv up --config {shlex.quote(str(config))}\n")
    for tenant, key in keys.items():
        print(f"Key of {tenant}: {key}")
    print(f"Make keys with: safekv keys add TENANT --config {shlex.quote(str(config))}")
    return 0


def _urls_by_model(given: list[str]) -> dict[str, str]:
    """A lone URL with no model has the empty name."""
    urls = {}
    for text in given:
        name, _, url = text.rpartition("=")
        if not name and len(given) > 1:
            raise ValueError("name the model of each engine, as MODEL=URL")
        if (model := name and clean_name(name)) in urls:
            raise ValueError(f"{model!r} is given twice: put its replicas behind one router")
        urls[model] = base_url(url)
    return urls


def _settings(urls: dict[str, str], link_secret: str | None) -> str:
    quote = partial(json.dumps, ensure_ascii=False)
    entries = "".join(f"\n    {quote(model)}: {quote(url)}" for model, url in urls.items())
    return _SETTINGS.format(
        upstreams=f"upstream: {quote(urls[''])}" if "" in urls else f"upstreams:{entries}",
        salt_secret=secrets.token_hex(),
        metrics_token=secrets.token_hex(),
        keys_file=_KEYS_FILE,
        listen=f"tcp://{'0.0.0.0' if link_secret else '127.0.0.1'}:{_LINK_PORT}",
        link_secret=f"  link_secret: {link_secret}\n" if link_secret else "",
        admin_token=secrets.token_hex(),
        tier3_url=quote(f"{next(iter(urls.values()))}/v1"),
    )


def _engine_command(
    arguments: argparse.Namespace, model: str, upstream: str, is_remote: bool
) -> str:
    url = urlsplit(upstream)
    detector = (arguments.detector_host or socket.gethostname()) if is_remote else "127.0.0.1"
    variables = f"SAFEKV_DETECTOR={shlex.quote(f'tcp://{detector}:{_LINK_PORT}')}"
    if is_remote:
        variables += f' SAFEKV_LINK_KEY="$(cat {_LINK_KEY_FILE})"'
    host = url.hostname or ""
    engine = _ENGINES[arguments.engine].format(
        model=shlex.quote(model or arguments.model),
        host=shlex.quote(host if is_loopback(host) else "0.0.0.0"),
        # With https, a proxy in front of the engine has the URL's port.
        port=(url.port or 80) if url.scheme == "http" else 8000,
    )
    return f"{variables} {engine}"
