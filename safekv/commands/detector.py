"""`safekv detector`: the detector alone, for any number of engines."""

import argparse
import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict

from detector.logs import configure_logging
from detector.service import Addresses, StartError, run_detector
from safekv.commands.options import add_config, add_ready_file
from safekv.errors import UserError
from safekv.ready_file import ready_file
from safekv.settings import load_settings

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_ready_file(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = load_settings(arguments.config)
    configure_logging()
    if not (settings.detector.admin.token or arguments.ready_file):
        logger.warning("To use the admin API, set detector.admin.token or give --ready-file")
    with ready_file(arguments.ready_file) as announce, suppress(asyncio.CancelledError):

        def on_ready(addresses: Addresses) -> None:
            announce(asdict(addresses))
            logger.info("Ready", extra={"link": addresses.link, "admin": addresses.admin})

        try:
            asyncio.run(run_detector(settings.detector, settings.gateway.pseudonym_of, on_ready))
        except StartError as error:
            raise UserError(error) from None
    return 0
