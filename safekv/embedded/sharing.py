"""Where the hook meets the cache. Whatever goes wrong in the hook ends in per-tenant caching."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from safekv.embedded.cache import Path, PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Creator
from serving_hooks.blocks import BYTES_PER_TOKEN, Digest, Key, pack_tokens
from serving_hooks.hook import Hook, Lookup, Prompt
from serving_hooks.scope import Scope

logger = logging.getLogger(__name__)


class SharedCache:
    def __init__(self, hook: Hook, stores: Sequence[BlockStore]) -> None:
        self.hook = hook
        self.cache = PrefixCache(stores, self._is_lent)
        self._block_size = hook.model.block_size

    def step(self, load: float) -> None:
        with self._surviving_faults():
            self.hook.step(load)

    def acquire(self, salt: str, token_ids: Sequence[int]) -> Path:
        """The cached start of a prompt. Call it once for each request."""
        scope = Scope.from_salt(salt)
        creator = Creator(sha256(salt.encode()).digest(), scope.account)
        prompt = Prompt(scope, token_ids, keys := self._keys(creator, token_ids))
        lookup, blocks = Lookup(keys), self.cache.tree.blocks
        with self._surviving_faults():
            lookup = self.hook.look_up(prompt, blocks.__contains__)
            # What it would be lent if it had no copy of its own shows which ones it can spare.
            lent = self.hook.look_up(
                prompt, lambda key: key in blocks and blocks[key].node.creator != creator
            )
            self.cache.note_twins(zip(keys, lent.keys, strict=False))
        # The last token is always computed, for its logits.
        path = self.cache.acquire(creator, lookup.keys[: (len(token_ids) - 1) // self._block_size])
        with self._surviving_faults():
            self.hook.record(prompt, lookup, len(path.blocks))
        return path

    def release(self, path: Path, token_ids: Sequence[int], kv_at: Callable[[int], Any]) -> None:
        """Keep the KV of `token_ids`, generated ones included, under the request's own keys."""
        try:
            digests = list(self.hook.model.digests("", pack_tokens(token_ids)))
            self.cache.extend(path, self._keys(path.creator, token_ids), digests, kv_at)
        finally:
            self.cache.release(path)

    def _keys(self, creator: Creator, token_ids: Sequence[int]) -> list[Key]:
        tokens, width = pack_tokens(token_ids), self._block_size * BYTES_PER_TOKEN
        key = creator.scope
        starts = range(0, len(tokens) - width + 1, width)
        return [key := sha256(key + tokens[start : start + width]).digest() for start in starts]

    def _is_lent(self, digest: Digest, key: Key) -> bool:
        with self._surviving_faults():
            return self.hook.is_lent(digest, key)
        return False

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.hook.counters["hook_faults"]:
                # The type alone: the text of an error may quote a prompt.
                logger.warning("SafeKV hook fault: %s", type(error).__name__)
            self.hook.counters["hook_faults"] += 1
