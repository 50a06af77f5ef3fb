"""`safekv mode`: shadow mode and the kill switch."""

import argparse
import asyncio
import sys
from contextlib import closing

from detector.kill_switch import stop_engines
from detector.state_lock import StateLock, last_holder
from detector.store import SqliteStore, StoreError
from safekv.admin_client import NoDetectorError
from safekv.commands import remote
from safekv.errors import UserError
from safekv.settings import Settings, load_settings
from safekv.terminal import printable
from scheduler.switches import Switches
from serving_hooks.wire import Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "`shadow` only counts what would be shared, and `off` isolates every tenant"
    parser.add_argument("mode", type=str.lower, choices=[m.value for m in Mode], help=meaning)
    meaning = "have engines that obeyed another state folder obey this one, without its demotions"
    parser.add_argument("--adopt", action="store_true", help=meaning)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        answer = remote.post(arguments, "mode", mode=arguments.mode, adopt=arguments.adopt)
    except NoDetectorError:
        settings = load_settings(arguments.config)
        last = last_holder(settings.state_dir)
        is_addressed = arguments.admin or arguments.ready_file
        if arguments.mode != Mode.OFF or not last:
            raise
        if is_addressed and (arguments.admin or remote.client(arguments).url) != last.admin:
            raise
        _switch_off_alone(settings, last.link)
        return 0
    print(f"The mode is {answer['mode']}.")
    if answer["state_error"]:
        print(f"safekv: it is not saved yet: {answer['state_error']}", file=sys.stderr)
    return 0


def _switch_off_alone(settings: Settings, link: str) -> None:
    """With the detector down: store the mode for its next start, and tell the engines."""
    print("No detector runs, so this command tells the engines itself.", file=sys.stderr)
    try:
        with closing(StateLock(settings.state_dir)):
            if error := _store_off(settings):
                print(f"safekv: the mode is not saved: {error}", file=sys.stderr)
            names = asyncio.run(stop_engines(settings.detector.model_copy(update={"listen": link})))
    except OSError as error:
        raise UserError(error) from None
    print(f"The mode is off. Engines told: {printable(', '.join(names)) or 'none called'}.")


def _store_off(settings: Settings) -> str | None:
    """Returns why it failed."""
    try:
        store = SqliteStore(settings.state_dir)
        Switches(store).set("mode", Mode.OFF, settings.detector.mode)
    except StoreError as error:
        return str(error)
    store.flush()
    return store.error
