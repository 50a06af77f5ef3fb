"""Watches how voters borrow promoted prefixes, for the ones that the tiers got wrong.

RDR is a prefix's distinct borrowers over its borrowed hits, in one window. Two patterns alarm:
*dispersion*, when strangers each ask once for what one tenant alone had been sending, and
*hammering*, when RDR stays low because one tenant keeps timing a right guess against wrong ones.

Tenants that do not vote are not watched, as they must be able to move nothing. A voter's loan
counts only as far as the tiers cleared its prompt, so a secret that they found moves nothing.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.core import Core
from scheduler.events import Arrived, Event, Finished
from scheduler.request import Request
from scheduler.tree import Node, head, num_blocks
from scheduler.votes import Vote
from serving_hooks.blocks import Model

_Prefix = tuple[Model, bytes]
"""A model, and the ids of the blocks that were lent."""


class Suspect(NamedTuple):
    """A promoted prefix to demote for a while, from block `start` on."""

    model: Model
    ids: bytes
    start: int
    reason: str


@dataclass
class _Hits:
    """The loans of one prefix in one window."""

    by_account: Counter[str] = field(default_factory=Counter)
    strangers: set[str] = field(default_factory=set)
    """The accounts that had no vote for it when they first asked."""
    bare: Counter[tuple[str, bytes]] = field(default_factory=Counter)
    """By account and last tokens: the prompts that had no block of their own after it."""


class Rdr:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._settings = core.settings.safeguard
        self._opened_at = core.clock()
        self._loans: dict[Request, tuple[int, int]] = {}
        """For each prompt that is with the tiers: where its loan, and its account's votes, end."""
        self._hits: defaultdict[_Prefix, _Hits] = defaultdict(_Hits)
        self._misses: set[tuple[str, int]] = set()
        """An account, and the length in blocks of a prompt that it did not borrow whole."""
        self._streaks: dict[tuple[_Prefix, str], int] = {}
        self._suspended_until: dict[str, float] = {}
        self._flagged_until: dict[str, float] = {}

    @property
    def suspended(self) -> frozenset[str]:
        return frozenset(self._suspended_until)

    @property
    def flagged(self) -> frozenset[str]:
        """The accounts behind recent alarms."""
        return frozenset(self._flagged_until)

    def note(self, event: Event) -> None:
        if isinstance(event, Arrived) and self._settings.enabled and not event.publish.age:
            request = event.request
            path = self._core.tree.match(request.model, request.ids)
            num_voted = max((stop for n, stop in path if request.account in n.voters), default=0)
            self._loans[request] = event.publish.num_lent_blocks, num_voted
        elif isinstance(event, Finished) and event.request in self._loans:
            num_lent, num_voted = self._loans.pop(request := event.request)
            self._count(request, min(num_lent, request.num_cleared), num_voted)

    def alarms(self) -> list[Suspect | None]:
        """Close the window if it is due. An alarm that only suspends an account has no suspect."""
        now = self._core.clock()
        if now - self._opened_at < self._settings.window_seconds:
            return []
        for deadlines in (self._suspended_until, self._flagged_until):
            for account in [account for account, until in deadlines.items() if until <= now]:
                del deadlines[account]

        streaks, self._streaks, alarms = self._streaks, {}, list[Suspect | None]()
        for prefix, hits in sorted(self._hits.items(), key=lambda one: -one[1].by_account.total()):
            path = [node for node, _ in self._core.tree.match(*prefix)]
            if not (path and path[-1].is_promoted):
                continue
            if self._is_dispersed(prefix, path[-1], hits):
                alarms.append(Suspect(*prefix, _first_alike(path), "dispersion"))
            elif hammerer := self._hammerer(prefix, hits, streaks):
                is_broad = len(path[-1].voters.keys() - {hammerer}) >= self._settings.broad_tenants
                alarms.append(
                    None if is_broad else Suspect(*prefix, _first_alike(path), "hammering")
                )
        self._hits.clear()
        self._misses.clear()
        self._opened_at = now
        return alarms

    def _count(self, request: Request, num_lent: int, num_voted: int) -> None:
        length = num_blocks(request.ids)
        remainder = request.tokens[request.model.num_bytes(length) :]
        # An engine computes the last token, and so the last block of a prompt that ends with one.
        is_bare = num_lent + (not remainder) >= length
        if not (is_bare and num_lent):
            self._misses.add((request.account, length))
        if num_lent:
            hits = self._hits[request.model, head(request.ids, num_lent)]
            hits.by_account[request.account] += 1
            hits.strangers.update([request.account] if num_voted < num_lent else [])
            hits.bare.update([(request.account, remainder)] if is_bare else [])

    def _is_dispersed(self, prefix: _Prefix, node: Node, hits: _Hits) -> bool:
        settings, rdr = self._settings, len(hits.by_account) / hits.by_account.total()
        if len(hits.strangers) < settings.newcomers or rdr < settings.high_rdr:
            return False
        # A launch has no past. The last window is left out too: the burst may have begun in it.
        until = self._opened_at - settings.window_seconds
        past: dict[str, set[float]] = {}
        for account in node.voters:
            votes = self._core.prompts.votes.standing.of_account(account)
            covering = (vote for vote in votes if vote.ids.startswith(prefix[1]))
            if windows := {window for vote in covering for window in self._windows(vote, until)}:
                past[account] = windows
            if len(past) >= settings.broad_tenants:
                return False
        regulars = [account for account in past if len(past[account]) >= settings.windows]
        newcomers = hits.strangers - past.keys()
        if len(regulars) != 1 or len(newcomers) < settings.newcomers:
            return False
        until = self._core.clock() + settings.cooldown_seconds
        self._flagged_until |= dict.fromkeys(newcomers, until)
        return True

    def _windows(self, vote: Vote, until: float) -> list[float]:
        """The first few windows before `until` in which a vote was used. Uses are taken as even."""
        first, width = vote.first_used_at, self._settings.window_seconds
        step = max(width, (vote.used_at - first) / max(1, vote.num_uses - 1))
        times = (first + use * step for use in range(self._settings.windows))
        return [time // width for time in times if time < until and time <= vote.used_at]

    def _hammerer(
        self, prefix: _Prefix, hits: _Hits, streaks: dict[tuple[_Prefix, str], int]
    ) -> str | None:
        """The account that hammers a prefix, which is then suspended.

        A busy tenant adds a question of its own, or sends no look-alike that misses.
        """
        settings, length = self._settings, num_blocks(prefix[1])
        if not hits.bare:
            return None
        (((account, _), num_repeats),) = hits.bare.most_common(1)
        num_hits = hits.by_account.total() - hits.by_account[account] + num_repeats
        is_low = len(hits.by_account) / num_hits <= settings.low_rdr and num_repeats * 2 > num_hits
        if not (is_low and any((account, length + n) in self._misses for n in (-1, 0, 1))):
            return None
        self._streaks[prefix, account] = streak = streaks.get((prefix, account), 0) + 1
        # Once suspended it does no more harm, so one account costs at most one prefix.
        if streak < settings.windows or account in self._suspended_until:
            return None
        until = self._core.clock() + settings.cooldown_seconds
        self._suspended_until[account] = self._flagged_until[account] = until
        return account


def _first_alike(path: list[Node]) -> int:
    """The block from which a path has the voters of its end.

    Any prompt can split a node, so a demotion must not begin merely where the last node does.
    """
    return next(node.start for node in path if node.voters.keys() == path[-1].voters.keys())
