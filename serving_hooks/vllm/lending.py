"""Lends pinned blocks inside vLLM's prefix lookup, whatever the model's layers are.

Every kind of layer finds its blocks through `BlockPool.get_cached_block`. For the time of one
lookup, that call falls back on the loan's blocks. The request keeps its salted hashes and stores
under those alone, and vLLM counts references to a lent block as to any.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.v1.request import Request

from serving_hooks.hook import Hook
from serving_hooks.scope import SEED_SALT
from serving_hooks.vllm.pinned import PinnedBlocks
from serving_hooks.vllm.requests import describe

Hit = tuple[Any, ...]
"""The blocks of each group of layers, how many tokens they hold, and more that varies."""


class Lending:
    """Takes over a scheduler's lookups.

    A request carries its `safekv_prompt`, and the `safekv_loan` and `safekv_borrowed` tokens of its
    latest lookup, so that they end when it does.
    """

    def __init__(self, scheduler: Any, hook: Hook, pinned: PinnedBlocks) -> None:
        manager = scheduler.kv_cache_manager
        self._hook, self._pinned, self._pool = hook, pinned, manager.block_pool
        self._has_connector = scheduler.connector is not None
        self._is_looking_up = False
        # vLLM calls this when it admits a request. A lookup may be repeated, or come to nothing.
        manager.record_prefix_cache_stats = partial(self._admit, manager.record_prefix_cache_stats)
        for name in ("get_computed_blocks", "get_computed_blocks_for_connector"):
            setattr(manager, name, partial(self._look_up, getattr(manager, name)))

    def _look_up(self, find: Callable[..., Hit], request: Request, *args: Any, **kw: Any) -> Hit:
        # One of vLLM's two lookups calls the other.
        if not self._is_looking_up and request.cache_salt != SEED_SALT:
            request.safekv_loan, request.safekv_borrowed = None, 0
            with self._hook.guard:
                if not hasattr(request, "safekv_prompt"):
                    request.safekv_prompt = describe(request, has_connector=self._has_connector)
                if loan := self._hook.look_up(request.safekv_prompt):
                    self._pool.get_cached_block = self._pinned.reader(request, loan)
                    self._is_looking_up = True
                    try:
                        hit = find(request, *args, **kw)
                    finally:
                        self._is_looking_up = False
                        del self._pool.get_cached_block
                    request.safekv_borrowed = self._pinned.count_borrowed(hit[0].blocks, hit[1])
                    request.safekv_loan = loan
                    return hit
        return find(request, *args, **kw)

    def _admit(self, count: Callable[[Request, int], None], request: Request, cached: int) -> None:
        if request.cache_salt != SEED_SALT:
            count(request, cached)
        if prompt := getattr(request, "safekv_prompt", None):
            borrowed = min(request.safekv_borrowed, cached)
            self._hook.record(prompt, request.safekv_loan, cached, borrowed)
