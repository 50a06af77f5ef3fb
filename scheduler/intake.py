"""Turns what a hook publishes into a held request, or into the next turn of one."""

from collections.abc import Callable
from itertools import count

from scheduler.demotions import Demotions
from scheduler.dispatcher import Dispatcher
from scheduler.held_requests import HeldRequests
from scheduler.jobs import Stop
from scheduler.prefix_tree import PrefixTree
from scheduler.request import Request
from scheduler.saved_promotions import SavedPromotions
from scheduler.settings import SchedulerSettings
from scheduler.stats import Stats
from serving_hooks.blocks import BYTES_PER_TOKEN, Model
from serving_hooks.wire import MAX_PROMPT_TOKENS, Publish

_OVERLAP_TOKENS = 256
"""Tier 1 reads a new turn from this far back. A request is read whole before it votes."""


class UnknownParentError(Exception):
    pass


class Intake:
    def __init__(
        self,
        settings: SchedulerSettings,
        tree: PrefixTree,
        dispatcher: Dispatcher,
        demotions: Demotions,
        saved: SavedPromotions,
        stats: Stats,
        clock: Callable[[], float],
    ) -> None:
        self.held = HeldRequests(settings.max_held_bytes, settings.hold_seconds, clock)
        self._stop_seconds = settings.hold_seconds / 2
        self._tree = tree
        self._dispatcher = dispatcher
        self._demotions = demotions
        self._saved = saved
        self._stats = stats
        self._clock = clock
        self._serials = count(1)

    def admit(self, model: Model, publish: Publish, low: float) -> Request:
        """Raises `UnknownParentError`, or `ValueError` for a prompt that no hook would send."""
        parent = self._parent(publish)
        start, stop = publish.start, publish.start + len(publish.keys)
        key_bytes, remainder = _key_bytes(publish, parent), _remainder(model, publish)

        root, now = self._tree.root(model, publish.adapter), self._clock()
        if parent and start == parent.tip.stop:
            self.held.remove(request := parent)
        else:
            request = Request(publish.account, publish.boot, root, root, first_arrived_at=now)
        old_stop = request.tip.stop
        is_changed = request is not parent or _changes(request, publish, remainder)
        if is_changed:
            attach = self._tree.split(parent.tip, start) if parent else root
            head = parent.keys[: start * key_bytes] if parent else b""
            request.tip = self._tree.insert(attach, publish.tokens, stop, now)
            request.keys = head + b"".join(publish.keys)
            request.remainder, request.is_whole = remainder, publish.is_whole
        for node in request.tip.path():
            node.last_seen_at = now
            if node.start >= old_stop:
                node.senders.add(request)

        request.id, request.serial, request.low = publish.id, next(self._serials), low
        request.num_cached_blocks = publish.num_cached_blocks
        request.borrowed_until = publish.borrowed_until
        request.arrived_at = request.eligible_at = now
        request.num_turns += 1
        self._plan_scan(request, parent, start, is_changed)
        self._enter(request)
        return request

    def release_expired(self) -> None:
        for request in self.held.expired():
            self._release(request)

    def apply_demotions(self) -> None:
        """After one was added or has ended."""
        for request in self.held:
            before = request.demoted_from
            self._find_demotion(request)
            if request.demoted_from == before:
                continue
            request.eligible_at = self._clock()
            self._dispatcher.votes.hold(request, "demotion")
            start = min(block for block in (before, request.demoted_from) if block is not None)
            self._tree.split(request.tip, start)
            demoted = [node for node in request.tip.path() if node.start >= start]
            for node in demoted:
                node.was_demoted = True
            self._dispatcher.votes.drop_restored(demoted, "demotion")

    def _parent(self, publish: Publish) -> Request | None:
        if not publish.start:
            return None
        parent = self.held.find(publish.boot, publish.parent)
        if parent is None or parent.tip.stop < publish.start:
            raise UnknownParentError
        if (parent.account, parent.tip.adapter) != (publish.account, publish.adapter):
            raise ValueError("its parent is another's")
        return parent

    def _plan_scan(
        self, request: Request, parent: Request | None, start: int, is_changed: bool
    ) -> None:
        """What its own scope's earlier prompt has shown need not be found again."""
        stop = parent.stop if parent else None
        holds = stop and self._still_holds(stop, request.low)
        if holds and not is_changed:
            return
        num_clean = min(parent.num_clean_blocks, start) if parent else 0
        request.stop = None
        if is_changed:
            request.rules = None
        if stop and holds and stop.decided_by is not None and stop.decided_by <= start:
            request.stop, request.num_clean_blocks = stop, num_clean
        elif is_changed or stop:
            overlap = -(-_OVERLAP_TOKENS // request.tip.model.block_size)
            first = max(0, num_clean - overlap)
            pending = request.unscanned_from
            request.unscanned_from = first if pending is None else min(pending, first)

    def _still_holds(self, stop: Stop, low: float) -> bool:
        """At a laxer threshold it might not, and keeping it would show that it had been read."""
        is_recent = stop.tier == 1 or self._clock() - stop.found_at < self._stop_seconds
        return is_recent and stop.rules == self._dispatcher.rules and stop.low >= low

    def _enter(self, request: Request) -> None:
        votes = self._dispatcher.votes
        self._find_demotion(request)
        for stop, voters in list(self._saved.find(request)):
            for node in self._tree.split(request.tip, stop).path():
                if not (node.is_promoted or node.restored_voters):
                    votes.restore(node, voters)
        self.held.add(request)
        self._stats.note_arrival(request)
        votes.note_arrival(request)
        votes.hold(request, "rules")
        self._dispatcher.advance(request)
        for excess in self.held.excess():
            self._stats.events["shed_prompts"] += 1
            self._release(excess)

    def _find_demotion(self, request: Request) -> None:
        found = self._demotions.by_id and self._demotions.find(
            request.tip.model, request.tokens, request.account
        )
        request.demoted_from = found[0] if found else None

    def _release(self, request: Request) -> None:
        self.held.remove(request)
        self._dispatcher.release(request)


def _key_bytes(publish: Publish, parent: Request | None) -> int:
    widths = {*map(len, publish.keys), *([len(parent.keys) // parent.tip.stop] if parent else [])}
    if len(widths) != 1:
        raise ValueError("it has no keys, or they differ in length")
    return widths.pop()


def _remainder(model: Model, publish: Publish) -> bytes:
    """The tokens after its last whole block."""
    end = model.num_bytes(publish.start + len(publish.keys))
    num_new_bytes = end - model.num_bytes(publish.start)
    if num_new_bytes > len(publish.tokens) or end > MAX_PROMPT_TOKENS * BYTES_PER_TOKEN:
        raise ValueError("its keys do not fit its tokens")
    return publish.tokens[num_new_bytes:]


def _changes(held: Request, publish: Publish, remainder: bytes) -> bool:
    """With no tokens, a publish only says that its conversation goes on."""
    has_other_end = (remainder, publish.is_whole) != (held.remainder, held.is_whole)
    return bool(publish.tokens and (publish.keys or has_other_end))
