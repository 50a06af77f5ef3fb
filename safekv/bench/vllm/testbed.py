"""A testbed of a real vLLM and a real detector, both started here, on loopback."""

import asyncio
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any

from safekv.admin_client import has_settled
from safekv.bench.harness import ttft
from safekv.bench.harness.alternatives import Routed
from safekv.bench.harness.detector import Rig, running_rig, tokenizer
from safekv.bench.harness.testbed import Log
from safekv.bench.harness.ttft import Sample
from safekv.bench.vllm import server as vllm_server
from safekv.bench.vllm.environment import UNPINNED_VARIABLE
from safekv.request_log.request import Json
from scheduler.settings import SafeguardSettings

_PATIENCE_SECONDS = 300
_LINK_SECONDS = 0.04
"""The engine's link looks for orders every 20 ms."""
_HEARTBEAT_SECONDS = 0.1
"""An engine reports its pins with its heartbeat, and each wait would otherwise take a second."""


class VllmTestbed:
    """Times are taken at the client, and counts are the ones in vLLM's replies."""

    def __init__(
        self, runner: asyncio.Runner, server: vllm_server.VllmServer, rig: Rig, switch: Path
    ) -> None:
        self.block_size = server.block_size
        self.log: Log = []
        self.server = server
        self._run, self._rig, self._switch = runner.run, rig, switch

    def connect(self) -> None:
        self.server.wait_until_ready()
        self._until_linked()
        # The first steps of each shape are slow.
        for length in (8, 64, 512):
            self.serve([(f"warm-up {n}", list(range(1000, 1000 + length))) for n in range(2)])

    def serve(self, requests: Sequence[Routed]) -> list[Sample]:
        async def send_all() -> list[Sample]:
            url, model = self.server.url, self.server.model
            sent = (ttft.at_client(url, model, tokens, salt=salt) for salt, tokens in requests)
            return await asyncio.gather(*sent)

        samples = self._run(send_all())
        self.log.append((requests, samples))
        return samples

    def wait(self) -> float:
        started_at = self.clock()
        time.sleep(_LINK_SECONDS)
        self._until(has_settled)
        return self.clock() - started_at

    def declare(self, name: str, token_ids: Sequence[int], requests: Sequence[Json] = ()) -> None:
        body = {"requests": requests} if requests else {"text": tokenizer().decode(token_ids)}
        self._run(self._rig.admin.post("declare", name=name, **body))
        self.wait()

    def stop_pinning(self) -> None:
        """It takes effect in an engine that runs `unpinned.SafeKVScheduler`."""
        self._switch.touch()

    def status(self) -> Any:
        return self._run(self._rig.admin.get("status"))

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
        self._until(lambda status: status["engines"])
        self._run(self._rig.admin.post("mode", mode="live", adopt=True))
        self._until_linked()

    def _until_linked(self) -> None:
        self._until(lambda status: any(engine["connected"] for engine in status["engines"]))
        time.sleep(1)  # The first lease comes with a heartbeat.
        self._until(has_settled)

    def _until(self, holds: Any) -> None:
        self._run(self._rig.admin.until(holds, _PATIENCE_SECONDS))


@contextmanager
def starting_vllm(*options: str, **variables: str) -> Iterator[VllmTestbed]:
    """Yields while vLLM still loads, so that other work can be done meanwhile: call `connect`.

    It takes vLLM's options, and the variables of its environment.
    """
    former = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    detector = AsyncExitStack()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, asyncio.Runner() as runner:
        link, switch = f"ipc://{folder}/link", Path(folder, "unpinned")
        variables["SAFEKV_HEARTBEAT_SECONDS"] = str(_HEARTBEAT_SECONDS)
        variables[UNPINNED_VARIABLE] = str(switch)
        with vllm_server.launch(detector=link, options=options, variables=variables) as server:
            try:
                rig = runner.run(detector.enter_async_context(running_rig(server.url, listen=link)))
                yield VllmTestbed(runner, server, rig, switch)
            finally:
                runner.run(detector.aclose())
                signal.signal(signal.SIGTERM, former)
