"""Where the hook meets the cache. Whatever goes wrong in the hook ends in per-tenant caching."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

from safekv.embedded.cache import Path, PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Creator
from serving_hooks.blocks import BYTES_PER_TOKEN, Key, pack_tokens
from serving_hooks.borrower import Borrower, RequestState
from serving_hooks.hook import Hook, Prompt
from serving_hooks.scope import Scope


class SharedCache:
    def __init__(self, hook: Hook, stores: Sequence[BlockStore]) -> None:
        self.borrower = Borrower(hook)
        self.cache = PrefixCache(stores, self.borrower.is_lent)
        self._model = hook.model

    def acquire(self, salt: str, token_ids: Sequence[int]) -> Path:
        """The cached start of a prompt. Call it once for each request."""
        scope, size = Scope.from_salt(salt), self._model.block_size
        creator = Creator(sha256(salt.encode()).digest(), scope.account)
        request = RequestState(Prompt(scope, token_ids, self._keys(creator, token_ids)))
        blocks, duplicates = self.cache.tree.blocks, self._duplicates(creator, request.prompt)
        self.cache.note_duplicates(duplicates)
        # It borrows in place of its duplicates, as only a loan outlasts a lapse of the lease.
        lookup = self.borrower.look_up(request, lambda key: key in blocks and key not in duplicates)
        # The last token is always computed, for its logits.
        path = self.cache.acquire(creator, lookup.keys[: (len(token_ids) - 1) // size])
        self.borrower.admit(request, len(path.blocks) * size)
        return path

    def release(self, path: Path, token_ids: Sequence[int], kv_at: Callable[[int], Any]) -> None:
        """Keep the KV of `token_ids`, generated ones included, under the request's own keys."""
        try:
            digests = list(self._model.digests("", pack_tokens(token_ids)))
            self.cache.extend(path, self._keys(path.creator, token_ids), digests, kv_at)
        finally:
            self.cache.release(path)

    def _duplicates(self, creator: Creator, prompt: Prompt) -> dict[Key, Key]:
        """If the device is nearly full, each own key that a lent one on the device can replace."""
        blocks, device = self.cache.tree.blocks, self.cache.stores[0]
        if device.num_blocks + len(prompt.keys) <= device.max_blocks:
            return {}

        def is_anothers(key: Key) -> bool:
            node = blocks[key].node if key in blocks else None
            return node is not None and node.tier == 0 and node.creator != creator

        lent = self.borrower.look_up(RequestState(prompt), is_anothers).keys
        readable = prompt.keys[: (len(prompt.token_ids) - 1) // self._model.block_size]
        return {own: key for own, key in zip(readable, lent, strict=False) if own in blocks}

    def _keys(self, creator: Creator, token_ids: Sequence[int]) -> list[Key]:
        tokens, width = pack_tokens(token_ids), self._model.block_size * BYTES_PER_TOKEN
        key = creator.scope
        starts = range(0, len(tokens) - width + 1, width)
        return [key := sha256(key + tokens[start : start + width]).digest() for start in starts]
