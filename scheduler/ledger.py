"""Votes, and the promotions and demotions that follow from them.

A run is *wanted* while `min_tenants` accounts hold it, and *promoted* while as many vote for it.
Votes count only on wanted runs, and are torn up when a run stops being wanted. Without that, a
victim's prompt would leave a trace even after Tier 2 had found it private: it would have got a
prober's guess judged early.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from scheduler.demand import Demand
from scheduler.prefix_tree import ClearedCopy, Digest, HeldPrompt, PrefixTree, Run

MAX_COPIES = 4


@dataclass(frozen=True, slots=True)
class Promotion:
    digests: Sequence[Digest]
    voters: Sequence[str]
    waited_seconds: float
    """Since the last of the voters' prompts arrived."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What one engine may lend of a run. It replaces any earlier offer."""

    engine: str
    digests: Sequence[Digest]
    copies: Sequence[ClearedCopy]
    barred: frozenset[str]


@dataclass(frozen=True, slots=True)
class Demotion:
    digests: Sequence[Digest]
    engines: Sequence[str]
    reason: str


Change = Promotion | Offer | Demotion


class Ledger:
    def __init__(self, min_tenants: int, fresh_seconds: float, clock: Callable[[], float]) -> None:
        self.tree = PrefixTree()
        self.demand = Demand(min_tenants, fresh_seconds, clock)
        self.num_revocations = 0
        """A verdict that was asked for before a revocation is void: it may have skipped the run."""
        self._min_tenants = min_tenants
        self._clock = clock
        self._changes: list[Change] = []
        self._resting: set[Run] = set()

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def hold(self, prompt: HeldPrompt, digests: Sequence[Digest]) -> None:
        """`digests` end before the first span that Tier 1 found."""
        prompt.tip = self.tree.insert(digests)
        self.tree.split(prompt.tip, prompt.borrowed_until)
        for run in (path := prompt.path):
            run.holders.add(prompt)
        for run in path:
            # An engine that computed a promoted run may have lost the grant.
            missed = run.stop > prompt.num_cached_blocks and prompt.engine in run.copies
            self._review(run, engines=[prompt.engine] if missed else [])
        self._recruit(path)
        self.demand.offer_copy(prompt)

    def clear(self, prompt: HeldPrompt, num_blocks: int) -> None:
        """The tiers found nothing private in these leading blocks of this prompt."""
        self.tree.split(prompt.tip or self.tree.root, num_blocks)
        for run in prompt.path:
            if run.stop > num_blocks or not run.is_wanted:
                return
            if run.votes.has(prompt):
                continue
            run.votes.add(prompt)
            has_own_copy = run.start >= prompt.borrowed_until
            if has_own_copy:
                self._add_copy(run, prompt)
            self._review(run, engines=[prompt.engine] if has_own_copy else [])

    def cut(self, prompt: HeldPrompt, num_blocks: int, reason: str) -> None:
        """This prompt is private after so many blocks. Its votes and copies there go."""
        self._withdraw(prompt, num_blocks, reason, keep_copies=False)

    def release(self, prompt: HeldPrompt) -> None:
        """The prompt is held no longer. Its votes go with it."""
        self.demand.queue.discard(prompt)
        self._withdraw(prompt, 0, "expired", keep_copies=True)

    def run_at(self, prompt: HeldPrompt, block: int) -> Run | None:
        """The run that starts at this block of the prompt."""
        self.tree.split(prompt.tip or self.tree.root, block)
        return next((run for run in prompt.path if run.start == block), None)

    def revoke(self, top: Run, reason: str, rest_seconds: float) -> None:
        """Demote a run and all after it. After its rest it is judged anew, and strictly."""
        self.num_revocations += 1
        top.rests_until = max(top.rests_until, self._clock() + rest_seconds)
        self._resting.add(top)
        for run in list(self.tree.wanted_runs(top)):
            run.is_suspect = True
            self._review(run, reason)

    def wake_rested(self) -> None:
        now = self._clock()
        for top in [run for run in self._resting if run.rests_until <= now]:
            self._resting.remove(top)
            # It may have been split while it rested.
            first = top
            while first.parent and first.parent.parent and not first.parent.is_wanted:
                first = first.parent
            stack, woken = [first], []
            while stack:
                self._review(run := stack.pop())
                if run.is_wanted:
                    woken.append(run)
                    stack.extend(run.children.values())
            self._recruit(woken)
            self.tree.prune(top, now)

    def drop_unbacked_copies(self) -> None:
        """For a change of rules: a copy whose prompt is gone cannot be checked again."""
        for run in self.tree.promoted_runs():
            self._review(run, engines=_keep_copies(run, _is_backed))

    def forget_engine(self, engine: str) -> None:
        for run in self.tree.wanted_runs():
            run.copies.pop(engine, None)

    def _withdraw(
        self, prompt: HeldPrompt, num_blocks: int, reason: str, *, keep_copies: bool
    ) -> None:
        if (old_tip := prompt.tip) is None:
            return
        new_tip = self.tree.split(old_tip, num_blocks)
        dropped = [run for run in prompt.path if run.start >= num_blocks]
        prompt.tip = new_tip
        for run in dropped:
            for roll in (run.holders, run.called, run.votes):
                roll.discard(prompt)
            if not keep_copies:
                self._review(run, reason, _keep_copies(run, lambda c: c.source is not prompt))
                continue
            if copies := run.copies.get(prompt.engine):
                run.copies[prompt.engine] = tuple(
                    replace(copy, source=None) if copy.source is prompt else copy for copy in copies
                )
            self._review(run, reason)
        self._recruit(dropped)
        self.tree.prune(old_tip, self._clock())

    def _add_copy(self, run: Run, prompt: HeldPrompt) -> None:
        new = ClearedCopy(prompt.account, prompt.keys[run.start : run.stop], self._clock(), prompt)
        others = (copy for copy in run.copies.get(prompt.engine, ()) if copy.keys != new.keys)
        run.copies[prompt.engine] = (new, *others)[:MAX_COPIES]

    def _review(self, run: Run, reason: str = "expired", engines: Iterable[str] = ()) -> None:
        """Bring a run's state in line with its rolls, after its parent's. Tell `engines` of it."""
        is_reachable = run.parent is self.tree.root or bool(run.parent and run.parent.is_wanted)
        has_demand = len(run.holders) >= self._min_tenants
        run.is_wanted = is_reachable and has_demand and run.rests_until <= self._clock()
        if not run.is_wanted:
            run.votes.clear()
        if len(run.votes) < self._min_tenants:
            if run.is_promoted:
                self._demote(run, reason)
            _keep_copies(run, lambda copy: copy.source is not None and run.votes.has(copy.source))
            return

        barred = frozenset(run.votes if len(run.votes) == self._min_tenants else ())
        if not run.is_promoted or barred != run.barred:
            run.barred, engines = barred, run.copies
        if not run.is_promoted:
            self._promote(run)
        self._changes += (Offer(name, run.digests, run.copies[name], barred) for name in engines)

    def _promote(self, run: Run) -> None:
        run.is_promoted = True
        self.tree.promoted.update(dict.fromkeys(run.digests, run))
        arrived_at = max(prompt.arrived_at for prompts in run.votes.values() for prompt in prompts)
        self._changes.append(Promotion(run.digests, list(run.votes), self._clock() - arrived_at))

    def _demote(self, run: Run, reason: str) -> None:
        run.is_promoted = False
        for digest in run.digests:
            del self.tree.promoted[digest]
        self._changes.append(Demotion(run.digests, list(run.copies), reason))

    def _recruit(self, runs: Sequence[Run]) -> None:
        # Deepest first: a prompt that is called for a run votes for those above it as well.
        for run in reversed(runs):
            if run.is_wanted:
                self.demand.recruit(run)


def _is_backed(copy: ClearedCopy) -> bool:
    return copy.source is not None


def _keep_copies(run: Run, keep: Callable[[ClearedCopy], bool]) -> list[str]:
    """Returns the engines that lost one."""
    changed = [engine for engine, copies in run.copies.items() if not all(map(keep, copies))]
    for engine in changed:
        run.copies[engine] = tuple(filter(keep, run.copies[engine]))
    return changed
