"""Prefixes that the operator lists as public. They are lent with no detector and no lease."""

from collections.abc import Iterable, Sequence

from serving_hooks.blocks import Digest, Key, Model, pack_tokens
from serving_hooks.index import Entry
from serving_hooks.wire import Copy, Grant

_MAX_COPIES = 4


class DeclaredPrefixes:
    """Holds for the base model. Under an adapter a declared prefix is like any other text."""

    def __init__(self, model: Model, prefixes: Iterable[Sequence[int]]) -> None:
        self.entries: dict[Digest, Entry] = {
            digest: (Grant([digest], copies=[], barred=frozenset()), 0)
            for token_ids in prefixes
            for digest in model.digests("", pack_tokens(token_ids))
        }

    def offer(self, digest: Digest, creator: str, key: Key) -> None:
        """Lend this copy too, ahead of older ones."""
        copies = self.entries[digest][0].copies
        offered = Copy(creator, [key])
        copies[:] = [offered, *(copy for copy in copies if copy != offered)][:_MAX_COPIES]
