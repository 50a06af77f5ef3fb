"""`safekv mode`: shadow mode and the kill switch."""

import argparse

from safekv.commands import remote
from serving_hooks.wire import Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "`shadow` only counts what would be shared, and `off` isolates every tenant"
    parser.add_argument("mode", type=str.lower, choices=[m.value for m in Mode], help=meaning)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    print(f"The mode is {remote.post(arguments, 'mode', mode=arguments.mode)['mode']}.")
    return 0
