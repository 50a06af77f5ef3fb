"""Takes each request through the tiers: the queues, the task for each stage, and its result.

Workers of every tier `take` jobs, and hand each back with `finish` or `fail`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from scheduler.fair_queue import FairQueue
from scheduler.jobs import Result, Stop, Task
from scheduler.request import Request, Stage
from scheduler.settings import SchedulerSettings
from scheduler.tree import PrefixTree, head, num_blocks
from serving_hooks.blocks import BYTES_PER_TOKEN
from tiers.classifier.windows import REACH_CHARS

TOKENS_PER_READING = 4096
"""A longer prompt is read in turns, so that it cannot hold up the others."""
MAX_DOUBTS_WAITING = 256
MAX_FAILURES = 5
"""A request that was with this many workers as they failed may be the cause, and stays private."""
_MOST_TOKENS_PER_CHAR = 4


class Job(NamedTuple):
    request: Request
    task: Task


class Dispatcher:
    def __init__(
        self, settings: SchedulerSettings, rules: str, tree: PrefixTree, clock: Callable[[], float]
    ) -> None:
        self.rules = rules
        """The version of the rules that Tier 1 applies."""
        self.queues: dict[int, FairQueue[Request]] = {tier: FairQueue() for tier in (1, 2, 3)}
        self._running: dict[Request, Task] = {}
        self._settings = settings
        self._tree = tree
        self._clock = clock

    @property
    def num_open(self) -> int:
        """How many requests wait for a tier, or are with one."""
        return len(self._running) + sum(map(len, self.queues.values()))

    def move(self, request: Request, stage: Stage, *, is_urgent: bool = False) -> None:
        """Queue a request for a tier. The result of any job that it has out is then void."""
        self._running.pop(request, None)
        if request.stage:
            self.queues[request.stage].discard(request)
        if stage is Stage.CLASSIFIER and request.num_cleared >= request.limit:
            stage = Stage.DONE
        request.stage = stage
        if stage:
            saving = self._saving(request) if stage is Stage.CLASSIFIER else 0
            self.queues[stage].push(request, request.account, float("inf") if is_urgent else saving)

    def take(self, tier: int, max_tokens: int) -> list[Job]:
        jobs: list[Job] = []
        while max_tokens > 0 and self.queues[tier]:
            request = self.queues[tier].pop()
            self._running[request] = task = self._task(request)
            jobs.append(Job(request, task))
            max_tokens -= task.num_tokens
        return jobs

    def is_void(self, job: Job) -> bool:
        return self._running.get(job.request) is not job.task

    def finish(self, job: Job, result: Result) -> None:
        request, task = job
        request.num_failures, stop, stage = 0, result.stop, Stage.CLASSIFIER
        if task.tier == 1:
            request.allowed, request.num_scanned, request.stop = (
                result.allowed,
                result.num_blocks,
                None,
            )
        else:
            # What comes before the first doubt need not wait for Tier 3.
            request.num_cleared = result.num_blocks
        if (
            result.doubts
            and self._settings.tier3.is_on
            and len(self.queues[3]) < MAX_DOUBTS_WAITING
        ):
            request.doubted, stage = replace(task, tier=3, doubts=result.doubts), Stage.VALIDATOR
        elif result.doubts:
            stop = result.doubt_stop
        self._stop(request, stop and replace(stop, low=task.low))
        self.move(request, stage)

    def fail(self, job: Job) -> None:
        """The job's worker has failed. Try again, or give the request up."""
        request = job.request
        request.num_failures += 1
        if request.num_failures < MAX_FAILURES:
            self.move(request, request.stage)
        else:
            self._stop(request, Stop(0, job.task.tier, "worker failure"))
            self.move(request, Stage.DONE)

    def _stop(self, request: Request, stop: Stop | None) -> None:
        """Note a stop, unless the request has an earlier one."""
        if stop and (request.stop is None or stop.num_blocks < request.stop.num_blocks):
            request.stop = replace(stop, found_at=self._clock())
        request.num_cleared = min(request.num_cleared, request.limit)

    def _task(self, request: Request) -> Task:
        model, tokens, settings = request.model, request.tokens, self._settings
        task = Task(1, model, tokens, request.is_whole, self.rules, num_blocks(request.ids))
        task = replace(task, allowed=request.allowed, account=request.account)
        if request.stage is Stage.RULES:
            return task
        if request.stage is Stage.VALIDATOR and request.doubted:
            return request.doubted

        start, is_strict = request.num_cleared, False
        for node, stop in self._tree.match(model, head(request.ids, request.limit)):
            # Its last blocks are read even so: a span that begins after them may reach back.
            if request.account and (node.is_promoted or request.account in node.voters):
                start = max(start, stop)
            else:
                is_strict |= node.was_demoted
        stop = min(request.limit, start + max(1, TOKENS_PER_READING // model.block_size))
        context_chars = settings.guard_chars + settings.guard_sentence_chars + 2 * REACH_CHARS
        end = model.num_bytes(stop) + context_chars * _MOST_TOKENS_PER_CHAR * BYTES_PER_TOKEN
        return replace(
            task,
            tier=2,
            tokens=tokens[:end],
            is_whole=request.is_whole and end >= len(tokens),
            start=start,
            stop=stop,
            low=settings.strictest_low if is_strict else request.low,
        )

    def _saving(self, request: Request) -> int:
        """How many of other accounts' votes for unpromoted blocks this request would join."""
        return sum(
            (stop - node.start) * len(node.voters)
            for node, stop in self._tree.match(request.model, head(request.ids, request.limit))
            if not (node.is_promoted or request.account in node.voters)
        )
