"""Joins the hook to the cache: which blocks a request reads, and how a seed is pinned."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

from safekv.embedded.cache import Path, PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import SEEDS, Creator, Key
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Hook, Prompt, Reserve, Seed


class SharedCache:
    def __init__(
        self,
        stores: Sequence[BlockStore],
        new_hook: Callable[[Reserve], Hook],
        reserve: float,
        max_seed_blocks: int,
    ) -> None:
        """`reserve` is the share of the device that seeds may hold."""
        self.cache = PrefixCache(stores)
        size = int(stores[0].max_blocks * reserve)
        self.hook = new_hook(Reserve(size, self.cache.release, max_blocks=max_seed_blocks))

    def acquire(self, salt: str, token_ids: Sequence[int]) -> Path:
        """The cached start of a prompt: each block its own if it has one, and else a seed's."""
        prompt, size = Prompt(salt, token_ids), self.hook.model.block_size
        creator = Creator(sha256(salt.encode()).digest(), prompt.scope.account)
        # The last token is always computed, for its logits.
        keys = self._keys(creator, token_ids[:-1])
        if loan := self.hook.look_up(prompt):
            for position, lent in enumerate(self._keys(SEEDS, token_ids[: loan.num_blocks * size])):
                if position < len(keys) and keys[position] not in self.cache.tree.blocks:
                    keys[position] = lent
        path = self.cache.acquire(creator, keys)
        num_borrowed = sum(len(node.keys) for node in path.nodes() if not node.is_private)
        self.hook.record(prompt, loan, len(path.blocks) * size, num_borrowed * size)
        return path

    def release(self, path: Path, token_ids: Sequence[int], kv_at: Callable[[int], Any]) -> None:
        """Keep the KV of `token_ids`, generated ones included, under the request's own keys."""
        try:
            self.cache.extend(path, self._keys(path.creator, token_ids), kv_at)
        finally:
            self.cache.release(path)

    def pin(self, seed: Seed, prefill: Callable[[Path, list[int]], Callable[[int], Any]]) -> None:
        """Compute a seed, and hold its path until the hook unpins it.

        `prefill` takes the cached start and the tokens, and returns the KV at each block.
        """
        token_ids = seed.token_ids[:-1]
        keys = self._keys(SEEDS, token_ids)
        path = self.cache.acquire(SEEDS, keys)
        num_new_tokens = (len(keys) - len(path.blocks)) * self.hook.model.block_size
        try:
            self.cache.extend(path, keys, prefill(path, token_ids))
        except Exception:
            self.cache.release(path)
            self.hook.finish_seed(seed, None)
            raise
        self.hook.finish_seed(seed, path, num_new_tokens)
        self.cache.evict_excess()

    def _keys(self, creator: Creator, token_ids: Sequence[int]) -> list[Key]:
        return [creator.scope + one for one in self.hook.model.digests(pack_tokens(token_ids))]
