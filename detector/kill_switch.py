"""`safekv mode off` while no detector runs. Engines would go on lending declared prefixes."""

import asyncio
from collections import Counter
from contextlib import closing, suppress
from secrets import token_hex

from detector.ingress import Ingress
from detector.settings import DetectorSettings
from serving_hooks import wire

_LISTEN_SECONDS = 5
"""An engine tries to connect each second, and takes a new sender's order on its second try."""


async def stop_engines(settings: DetectorSettings) -> list[str]:
    """Listen in the detector's place, and return the names of the engines that switched off."""
    stream, answered, stopped = token_hex(8), set[tuple[str, int]](), dict[str, str]()

    def answer(peer: bytes, report: wire.AnyReport) -> None:
        if not isinstance(report, wire.Hello):
            return
        # An engine that does not accept an order begins a new epoch.
        if (report.boot, report.epoch) in answered:
            stopped[report.boot] = report.name
        answered.add((report.boot, report.epoch))
        order = wire.Renew(report.boot, report.epoch, stream, 0, 0, 0, wire.Mode.OFF)
        ingress.send([(peer, order)])

    with closing(Ingress(settings, answer, Counter())) as ingress, suppress(TimeoutError):
        await asyncio.wait_for(ingress.run(lambda: None), _LISTEN_SECONDS)
    return sorted(stopped.values())
