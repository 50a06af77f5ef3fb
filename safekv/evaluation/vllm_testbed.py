"""A testbed of a real vLLM and a real detector, both started here, on loopback."""

import asyncio
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from safekv.evaluation import ttft, vllm_server
from safekv.evaluation.alternatives import Routed
from safekv.evaluation.rig import Rig, running_rig
from safekv.evaluation.testbed import Log
from safekv.evaluation.ttft import Sample
from scheduler.settings import SafeguardSettings

_PATIENCE_SECONDS = 300
_LINK_SECONDS = 0.04
"""The engine's link looks for orders every 20 ms."""


class VllmTestbed:
    """Times are taken at the client, and counts are the ones in vLLM's replies."""

    def __init__(self, runner: asyncio.Runner, server: vllm_server.VllmServer, rig: Rig) -> None:
        self.block_size = server.block_size
        self.log: Log = []
        self._run, self._server, self._rig = runner.run, server, rig

    def connect(self) -> None:
        self._server.wait_until_ready()
        self._until_linked()
        # The first steps of each shape are slow.
        for length in (8, 64, 512):
            self.serve([(f"warm-up {n}", list(range(1000, 1000 + length))) for n in range(2)])

    def serve(self, requests: Sequence[Routed]) -> list[Sample]:
        async def send_all() -> list[Sample]:
            url, model = self._server.url, self._server.model
            sent = (ttft.at_client(url, model, tokens, salt=salt) for salt, tokens in requests)
            return await asyncio.gather(*sent)

        samples = self._run(send_all())
        self.log.append((requests, samples))
        return samples

    def wait(self) -> float:
        started_at = self.clock()
        self._until(lambda status: not (status["outcomes"]["waiting"] or status["open_inquiries"]))
        seconds = self.clock() - started_at
        time.sleep(_LINK_SECONDS)
        return seconds

    def clock(self) -> float:
        return time.perf_counter()

    def restart(self, *, safeguard: bool) -> None:
        # The kill switch has the hook drop the prompts that it would send to the next detector.
        self._run(self._rig.admin.post("mode", mode="off"))
        time.sleep(10 * _LINK_SECONDS)
        self._run(self._rig.child.stop())
        shutil.rmtree(self._rig.state_dir)
        switch = {"safeguard": SafeguardSettings(enabled=safeguard)}
        self._rig.detector = self._rig.detector.model_copy(update=switch)
        self._run(self._rig.start_detector())
        self._until_linked()

    def _until_linked(self) -> None:
        self._until(lambda status: any(engine["connected"] for engine in status["engines"]))
        time.sleep(2)  # The first lease comes with a heartbeat.

    def _until(self, holds: Any) -> None:
        self._run(self._rig.admin.until(holds, _PATIENCE_SECONDS))


@contextmanager
def starting_vllm() -> Iterator[VllmTestbed]:
    """Yields while vLLM still loads, so that other work can be done meanwhile: call `connect`."""
    former = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    detector = AsyncExitStack()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, asyncio.Runner() as runner:
        link = f"ipc://{folder}/link"
        with vllm_server.launch(detector=link) as server:
            try:
                rig = runner.run(detector.enter_async_context(running_rig(listen=link)))
                yield VllmTestbed(runner, server, rig)
            finally:
                runner.run(detector.aclose())
                signal.signal(signal.SIGTERM, former)
