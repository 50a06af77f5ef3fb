"""Carries batches between the scheduler and the three pools of actors."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from detector.allowed import AllowedValues
from detector.pool import Pool, Replica
from detector.settings import DetectorSettings
from detector.workers import ClassifierWorker, RuleWorker, Setup, ValidatorWorker, WorkerError
from scheduler.jobs import Result, Task
from scheduler.scheduler import Scheduler
from serving_hooks.wire import Order
from tiers.base import Finding
from tiers.rules.rule_set import RuleSet

BATCH_SECONDS = 0.05
"""Batches are sized to take about this long, as a prefix that many want may wait behind one."""
_MAX_BATCH_TOKENS = 64_000
_MAX_TURNS_PER_BATCH = 8
_LOAD_SECONDS = 5


class Pipeline:
    def __init__(
        self,
        settings: DetectorSettings,
        scheduler: Scheduler,
        setup: Setup,
        file_rules: RuleSet,
        allowed: AllowedValues,
        send: Callable[[Iterable[tuple[bytes, Order]]], None],
    ) -> None:
        self.allowed = allowed
        self.rules = file_rules.allowing(allowed.values)
        """Those in force."""
        self._file_rules = file_rules
        self._settings = settings
        self._scheduler = scheduler
        self._core = scheduler.core
        self._setup = setup
        self._send = send
        self._has_work = {tier: asyncio.Event() for tier in (1, 2, 3)}
        self._batch_tokens = dict.fromkeys((1, 2, 3), 1)
        self.pools = {
            1: Pool(1, RuleWorker, {"num_cpus": 0}, self._start_rules, partial(self._work, 1)),
            2: self._classifier_pool(),
            3: Pool(3, ValidatorWorker, {"num_cpus": 0}, self._start, partial(self._work, 3)),
        }
        for tier in (1, 2, 3) if settings.tier3.is_on else (1, 2):
            if self.pools[tier].is_scalable:
                self.pools[tier].scale(self._core.switches.replicas(tier, self._setting(tier)))
        self.notify()

    def notify(self, actor: str = "") -> None:
        """Send the orders and wake the workers. Call it at once after any change to the scheduler.

        `actor` names the operator who made the change, for the audit log.
        """
        self._send(self._scheduler.take_orders(actor))
        for tier, queue in self._core.prompts.dispatcher.queues.items():
            if queue:
                self._has_work[tier].set()

    def scale(self, tier: int, count: int) -> None:
        self.pools[tier].scale(count)
        self._core.switches.set(f"tier{tier}", count, self._setting(tier))

    async def switch_rules(self, file_rules: RuleSet, actor: str = "") -> None:
        await self.load_rules(file_rules.allowing(self.allowed.values))
        self._file_rules = file_rules
        self.apply_rules(actor)

    def apply_rules(self, actor: str) -> None:
        """Put the files' rules and the allowed values in force, as they now stand."""
        self.rules = self._file_rules.allowing(self.allowed.values)
        self._core.switch_rules(self.rules.version)
        self.notify(actor)

    async def load_rules(self, rules: RuleSet) -> None:
        """On each Tier 1 replica. One that misses out loads them on first use."""
        ready = [replica for replica in self.pools[1].replicas if replica.is_ready]
        loads = (replica.call("load", rules, seconds=_LOAD_SECONDS) for replica in ready)
        await asyncio.gather(*loads, return_exceptions=True)

    async def find_all(self, text: str) -> list[Finding]:
        """All that the tiers flag in an operator's text. Raises `WorkerError`."""
        readers, validators = ([r for r in self.pools[n].replicas if r.is_ready] for n in (2, 3))
        if not readers:
            raise WorkerError("Tier 2 has no replica that is ready")
        found: list[Finding] = await readers[-1].call("find_all", text, self.rules, self._core.low)
        return await validators[-1].call("settle_all", text, found) if validators else found

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))

    def _setting(self, tier: int) -> int:
        return int(getattr(self._settings.ray, f"tier{tier}_replicas"))

    def _classifier_pool(self) -> Pool:
        ray, work = self._settings.ray, partial(self._work, 2)
        resources = {"num_cpus": ray.tier2_cpus, "num_gpus": ray.tier2_gpus}
        if ray.tier2_max_replicas:
            from detector.serve_pool import ServePool

            return ServePool(ray, self._setup, resources, work)
        return Pool(2, ClassifierWorker, resources, self._start, work)

    async def _start(self, replica: Replica) -> None:
        # No time limit: the cluster may have to grow, and the model to download.
        await replica.call("start", self._setup, seconds=None)

    async def _start_rules(self, replica: Replica) -> None:
        await self._start(replica)
        await replica.call("load", self.rules)

    def _batch_size(self, tier: int) -> int:
        """In tokens. It grows while many accounts wait, as a newcomer waits for all their turns.

        Each batch costs a call through Ray, and perhaps a new list for every engine.
        """
        waiting = self._core.prompts.dispatcher.queues[tier].num_accounts
        num_turns = waiting // max(1, 2 * len(self.pools[tier].replicas)) if tier == 2 else 1
        return self._batch_tokens[tier] * min(max(1, num_turns), _MAX_TURNS_PER_BATCH)

    async def _work(self, tier: int, replica: Replica) -> None:
        prompts = self._core.prompts
        if not (jobs := prompts.take_jobs(tier, self._batch_size(tier))):
            self._has_work[tier].clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._has_work[tier].wait()
            return
        tasks, started_at = [job.task for job in jobs], time.monotonic()
        try:
            results = await self._run(replica, tasks)
        except BaseException:
            # Whatever the cause, the batch must not be stranded.
            for job in jobs:
                prompts.fail(job)
            self._scheduler.hand_out_events()
            raise
        seconds = time.monotonic() - started_at
        self._scheduler.stats.batch_seconds[tier].add(seconds)
        sizes = [task.num_tokens for task in tasks]
        fitting = int(sum(sizes) * BATCH_SECONDS / seconds) + 1
        # Tier 3's time goes in waiting for a server, which answers several questions at once.
        concurrent = self._settings.tier3.concurrency * max(sizes) * (tier == 3)
        self._batch_tokens[tier] = min(max(fitting, concurrent), _MAX_BATCH_TOKENS)
        for job, result in zip(jobs, results, strict=True):
            prompts.finish(job, result)
        self.notify()

    async def _run(self, replica: Replica, tasks: list[Task]) -> list[Result]:
        known = self._core.engines.vocabularies
        needed = {task.model.vocabulary: known[task.model.vocabulary] for task in tasks}
        rules = self.rules if tasks[0].tier == 1 else None
        results: list[Result] | None = await replica.call("run", tasks)
        return results or await replica.call("run", tasks, needed, rules)
