"""Takes each request through the tiers, and turns what they find into votes.

Workers of every tier `take` jobs, and hand each back with `finish` or `fail`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from scheduler.fair_queue import FairQueue
from scheduler.jobs import Result, Stop, Task
from scheduler.prefix_tree import Node, PrefixTree
from scheduler.request import Request, Status
from scheduler.selection import Extent, Selection, expected_saving
from scheduler.settings import SchedulerSettings
from scheduler.stats import Stats
from scheduler.votes import Votes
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
        self,
        settings: SchedulerSettings,
        rules: str,
        tree: PrefixTree,
        stats: Stats,
        clock: Callable[[], float],
        demote: Callable[[Node, str], None],
    ) -> None:
        self.rules = rules
        self.queues: dict[int, FairQueue[Request]] = {tier: FairQueue() for tier in (1, 2, 3)}
        self._selection = Selection(
            settings.min_tenants, settings.hold_seconds / 2, clock, self.advance
        )
        self.votes = Votes(tree, self._selection, settings.min_tenants, clock)
        self._settings = settings
        self._tree = tree
        self._stats = stats
        self._clock = clock
        self._demote = demote
        self._with_task: set[Request] = set()
        self._unchecked_voters: set[Request] = set()

    @property
    def is_rechecking(self) -> bool:
        """Some votes were cast under older rules. Until they are checked nothing is renewed."""
        return bool(self._unchecked_voters)

    @property
    def num_open(self) -> int:
        """Requests that wait for a tier, or are with one."""
        running = sum(request.status is Status.RUNNING for request in self._with_task)
        return running + sum(map(len, self.queues.values()))

    def take(self, tier: int, max_tokens: int) -> list[Job]:
        jobs: list[Job] = []
        while max_tokens > 0 and self.queues[tier] and (tier == 1 or not self.is_rechecking):
            request = self._next(tier)
            request.status = Status.RUNNING
            if (task := self._task(request)) is None:
                self._end_task(request)
                continue
            request.task = task
            self._with_task.add(request)
            jobs.append(Job(request, task))
            max_tokens -= num_tokens(task)
        return jobs

    def finish(self, job: Job, result: Result) -> None:
        request, task = job
        if request.task is not task:
            self._stats.events["void_verdicts"] += request.status is not Status.RELEASED
            return
        request.num_failures = 0
        self._stats.note_result(request, task.tier, result.num_chars)
        if task.tier == 1:
            self._finish_scan(request, task, result)
        elif self._finish_reading(request, task, result):
            request.task, request.status = replace(task, tier=3, doubts=result.doubts), Status.IDLE
            self.advance(request)
            return
        if task.tier > 1 and request.is_selected:
            self._selection.extent(request)
        self._end_task(request)

    def fail(self, job: Job) -> None:
        """Its worker failed."""
        request = job.request
        if request.task is not job.task:
            return
        request.num_failures += 1
        self._stats.events["retried_jobs"] += 1
        self._cancel(request)
        if request.num_failures >= MAX_FAILURES:
            self._stats.events["abandoned_prompts"] += 1
            request.unscanned_from, request.needs_second_look = None, False
            self._unchecked_voters.discard(request)
            self._stop(request, Stop(0, job.task.tier, "worker failure"), "failure")
            self.advance(request)

    def advance(self, request: Request) -> None:
        """Put a request that is not with a worker where it belongs next."""
        if request.status in (Status.RUNNING, Status.RELEASED):
            return
        if request.task:
            tier = 3
        elif request.unscanned_from is not None:
            tier = 1
        else:
            tier = 2 if request.is_selected or request.needs_second_look else 0
        if request.status is Status.WAITING and request.tier == tier:
            return
        self.queues[request.tier].discard(request)
        request.status = Status.WAITING if tier else Status.IDLE
        if tier:
            request.tier = tier
            saving = expected_saving(request) if tier == 2 else 0
            self.queues[tier].push(request, request.account, saving)
        self._stats.note_status(request)

    def release(self, request: Request) -> None:
        self.queues[request.tier].discard(request)
        request.status, request.task = Status.RELEASED, None
        self._with_task.discard(request)
        if request in self._unchecked_voters:
            # Its copies must not outlive it unchecked.
            self._unchecked_voters.remove(request)
            request.num_clean_blocks = 0
            self.votes.hold(request, "rules")
        self.votes.release(request)
        self._stats.note_status(request)

    def switch_rules(self, version: str) -> None:
        """Voters are scanned again at once, and other requests if they are ever selected."""
        self.rules = version
        self.cancel_tasks(tiers=(1, 2, 3))
        self.votes.drop_unbacked()
        for node in self._tree.first_nodes():
            for request in [request for votes in node.votes.values() for request in votes]:
                self._unchecked_voters.add(request)
                request.unscanned_from = 0
                self.advance(request)

    def cancel_tasks(self, tiers: tuple[int, ...]) -> None:
        """Their results will be void. A reading skips what was promoted when it began."""
        for request in [one for one in self._with_task if one.task and one.task.tier in tiers]:
            self._cancel(request)

    def _cancel(self, request: Request) -> None:
        if request.task and request.task.tier == 1:
            request.unscanned_from = 0
        self.queues[request.tier].discard(request)
        self._end_task(request)

    def _end_task(self, request: Request) -> None:
        request.task, request.status = None, Status.IDLE
        self._with_task.discard(request)
        self.advance(request)

    def _next(self, tier: int) -> Request:
        queue = self.queues[tier]
        urgent = next((one for one in self._unchecked_voters if one in queue), None)
        if urgent:
            queue.discard(urgent)
        return urgent or queue.pop()

    def _task(self, request: Request) -> Task | None:
        if request.tier == 3:
            return request.task
        model = request.tip.model
        if request.tier == 1:
            start, request.unscanned_from = request.unscanned_from or 0, None
            tokens = request.tokens[start * model.block_size * BYTES_PER_TOKEN :]
            allowed = () if start else request.allowed
            stop = request.tip.stop
            return Task(
                1, model, tokens, request.is_whole, self.rules, start, stop, allowed=allowed
            )
        if (extent := self._extent(request)) is None:
            return None
        if request.rules != self.rules:
            request.unscanned_from = 0
            return None
        settings, tokens = self._settings, request.tokens
        context_chars = settings.guard_chars + settings.guard_sentence_chars + 2 * REACH_CHARS
        end = model.num_bytes(extent.stop) + context_chars * _MOST_TOKENS_PER_CHAR * BYTES_PER_TOKEN
        return Task(
            tier=2,
            model=model,
            tokens=tokens[:end],
            is_whole=request.is_whole and end >= len(tokens),
            rules=self.rules,
            start=extent.start,
            stop=extent.stop,
            low=settings.strictest_low if extent.is_strict else request.low,
            allowed=request.allowed,
            account=request.account,
            is_second_look=request.needs_second_look,
        )

    def _extent(self, request: Request) -> Extent | None:
        if request.needs_second_look:
            path = request.held_tip.path()
            if lent := [node for node in path if node.is_promoted and node.votes.has(request)]:
                return Extent(0, lent[-1].stop, is_strict=True)
            request.needs_second_look = False
        if extent := self._selection.extent(request):
            turn = max(1, TOKENS_PER_READING // request.tip.model.block_size)
            return extent._replace(stop=min(extent.stop, extent.start + turn))
        return None

    def _finish_scan(self, request: Request, task: Task, result: Result) -> None:
        if task.start and result.num_blocks <= task.start:
            # The match may be an effect of beginning in the middle of a word.
            request.unscanned_from = 0
            return
        if not task.start:
            self._unchecked_voters.discard(request)
            request.allowed = result.allowed
            request.rules = self.rules if request.unscanned_from is None else None
        request.num_clean_blocks = result.num_blocks
        self._stop(request, result.stop, "rules")

    def _finish_reading(self, request: Request, task: Task, result: Result) -> bool:
        """Returns whether Tier 3 is to settle its doubts."""
        has_room = self._settings.tier3.is_on and len(self.queues[3]) < MAX_DOUBTS_WAITING
        is_open = bool(result.doubts and has_room)
        stop = result.stop if is_open else result.doubt_stop or result.stop
        if not task.is_second_look:
            self._stop(request, stop and replace(stop, low=task.low), "verdict")
            # What comes before the first doubt need not wait for Tier 3.
            self.votes.clear(request, result.num_blocks)
        elif not is_open or (stop and stop.num_blocks < task.stop):
            request.needs_second_look, is_open = False, False
            self._stats.events["second_looks"] += 1
            if result.num_blocks < task.stop:
                before = self._tree.split(request.tip, result.num_blocks)
                self._demote(request.tip.path()[len(before.path())], "second_look")
        return is_open

    def _stop(self, request: Request, stop: Stop | None, reason: str) -> None:
        """Its first stop holds, of this one and any earlier."""
        if stop and (request.stop is None or stop.num_blocks < request.stop.num_blocks):
            request.stop = replace(stop, rules=self.rules, found_at=self._clock())
            self._stats.note_stop(request)
        if request.stop:
            request.num_clean_blocks = min(request.num_clean_blocks, request.stop.num_blocks)
        self.votes.hold(request, reason)


def num_tokens(task: Task) -> int:
    """What a task costs its worker, roughly."""
    if task.tier == 1:
        return len(task.tokens) // BYTES_PER_TOKEN + 1
    return (task.stop - task.start) * task.model.block_size + REACH_CHARS // 4
