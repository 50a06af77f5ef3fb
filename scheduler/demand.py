"""Which held prompts are worth Tier 2's time, and in what order.

A prompt is called when clearing it would add a vote that a wanted run lacks, or a copy that its
engine lacks. One vote more than `min_tenants` is sought: that lets the voters borrow too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, takewhile

from scheduler.fair_queue import FairQueue
from scheduler.prefix_tree import HeldPrompt, Run


@dataclass(frozen=True, slots=True)
class Errand:
    """Clear one prompt up to block `stop`."""

    prompt: HeldPrompt
    start: int
    """The blocks before this one are promoted, or were cleared in this very prompt."""
    stop: int
    is_strict: bool


class Demand:
    def __init__(self, min_tenants: int, fresh_seconds: float, clock: Callable[[], float]) -> None:
        """A vote older than `fresh_seconds` is replaced, so that its expiry demotes nothing."""
        self.queue: FairQueue[HeldPrompt] = FairQueue()
        self._min_tenants = min_tenants
        self._fresh_seconds = fresh_seconds
        self._clock = clock

    def recruit(self, run: Run) -> None:
        fresh = self._fresh_voters(run)
        for account in reversed(run.holders):
            if (
                len(run.called) > self._min_tenants
                or len({*fresh, *run.called}) > self._min_tenants
            ):
                return
            newest = next(reversed(run.holders[account]))
            if account not in run.called and self._adds_vote(newest, run, fresh):
                self._call(newest)

    def offer_copy(self, prompt: HeldPrompt) -> None:
        for run in _wanted_path(prompt):
            rivals = run.called.get(prompt.account, ())
            if _adds_copy(prompt, run) and all(rival.engine != prompt.engine for rival in rivals):
                self._call(prompt)

    def next_errand(self) -> Errand | None:
        """The prompt stays called until it is dismissed or put back."""
        while self.queue:
            prompt = self.queue.pop()
            if errand := self._errand(prompt):
                return errand
            self.dismiss(prompt)
        return None

    def put_back(self, prompt: HeldPrompt) -> None:
        """Queue it again if there is more to gain from it."""
        if self._errand(prompt):
            self._call(prompt)
        else:
            self.dismiss(prompt)

    def dismiss(self, prompt: HeldPrompt) -> None:
        self.queue.discard(prompt)
        for run in prompt.path:
            run.called.discard(prompt)
        for run in _wanted_path(prompt):
            self.recruit(run)

    def _call(self, prompt: HeldPrompt) -> None:
        for run in prompt.path:
            run.called.add(prompt)
        unshared = (run for run in _wanted_path(prompt) if not run.is_promoted)
        saving = sum(len(run.digests) * len(run.holders) for run in unshared)
        self.queue.push(prompt, prompt.account, saving)

    def _errand(self, prompt: HeldPrompt) -> Errand | None:
        path = _wanted_path(prompt)
        useful = (
            run
            for run in reversed(path)
            if _adds_copy(prompt, run) or self._adds_vote(prompt, run, self._fresh_voters(run))
        )
        if (last := next(useful, None)) is None:
            return None
        unread = [
            run
            for run in path
            if run.stop <= last.stop and not (run.is_promoted or run.votes.has(prompt))
        ]
        start = unread[0].start if unread else last.stop
        return Errand(prompt, start, last.stop, any(run.is_suspect for run in unread))

    def _adds_vote(self, prompt: HeldPrompt, run: Run, fresh: set[str]) -> bool:
        if prompt.account not in run.votes and len(run.votes) <= self._min_tenants:
            return True
        is_missing = prompt.account not in fresh and len(fresh) <= self._min_tenants
        return is_missing and self._is_fresh(prompt)

    def _fresh_voters(self, run: Run) -> set[str]:
        accounts = (
            account
            for account, prompts in reversed(run.votes.items())
            if any(map(self._is_fresh, reversed(prompts)))
        )
        return set(islice(accounts, self._min_tenants + 1))

    def _is_fresh(self, prompt: HeldPrompt) -> bool:
        return self._clock() - prompt.arrived_at < self._fresh_seconds


def _wanted_path(prompt: HeldPrompt) -> list[Run]:
    return list(takewhile(lambda run: run.is_wanted, prompt.path))


def _adds_copy(prompt: HeldPrompt, run: Run) -> bool:
    """A request that computed a run after a copy was cleared shows that the copy is gone."""
    if run.start < prompt.borrowed_until or run.votes.has(prompt):
        return False
    copies = run.copies.get(prompt.engine)
    was_computed = run.stop > prompt.num_cached_blocks
    return not copies or (was_computed and prompt.arrived_at >= copies[0].cleared_at)
