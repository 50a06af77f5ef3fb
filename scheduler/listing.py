"""The list of shared prefixes that an engine gets, in the order of their claims on its reserve.

Only declarations, demotions and votes shape it. A prompt that was not cleared leaves no mark, not
even where it has split a node of the tree.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from scheduler.declarations import Declarations, Declared
from scheduler.demotions import Covered, Demotions
from scheduler.tree import ID_BYTES, Node, PrefixTree, head, ids_along
from serving_hooks.blocks import Model

_RECENT_SECONDS = 3600
"""A prefix that a voter has used this lately ranks before those that none has."""


class Listed(NamedTuple):
    """One shared prefix."""

    ids: bytes
    tokens: bytes
    declared: Declared | None = None

    @property
    def id(self) -> bytes:
        """Its name on the link: the id of its last block."""
        return self.ids[-ID_BYTES:]


class Listings:
    """Keeps each list until `refresh` is called."""

    def __init__(
        self,
        tree: PrefixTree,
        declarations: Declarations,
        demotions: Demotions,
        quorum: int,
        clock: Callable[[], float],
    ) -> None:
        self._tree = tree
        self._declarations = declarations
        self._demotions = demotions
        self._quorum = quorum
        self._clock = clock
        self._promoted: dict[Model, list[Listed]] = {}
        self._declared: dict[Declared, Covered | None] = {}

    def refresh(self, *, has_new_orders: bool = False) -> None:
        self._promoted.clear()
        if has_new_orders:
            self._declared.clear()

    def demotion_of(self, one: Declared) -> Covered | None:
        if one not in self._declared:
            name = one.name if one.name in self._declarations.names else None
            self._declared[one] = self._demotions.find_declared(
                one.model, one.tokens, one.ids, name
            )
        return self._declared[one]

    def declared(self, prefixes: list[Declared]) -> Iterator[Listed]:
        """What is not demoted of each. A demotion wins over a declaration."""
        for one in prefixes:
            covered = self.demotion_of(one)
            if ids := head(one.ids, covered.start) if covered else one.ids:
                yield Listed(ids, one.model.head(one.tokens, len(ids) // ID_BYTES), one)

    def promoted(self, model: Model) -> list[Listed]:
        """A prefix for each place where promoted text ends, or a quorum of its voters leaves it."""
        if model not in self._promoted:
            ends = [path for path in self._tree.promoted_paths(model) if self._is_end(path[-1])]
            self._promoted[model] = [
                Listed(ids_along(path), b"".join(node.tokens for node in path))
                for path in sorted(ends, key=lambda path: self._rank(path[-1]))
            ]
        return self._promoted[model]

    def _is_end(self, node: Node) -> bool:
        going_on = [len(child.voters) for child in node.children.values() if child.is_promoted]
        return not going_on or len(node.voters) - max(going_on) >= self._quorum

    def _rank(self, node: Node) -> tuple[bool, int, bytes]:
        is_idle = self._clock() - node.voted_at > _RECENT_SECONDS
        return is_idle, -len(node.voters), node.ids[-ID_BYTES:]
