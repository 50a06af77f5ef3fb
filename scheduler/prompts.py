"""Voters' prompts, from their arrival through the tiers to their votes."""

from collections.abc import Callable

from scheduler.bounded import Bounded
from scheduler.demotions import Demotions
from scheduler.dispatcher import Dispatcher, Job
from scheduler.events import Arrived, Counted, Event, Finished, Judged
from scheduler.jobs import Result
from scheduler.migration import StoredPromotions
from scheduler.request import Request, Stage
from scheduler.settings import SchedulerSettings
from scheduler.store import Store
from scheduler.tree import Node, PrefixTree, head, ids_along, num_blocks
from scheduler.votes import Vote, Votes
from serving_hooks.blocks import BYTES_PER_TOKEN, Model
from serving_hooks.wire import MAX_PROMPT_TOKENS, Publish

_BYTES_PER_REQUEST = 3000


class UnknownParentError(Exception):
    """A publish attaches to a prompt that is no longer held."""


class Prompts:
    def __init__(
        self,
        settings: SchedulerSettings,
        rules: str,
        weights: str,
        tree: PrefixTree,
        demotions: Demotions,
        store: Store,
        events: list[Event],
        clock: Callable[[], float],
    ) -> None:
        self.held: Bounded[tuple[str, int], Request] = Bounded(
            settings.max_held_bytes, settings.hold_seconds
        )
        """By the engine's boot and its id for the prompt."""
        self.dispatcher = Dispatcher(settings, rules, tree, clock)
        self.votes = Votes(settings, tree, store, events)
        self.checked_rules: str | None = rules
        """The version of the rules that all promoted text has passed. None during a change."""
        self._settings = settings
        self._weights = weights
        self._tree = tree
        self._demotions = demotions
        self._events = events
        self._clock = clock
        self._rechecks: set[Request] = set()
        self._second_looks: set[Request] = set()
        self.votes.restore(self._fingerprint())
        self.stored = StoredPromotions(store, self._fingerprint())

    def admit(self, model: Model, publish: Publish, low: float) -> None:
        """Raises `UnknownParentError`, or `ValueError` for a prompt that no hook would send."""
        parent, start = self._parent(publish), publish.start
        tokens = (model.head(parent.tokens, start) if parent else b"") + publish.tokens
        ids = (head(parent.ids, start) if parent else b"") + self._tree.ids_of(model, tokens, start)
        key = publish.boot, publish.id
        if not ids or len(tokens) > MAX_PROMPT_TOKENS * BYTES_PER_TOKEN or self.held.get(key):
            raise ValueError("it has no block, is too long, or came twice")

        request = Request(publish.account, model, tokens, ids, publish.is_whole, low)
        request.demoted_from = self._demoted_from(request)
        size = _BYTES_PER_REQUEST + len(tokens) + len(ids)
        self.held.add(key, request, request.account, size, self._clock())
        self._tree.count_sender(model, ids, request.account, 1)
        self._events.append(Arrived(request, publish))
        if parent and parent.stage is Stage.DONE and start == num_blocks(parent.ids):
            request.num_voted = parent.num_voted
            self._release((publish.boot, publish.parent))
        if parent and self._verdict_holds(parent, request, start):
            request.stop, request.allowed = parent.stop, parent.allowed
            request.num_scanned = request.num_cleared = parent.num_cleared
            self._vote(request, "verdict")
        else:
            self.dispatcher.move(request, Stage.RULES)
        self.expire()

    def take_jobs(self, tier: int, max_tokens: int) -> list[Job]:
        """Hand each back with `finish` or `fail`."""
        # Tier 2 skips promoted blocks, so it waits until those are checked.
        return [] if tier > 1 and self._rechecks else self.dispatcher.take(tier, max_tokens)

    def finish(self, job: Job, result: Result) -> None:
        if self.dispatcher.is_void(job):
            self._events.append(Counted("void_verdicts"))
            return
        self.dispatcher.finish(job, result)
        self._events.append(Judged(job.request, job.task.tier, result.num_chars))
        self._vote(job.request, "rules" if job.task.tier == 1 else "verdict")
        self._end_recheck(job.request)

    def fail(self, job: Job) -> None:
        if self.dispatcher.is_void(job):
            return
        self.dispatcher.fail(job)
        self._events.append(Counted("retried_jobs"))
        if job.request.stage is Stage.DONE:
            self._events.append(Counted("abandoned_prompts"))
            self._vote(job.request, "failure")
            self._end_recheck(job.request)

    def expire(self) -> None:
        """Let go of the prompts and votes that are too old, or for which there is no memory."""
        now = self._clock()
        while key := self.held.overdue(now):
            if self.held.num_bytes > self._settings.max_held_bytes:
                self._events.append(Counted("shed_prompts"))
            self._release(key)
        self.votes.expire(now)

    def switch_rules(self, version: str) -> None:
        """Void the votes for unpromoted text, and have Tier 1 read held and promoted text again."""
        self.dispatcher.rules, self.checked_rules = version, None
        self.votes.note_judged_by("")
        self.stored.drop()
        self.votes.cut_all(lambda vote: self._num_leading(vote, lambda n: n.is_promoted), "rules")
        for request in (*self._rechecks, *self._second_looks):
            self.dispatcher.move(request, Stage.DONE)
        rechecks = [one for one in self.held if one.num_cleared]
        for model in self._tree.roots:
            for path in self._tree.promoted_paths(model):
                path[-1].is_checked = False
                if not any(child.is_promoted for child in path[-1].children.values()):
                    # What followed it is gone, so its end stands only if a held prompt clears it.
                    request = _from_promoted(model, path, self._settings.tier2.low, is_whole=False)
                    request.num_cleared = path[-1].stop
                    rechecks.append(request)
        self._rechecks, self._second_looks = set(rechecks), set()
        for request in dict.fromkeys([*self.held, *rechecks]):
            self.dispatcher.move(request, Stage.RULES, is_urgent=request in self._rechecks)
        self._end_recheck()

    def look_again(self, model: Model, path: list[Node]) -> None:
        """Have the tiers read promoted text at the strictest threshold. It ends in `Finished`."""
        request = _from_promoted(model, path, self._settings.strictest_low, is_whole=True)
        self._second_looks.add(request)
        self.dispatcher.move(request, Stage.RULES)

    def apply_demotions(self, reason: str) -> None:
        """Bring the held prompts in line, after a demotion was added or has ended."""
        for request in self.held:
            before, request.demoted_from = request.demoted_from, self._demoted_from(request)
            request.num_cleared = min(request.num_cleared, request.limit)
            self._cut_vote(request, reason)
            if before is not None and before != request.demoted_from:
                for node in (path := self._tree.insert(request.model, request.ids)):
                    node.was_demoted |= node.stop > before
                self._tree.tidy(request.model, path)
                self.dispatcher.move(request, Stage.RULES, is_urgent=request in self._rechecks)
            elif request.stage > Stage.RULES:
                # Its reading may have skipped blocks that were promoted when it began.
                self.dispatcher.move(request, Stage.CLASSIFIER)
                self._vote(request, reason)

    def _parent(self, publish: Publish) -> Request | None:
        if not publish.start:
            return None
        parent = self.held.get((publish.boot, publish.parent))
        if parent is None or num_blocks(parent.ids) < publish.start:
            raise UnknownParentError
        if parent.account != publish.account:
            raise ValueError("its parent is another's")
        return parent

    def _verdict_holds(self, parent: Request, request: Request, start: int) -> bool:
        """Whether the tiers would find in a request just what they found in its parent."""
        stop = parent.stop
        if parent.stage or (parent.demoted_from, request.demoted_from) != (None, None):
            return False
        is_same = (parent.tokens, parent.is_whole) == (request.tokens, request.is_whole)
        if stop is None:
            return is_same
        is_decided = is_same or (stop.decided_by is not None and stop.decided_by <= start)
        # A doubt may be settled later, and a laxer threshold may not find it.
        is_recent = self._clock() - stop.found_at < self._settings.hold_seconds / 2
        return is_decided and stop.low >= request.low and (stop.tier == 1 or is_recent)

    def _vote(self, request: Request, reason: str) -> None:
        """Bring a request's vote in line with what the tiers have found so far."""
        self._cut_vote(request, reason)
        if request.account and request.num_cleared:
            for vote in self.stored.take_votes(request, self._clock()):
                self.votes.add(vote)
            self.votes.cast(request, self._clock())
            request.num_voted = max(request.num_voted, request.num_cleared)
        elif request.num_cleared and request in self._rechecks:
            self.votes.mark_checked(request)
        if request.stage is Stage.DONE:
            self._second_looks.discard(request)
            self._events.append(Finished(request))

    def _cut_vote(self, request: Request, reason: str) -> None:
        """Take back what a later turn, new rules or a demotion have shown to be private."""
        is_scanned = request.stage is not Stage.RULES
        limit = request.limit if is_scanned else request.demoted_from
        if limit is not None and limit < request.num_voted:
            self.votes.cut(request.account, head(request.ids, request.num_voted), limit, reason)
            request.num_voted = limit

    def _end_recheck(self, *requests: Request) -> None:
        """After the last recheck, the votes end at the first block that none has cleared."""
        self._rechecks.difference_update(requests)
        if self.checked_rules is None and not self._rechecks:
            self.votes.cut_all(
                lambda vote: self._num_leading(vote, lambda n: n.is_checked), "rules"
            )
            self.checked_rules = self.dispatcher.rules
            self.votes.note_judged_by(self._fingerprint())

    def _release(self, key: tuple[str, int]) -> None:
        request = self.held.pop(key)
        self._tree.count_sender(request.model, request.ids, request.account, -1)
        if request.stage:
            self.dispatcher.move(request, Stage.DONE)
            self._events.append(Finished(request, is_shed=True))
            self._end_recheck(request)

    def _demoted_from(self, request: Request) -> int | None:
        covered = self._demotions.find(request.model, request.tokens, request.ids, request.account)
        return covered.start if covered else None

    def _num_leading(self, vote: Vote, holds: Callable[[Node], bool]) -> int:
        """How many of a vote's blocks come before the first node of which `holds` is false."""
        failing = (node for node, _ in self._tree.match(vote.model, vote.ids) if not holds(node))
        return next((node.start for node in failing), num_blocks(vote.ids))

    def _fingerprint(self) -> str:
        """All that a vote depends on, the text aside."""
        settings = self._settings
        guard = settings.guard_chars, settings.guard_sentence_chars
        return f"{self.dispatcher.rules} {self._weights} {settings.min_tenants} {guard}"


def _from_promoted(model: Model, path: list[Node], low: float, *, is_whole: bool) -> Request:
    tokens = b"".join(node.tokens for node in path)
    return Request("", model, tokens, ids_along(path), is_whole, low, allowed=path[-1].allowed)
