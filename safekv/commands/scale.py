"""`safekv scale`: changes a tier's replica count while the detector runs."""

import argparse

from safekv.commands import remote
from safekv.errors import UserError

TIERS = (1, 2, 3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for tier in TIERS:
        parser.add_argument(f"--tier{tier}", type=int, metavar="N", help=f"Tier {tier}'s replicas")
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    counts = {tier: n for tier in TIERS if (n := getattr(arguments, f"tier{tier}")) is not None}
    if not counts:
        raise UserError("give --tier1, --tier2 or --tier3, with a number of replicas")
    for tier, count in counts.items():
        remote.post(arguments, "scale", tier=tier, replicas=count)
        print(f"Tier {tier} is scaling to {count}.")
    return 0
