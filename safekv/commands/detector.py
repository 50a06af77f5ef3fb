"""`safekv detector`: the detector alone, for any number of engines."""

import argparse
import logging
from dataclasses import asdict

from detector.logs import configure_logging
from detector.service import Addresses
from safekv.commands.options import add_config, add_ready_file
from safekv.detector_process import serve_detector
from safekv.ready_file import ready_file
from safekv.settings import load_settings

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_ready_file(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = load_settings(arguments.config)
    configure_logging()
    with ready_file(arguments.ready_file) as announce:

        def on_ready(addresses: Addresses) -> None:
            announce(asdict(addresses))
            logger.info("Ready", extra={"link": addresses.link, "admin": addresses.admin})

        serve_detector(settings, on_ready)
    return 0
