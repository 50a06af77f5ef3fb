"""An engine with a real hook and no model. It counts cached tokens, and says nothing of time."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence

from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Hook, Loan, Prompt, Reserve
from serving_hooks.scope import SEED_SALT, single_use_salt
from serving_hooks.settings import HookSettings
from serving_hooks.wire import Barrier

Key = tuple[str, bytes]
"""A block's name in the cache: a salt, and the block's digest."""

_RESERVE = HookSettings().reserve


class ModellessEngine:
    """Keeps salted block keys as vLLM does: least recently used out first, tails before heads."""

    def __init__(
        self, new_hook: Callable[[Reserve], Hook], max_blocks: int, reserve: float = _RESERVE
    ) -> None:
        self.resident: OrderedDict[Key, None] = OrderedDict()
        """The blocks that may be evicted."""
        self.pinned: Counter[Key] = Counter()
        self.is_pinning = True
        """False in a control, where a seed's blocks can be evicted like any others."""
        self._max_blocks = max_blocks
        self.hook = new_hook(Reserve(int(max_blocks * reserve), self._unpin))

    def keys(self, salt: str, token_ids: Sequence[int]) -> list[Key]:
        return [(salt, digest) for digest in self.hook.model.digests(pack_tokens(token_ids))]

    def step(self) -> None:
        self.hook.step()
        while seed := self.hook.take_seed():
            keys = self.keys(SEED_SALT, seed.token_ids)[: seed.num_blocks]
            num_new = sum(not self.is_cached(key) for key in keys)
            (self.pin if self.is_pinning else self.store)(keys)
            self.hook.finish_seed(seed, keys, num_new * self.hook.model.block_size)

    def pin(self, keys: list[Key]) -> None:
        self.pinned.update(keys)
        for key in keys:
            self.resident.pop(key, None)
        self.store([])

    def is_cached(self, key: Key) -> bool:
        return key in self.resident or key in self.pinned

    def store(self, keys: list[Key]) -> None:
        for key in reversed(keys):
            if key not in self.pinned:
                self.resident[key] = None
                self.resident.move_to_end(key)
        while len(self.resident) + len(self.pinned) > self._max_blocks:
            self.resident.popitem(last=False)

    def serve(
        self,
        salt: str | None,
        token_ids: Sequence[int],
        adapter: str = "",
        image_at: int | None = None,
    ) -> list[Key]:
        """Returns the key of each block that came from the cache."""
        self.step()
        salt, size = salt or single_use_salt(), self.hook.model.block_size
        barrier = Barrier.ADAPTER if adapter else None
        prompt = Prompt(salt, token_ids[:image_at], image_at is None, barrier=barrier)
        own = self.keys(salt + adapter, token_ids)
        loan = self.hook.look_up(prompt)
        # The last token is always computed.
        hits = self._find(own, loan)[: (len(token_ids) - 1) // size]
        num_borrowed = sum(hit != key for hit, key in zip(hits, own, strict=False))
        self.hook.record(prompt, loan, len(hits) * size, num_borrowed * size)
        self.store([*hits, *own[len(hits) :]])
        return hits

    def on_offer(self, salt: str, token_ids: Sequence[int]) -> int:
        """How many blocks a request would find. None is made, so nothing changes."""
        self.step()
        loan = self.hook.look_up(Prompt(salt, token_ids))
        return len(self._find(self.keys(salt, token_ids), loan))

    def cached_tokens(self, salt: str | None, token_ids: Sequence[int]) -> int:
        return len(self.serve(salt, token_ids)) * self.hook.model.block_size

    def _find(self, own: list[Key], loan: Loan | None) -> list[Key]:
        """For each leading block, the request's own if that is cached, and else the seed's."""
        lent, found = loan.seed.pin[: loan.num_blocks] if loan else [], []
        for position, key in enumerate(own):
            if key in self.resident:
                found.append(key)
            elif position < len(lent) and self.is_cached(lent[position]):
                found.append(lent[position])
            else:
                break
        return found

    def _unpin(self, keys: list[Key]) -> None:
        self.pinned -= Counter(keys)
        self.store(keys)
