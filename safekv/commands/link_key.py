"""`safekv link-key`: the value of SAFEKV_LINK_KEY for this detector's engines."""

import argparse

from safekv.commands.options import add_config
from safekv.errors import UserError
from safekv.settings import load_settings
from serving_hooks.link_security import EngineKey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(arguments: argparse.Namespace) -> int:
    secret = load_settings(arguments.config).detector.link_secret
    if secret is None:
        raise UserError("give --config, a settings file in which detector.link_secret is set")
    print(EngineKey.derive(secret.get_secret_value()).export())
    return 0
