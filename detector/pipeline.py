"""Carries batches between the casework and the three pools of actors."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from detector.case import Inquiry, Scan
from detector.coordinator import Coordinator
from detector.pool import Pool, Replica
from detector.workers import ClassifierWorker, RuleWorker, ValidatorWorker, WorkerError
from serving_hooks.scope import Policy, derive_salt
from tiers.rules.rule_set import RuleSet

BATCH_SECONDS = 0.05
"""Batches are sized to take about this long, as a prefix that many want may wait behind one."""
_MAX_BATCH_CHARS = 256_000
_LOAD_SECONDS = 5


class Pipeline:
    def __init__(
        self, coordinator: Coordinator, rules: RuleSet, send_orders: Callable[[], None]
    ) -> None:
        self.rules = rules
        self._coordinator = coordinator
        self._casework = coordinator.casework
        self._settings = coordinator.settings
        self._send_orders = send_orders
        self._changed = asyncio.Event()
        self._batch_chars = dict.fromkeys((1, 2, 3), 1)
        self._salt_secret = secrets.token_bytes(32)
        ray = self._settings.ray
        self.pools = {
            1: Pool(1, RuleWorker, {"num_cpus": 0}, self._start_rules, self._scan),
            2: self._classifier_pool(),
            3: Pool(3, ValidatorWorker, {"num_cpus": 0}, self._start, self._settle),
        }
        self.pools[1].scale(ray.tier1_replicas)
        if self._settings.tier3.enabled and self._settings.tier3.url:
            self.pools[3].scale(ray.tier3_replicas)

    def notify(self) -> None:
        """Call after any change to the coordinator."""
        self._send_orders()
        self._changed.set()
        self._changed.clear()

    async def switch_rules(self, rules: RuleSet) -> None:
        """Loads them everywhere, then flips. A replica that misses out loads them on first use."""
        ready = [replica for replica in self.pools[1].replicas if replica.is_ready]
        loads = (replica.call("load", rules, seconds=_LOAD_SECONDS) for replica in ready)
        await asyncio.gather(*loads, return_exceptions=True)
        self.rules = rules
        self._coordinator.switch_rules(rules.version)
        self.notify()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))

    def _classifier_pool(self) -> Pool:
        ray = self._settings.ray
        resources = {"num_cpus": ray.tier2_cpus, "num_gpus": ray.tier2_gpus}
        if ray.tier2_max_replicas:
            from detector.serve_pool import ServePool

            return ServePool(self._settings, resources, self._read)
        pool = Pool(2, ClassifierWorker, resources, self._start, self._read)
        pool.scale(ray.tier2_replicas)
        return pool

    async def _start(self, replica: Replica) -> None:
        # No time limit: the cluster may have to grow, and the model to download.
        await replica.call("start", self._settings.for_workers(), self._salt(""), seconds=None)

    async def _start_rules(self, replica: Replica) -> None:
        await self._start(replica)
        await replica.call("load", self.rules)

    async def _scan(self, replica: Replica) -> None:
        rules = self.rules
        if not (scans := self._casework.take_scans(self._batch_chars[1])):
            return await self._wait()
        texts = [scan.text.chars for scan in scans]
        with self._batch(1, scans):
            while (matches := await replica.call("scan", rules.version, texts)) is None:
                await replica.call("load", rules)
        for scan, (match, allowed) in zip(scans, matches, strict=True):
            self._casework.finish_scan(scan, match, allowed)
        return self.notify()

    async def _read(self, replica: Replica) -> None:
        if not (inquiries := self._casework.take_inquiries(self._batch_chars[2])):
            return await self._wait()
        with self._batch(2, inquiries):
            readings = await replica.call("read", [inquiry.passage for inquiry in inquiries])
        for inquiry, reading in zip(inquiries, readings, strict=True):
            self._casework.finish_reading(inquiry, reading)
        return self.notify()

    async def _settle(self, replica: Replica) -> None:
        waiting = self._casework.doubts
        count = min(len(waiting), self._settings.tier3.concurrency)
        if not (inquiries := [waiting.popleft() for _ in range(count)]):
            return await self._wait()
        questions = [
            (i.passage.text, i.doubts, self._salt(i.case.prompt.account)) for i in inquiries
        ]
        with self._batch(3, inquiries):
            answers = await replica.call("settle", questions)
        for inquiry, upheld in zip(inquiries, answers, strict=True):
            self._casework.finish_doubts(inquiry, upheld)
        return self.notify()

    @contextmanager
    def _batch(self, tier: int, batch: Sequence[Scan | Inquiry]) -> Iterator[None]:
        started_at = time.monotonic()
        try:
            yield
        except WorkerError:
            for work in batch:
                self._casework.retry(work)
            self.notify()
            raise
        seconds = time.monotonic() - started_at
        self._coordinator.tally.batch_seconds[tier].add(seconds)
        fitting = sum(work.num_chars for work in batch) * BATCH_SECONDS / seconds
        self._batch_chars[tier] = min(int(fitting) + 1, _MAX_BATCH_CHARS)

    async def _wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await self._changed.wait()

    def _salt(self, account: str) -> str:
        """Tier 3's questions are cached apart for each account, and are never published."""
        return derive_salt(self._salt_secret, account, policy=Policy.ISOLATED)
