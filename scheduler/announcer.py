"""Tells the engines, the audit log and the store what the votes have changed."""

from itertools import islice
from typing import Protocol

from scheduler.dispatcher import Dispatcher
from scheduler.engines import Engine, Engines
from scheduler.prefix_list import PrefixList
from scheduler.prefix_tree import PrefixTree
from scheduler.saved_promotions import SavedPromotions
from scheduler.stats import Stats
from scheduler.votes import Offer, Promotion, Withdrawal

_MAX_BLOCKS_AT_GREETING = 50_000
"""More could overflow an engine's inbox. The rest are granted when a voter misses them."""
_MAX_SAVED_VOTERS = 65
"""One more than the largest quorum, which shows that none of them is needed for it."""


class Recorder(Protocol):
    def __call__(self, kind: str, /, **fields: object) -> None:
        """Keep a record of this event as evidence."""


class Announcer:
    def __init__(
        self,
        tree: PrefixTree,
        dispatcher: Dispatcher,
        engines: Engines,
        saved: SavedPromotions,
        prefixes: PrefixList,
        stats: Stats,
        record: Recorder,
    ) -> None:
        self.checked_rules = dispatcher.rules
        """The version of the rules that every promotion has passed. Empty during a switch."""
        self._tree = tree
        self._dispatcher = dispatcher
        self._engines = engines
        self._saved = saved
        self._prefixes = prefixes
        self._stats = stats
        self._record = record

    def announce(self, demoted_for: str = "operator") -> None:
        changes, rules = self._dispatcher.votes.take_changes(), self._dispatcher.rules
        self._engines.announce(c for c in changes if isinstance(c, Offer | Withdrawal))
        for change in changes:
            if isinstance(change, Promotion):
                self._saved.add(change.digests, change.voters)
                self._record("promote", **self._name(change), voters=change.voters, rules=rules)
                if change.waited_seconds is not None:
                    self._stats.promotion_seconds.add(change.waited_seconds)
            elif isinstance(change, Withdrawal):
                self._saved.remove(change.digests)
                is_demotion = change.reason == "demotion"
                reason = demoted_for if is_demotion else change.reason
                self._record("demote", **self._name(change), reason=reason)
                # A demotion is counted where it is made, however many nodes it takes.
                self._stats.demotions[reason] += change.is_first and not is_demotion
        if self.checked_rules != rules and not self._dispatcher.is_rechecking:
            self.checked_rules = rules
            for node in self._tree.promoted_nodes():
                self._saved.add(node.digests, islice(node.votes, _MAX_SAVED_VOTERS))

    def grant_all(self, engine: Engine) -> None:
        """For an engine that is new, or has begun a new epoch."""
        room = _MAX_BLOCKS_AT_GREETING
        self._engines.announce(
            Offer.of(node, [engine.boot])
            for node in self._tree.promoted_nodes()
            if node.model == engine.hello.model and (room := room - len(node.digests)) >= 0
        )

    def _name(self, change: Promotion | Withdrawal) -> dict[str, object]:
        digests = change.digests
        return {"prefix": self._prefixes.name_block(digests[-1]), "blocks": len(digests)}
