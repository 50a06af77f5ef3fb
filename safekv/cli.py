"""The `safekv` command. It imports only the subcommand that was asked for."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from safekv.errors import UserError

COMMANDS = {
    "demo": "show sharing and isolation on a small real model",
    "init": "write settings and secrets for an engine, and print its command line",
    "up": "run the detector, the gateway and an engine on this machine",
    "gateway": "run the gateway alone",
    "detector": "run the detector alone",
    "status": "show what a running detector is doing",
    "scale": "change the number of replicas of a tier",
    "rules": "test or reload the rules",
    "declare": "share a request's system prompt and tools, with no votes",
    "capture": "run an agent client, and declare how its requests begin",
    "demote": "end the sharing of a prefix until you lift that",
    "mode": "switch between live, shadow and off",
    "estimate": "replay a request log, to see what would be saved and what exposed",
    "scan": "find where sharing would stop in each prompt of a file",
    "explain": "show why sharing stops where it does in one prompt",
    "train": "train the Tier 2 classifier",
    "label": "let a larger model add spans to training rows",
    "keys": "manage tenants' API keys",
    "usage": "show each tenant's prompt, own-cache and borrowed tokens by day",
    "link-key": "print the key with which engines reach the detector",
    "check-template": "check that a template's shared part ends before its fields",
    "verify": "check isolation on a running deployment",
    "audit": "verify or query the audit log",
    "bench": "run a benchmark",
}
_PACKAGES = ("configs", "detector", "safekv", "scheduler", "serving_hooks", "tiers")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(words)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in _PACKAGES:
            raise
        return _fail(f"`{words[0]}` needs {missing}. Install SafeKV with its extras: safekv[all]")
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except UserError as error:
        return _fail(str(error))


def _run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="safekv", description="Share a prefix cache between tenants, and not their secrets."
    )
    parser.add_argument("--version", action="version", version=f"safekv {version('safekv')}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            command = importlib.import_module(f"safekv.commands.{name.replace('-', '_')}")
            command.add_arguments(subparser)
    arguments = parser.parse_args(words)

    from configs.yaml_file import FileError

    try:
        return int(command.run(arguments))
    except FileError as error:
        raise UserError(error) from None


def _fail(message: str) -> int:
    print(f"safekv: {message}", file=sys.stderr)
    return 2
