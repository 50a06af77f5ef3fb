"""`safekv demote`: ends the sharing of prefixes, for a cool-down."""

import argparse

from safekv.commands import remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--prefix", metavar="ID", help="from `status --prefixes` or the audit log")
    target.add_argument("--tenant", metavar="NAME", help="every prefix that this tenant has sent")
    target.add_argument("--all", action="store_true", help="every promoted prefix")
    parser.add_argument("--seconds", type=float, help="how long before they may be judged again")
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    body = {name: getattr(arguments, name) for name in ("prefix", "tenant", "all", "seconds")}
    print(f"Blocks demoted: {remote.post(arguments, 'demote', **body)['blocks']:,}")
    return 0
