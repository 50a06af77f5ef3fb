"""Watches how voters borrow promoted prefixes, for the ones that the tiers got wrong.

RDR is a prefix's distinct borrowers over its borrowed hits, in one window. Two patterns alarm:
*dispersion*, when strangers each ask once for what one tenant alone had been sending, and
*hammering*, when RDR stays low because one tenant keeps timing a right guess against wrong ones.
Tenants that do not vote are not watched, as they must be able to move nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from scheduler.prefix_tree import Node
from scheduler.request import Request
from scheduler.settings import SafeguardSettings


@dataclass(frozen=True, slots=True)
class Alarm:
    reason: str
    demote: Node | None
    suspend: str | None


@dataclass
class _Hits:
    """Of one node, in one window."""

    by_account: Counter[str] = field(default_factory=Counter)
    bare: Counter[tuple[str, bytes]] = field(default_factory=Counter)
    """By account and last tokens: the prompts that had no block of their own after it."""


class Safeguard:
    def __init__(self, settings: SafeguardSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._opened_at = clock()
        self._hits: defaultdict[Node, _Hits] = defaultdict(_Hits)
        self._misses: set[tuple[str, int]] = set()
        """An account, and the length in blocks of a prompt that it did not borrow whole."""
        self._streaks: dict[tuple[Node, str], int] = {}
        self._suspended_until: dict[str, float] = {}
        self._flagged_until: dict[str, float] = {}

    @property
    def suspended(self) -> frozenset[str]:
        return frozenset(self._suspended_until)

    @property
    def flagged(self) -> frozenset[str]:
        """The accounts behind recent alarms."""
        return frozenset(self._flagged_until)

    def count(self, request: Request) -> None:
        if not self._settings.enabled:
            return
        # An engine computes the last token, and so the last block of a prompt that ends with one.
        is_bare = request.borrowed_until + (not request.remainder) >= request.tip.stop
        if not (is_bare and request.borrowed_until):
            self._misses.add((request.account, request.tip.stop))
        lent = (n for n in reversed(request.tip.path()) if n.start < request.borrowed_until)
        if (node := next(lent, None)) and node.is_promoted:
            hits = self._hits[node]
            hits.by_account[request.account] += 1
            hits.bare.update([(request.account, request.remainder)] if is_bare else [])

    def alarms(self) -> list[Alarm]:
        """Closes the window if it is due."""
        now = self._clock()
        if now - self._opened_at < self._settings.window_seconds:
            return []
        for deadlines in (self._suspended_until, self._flagged_until):
            for account in [account for account, until in deadlines.items() if until <= now]:
                del deadlines[account]

        streaks, self._streaks = self._streaks, {}
        busiest_first = sorted(self._hits.items(), key=lambda item: -item[1].by_account.total())
        found = [
            self._dispersion(node, hits.by_account) or self._hammering(node, hits, streaks)
            for node, hits in busiest_first
            if node.is_promoted
        ]
        self._hits.clear()
        self._misses.clear()
        self._opened_at = now
        return [alarm for alarm in found if alarm]

    def _dispersion(self, node: Node, hits: Counter[str]) -> Alarm | None:
        settings = self._settings
        if len(hits) < settings.newcomers or len(hits) / hits.total() < settings.high_rdr:
            return None
        # A launch has no past. The last window is left out too: the burst may have begun in it.
        until = self._opened_at - settings.window_seconds
        past: dict[str, set[float]] = {}
        for account, requests in node.holders.items():
            if windows := {w for request in requests for w in self._windows(request, until)}:
                past[account] = windows
            if len(past) >= settings.broad_tenants:
                return None
        regulars = [account for account in past if len(past[account]) >= settings.windows]
        newcomers = hits.keys() - past.keys()
        if len(regulars) != 1 or len(newcomers) < settings.newcomers:
            return None
        self._flagged_until |= dict.fromkeys(newcomers, self._clock() + settings.cooldown_seconds)
        return Alarm("dispersion", demote=_first_alike(node), suspend=None)

    def _windows(self, request: Request, until: float) -> list[float]:
        """Those in which it was sent, as far as that matters. Its turns are taken as even."""
        first, width = request.first_arrived_at, self._settings.window_seconds
        step = max(width, (request.arrived_at - first) / max(1, request.num_turns - 1))
        times = (first + turn * step for turn in range(self._settings.windows))
        return [time // width for time in times if time < until and time <= request.arrived_at]

    def _hammering(
        self, node: Node, hits: _Hits, streaks: dict[tuple[Node, str], int]
    ) -> Alarm | None:
        """A busy tenant adds a question of its own, or sends no look-alike that misses."""
        settings = self._settings
        if not hits.bare:
            return None
        (((account, _), num_repeats),) = hits.bare.most_common(1)
        num_hits = hits.by_account.total() - hits.by_account[account] + num_repeats
        is_low = len(hits.by_account) / num_hits <= settings.low_rdr and num_repeats * 2 > num_hits
        if not (is_low and any((account, node.stop + n) in self._misses for n in (-1, 0, 1))):
            return None
        self._streaks[node, account] = streak = streaks.get((node, account), 0) + 1
        # Once suspended it does no more harm, so one account costs at most one prefix.
        if streak < settings.windows or account in self._suspended_until:
            return None
        until = self._clock() + settings.cooldown_seconds
        self._suspended_until[account] = self._flagged_until[account] = until
        is_broad = len(node.holders) - (account in node.holders) >= settings.broad_tenants
        return Alarm("hammering", demote=None if is_broad else _first_alike(node), suspend=account)


def _first_alike(node: Node) -> Node:
    """Where its votes begin. Any prompt can split a node, and a demotion must not show where."""
    while node.parent and node.parent.votes.keys() == node.votes.keys():
        node = node.parent
    return node
