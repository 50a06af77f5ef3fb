"""An engine with a real hook and no model. It counts cached tokens, and says nothing of time."""

from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b

from serving_hooks.blocks import Key, pack_tokens
from serving_hooks.hook import Hook, Prompt
from serving_hooks.scope import Scope, single_use_salt


class ModellessEngine:
    """Keeps salted block keys as vLLM does: least recently used out first, tails before heads."""

    def __init__(self, hook: Hook, max_blocks: float = 100_000) -> None:
        self.hook = hook
        self.resident: OrderedDict[Key, None] = OrderedDict()
        self._max_blocks = max_blocks

    def keys(self, salt: str, token_ids: Sequence[int], adapter: str = "") -> list[Key]:
        digests = self.hook.model.digests(adapter, pack_tokens(token_ids))
        return [blake2b(digest + salt.encode(), digest_size=16).digest() for digest in digests]

    def step(self) -> None:
        self.hook.step()
        while seed := self.hook.take_seed():
            self.serve(seed.cache_salt, seed.token_ids, seed.adapter)

    def serve(
        self,
        salt: str | None,
        token_ids: Sequence[int],
        adapter: str = "",
        image_at: int | None = None,
    ) -> list[Key]:
        """Returns the key of each block that came from the cache."""
        self.step()
        own = self.keys(salt or single_use_salt(), token_ids, adapter)
        prompt = Prompt(Scope.from_salt(salt), token_ids[:image_at], own, adapter, image_at is None)
        lookup = self.hook.look_up(prompt, self.resident.__contains__)
        # The last token is always computed.
        hits = lookup.keys[: (len(token_ids) - 1) // self.hook.model.block_size]
        self.hook.record(prompt, lookup, len(hits))
        for key in reversed([*hits, *own[len(hits) :]]):
            self.resident[key] = None
            self.resident.move_to_end(key)
        while len(self.resident) > self._max_blocks:
            self.resident.popitem(last=False)
        return hits

    def on_offer(self, salt: str, token_ids: Sequence[int]) -> int:
        """How many blocks a request would find. None is made, so nothing changes."""
        self.step()
        prompt = Prompt(Scope.from_salt(salt), token_ids, self.keys(salt, token_ids))
        return len(self.hook.look_up(prompt, self.resident.__contains__).keys)

    def cached_tokens(self, salt: str | None, token_ids: Sequence[int]) -> int:
        return len(self.serve(salt, token_ids)) * self.hook.model.block_size
