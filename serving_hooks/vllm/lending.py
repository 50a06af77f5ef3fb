"""Lends blocks inside vLLM's prefix lookup, whatever the model's layers are.

Every kind of layer finds its blocks through `BlockPool.get_cached_block`. For the time of one
lookup, that call tries the request's own hash and then each copy on offer. The request keeps its
salted hashes and stores under those alone, and vLLM counts references to a lent block as to any.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, count, groupby
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request, RequestStatus

from serving_hooks.blocks import Key
from serving_hooks.borrower import Borrower, RequestState
from serving_hooks.hook import Hook
from serving_hooks.prompt import Borrowed, Lookup, Offer, Prompt
from serving_hooks.scope import SEED_ACCOUNT
from serving_hooks.vllm.requests import describe
from serving_hooks.wire import Mode

Hit = tuple[Any, ...]
"""The blocks of each group of layers, how many tokens they hold, and more that varies."""

_ADMITTED = (RequestStatus.RUNNING, RequestStatus.WAITING_FOR_REMOTE_KVS)


class Lending:
    def __init__(self, manager: Any, borrower: Borrower) -> None:
        """Takes over the lookups of a `KVCacheManager`."""
        self._borrower = borrower
        self._pool = manager.block_pool
        self._unit = borrower.hook.model.block_size
        groups = manager.coordinator.single_type_managers
        self._units_per_block = [max(group.block_size // self._unit, 1) for group in groups]
        dense = [n for n, group in enumerate(groups) if isinstance(group, FullAttentionManager)]
        self._dense_group = dense[:1] if set(self._units_per_block) == {1} else []
        # Weak, so that no way for a request to end can leave its prompt here.
        self._states: WeakKeyDictionary[Request, RequestState] = WeakKeyDictionary()
        self._looked_up: dict[Request, int] = {}
        self._is_looking_up = False
        for name in ("get_computed_blocks", "get_computed_blocks_for_connector"):
            setattr(manager, name, partial(self._look_up, getattr(manager, name)))

    def record_admitted(self) -> None:
        """Call after each `schedule`."""
        while self._looked_up:
            request = next(iter(self._looked_up))
            num_cached_tokens = self._looked_up.pop(request)
            if request.status in _ADMITTED and (state := self._states.get(request)):
                self._borrower.admit(state, num_cached_tokens)

    def _look_up(
        self, find: Callable[..., Hit], request: Request, *args: Any, **kwargs: Any
    ) -> Hit:
        find = partial(find, request, *args, **kwargs)
        if self._is_looking_up:  # One of the two lookups calls the other.
            return find()
        self._is_looking_up = True
        try:
            hit = None
            with self._borrower.guard:
                hit = self._borrow(request, find)
            hit = hit or find()
        finally:
            self._is_looking_up = False
        self._looked_up[request] = hit[1]
        return hit

    def _borrow(self, request: Request, find: Callable[[], Hit]) -> Hit | None:
        """None if the request is to be served from its own blocks."""
        if (state := self._states.get(request)) is None:
            state = self._states[request] = RequestState(describe(request))
        state.lookup = Lookup()
        hook = self._borrower.hook
        if not (offers := list(hook.offers(state.prompt))):
            return None
        choice = _Choice(hook, state.prompt, offers, self._pool, self._units_per_block)
        if self._dense_group:
            choice.prefer_whole_copies(self._dense_group)
        self._pool.get_cached_block = choice.get_cached_block
        try:
            hit = find()
        finally:
            del self._pool.get_cached_block
        if hook.mode is Mode.SHADOW:
            state.lookup = Lookup(num_shadow_blocks=hit[1] // self._unit)
            return None
        state.lookup = Lookup(borrowed=choice.borrowed(hit[1] // self._unit))
        return hit


class _Choice:
    """Which copy of each block one lookup reads."""

    def __init__(
        self, hook: Hook, prompt: Prompt, offers: list[Offer], pool: Any, units_per_block: list[int]
    ) -> None:
        self._hook, self._prompt, self._offers = hook, prompt, offers
        self._get_stored = pool.get_cached_block
        self._units_per_block = units_per_block
        num_offered = offers[-1].start + len(offers[-1].digests)
        self._preferred = dict(zip(own := prompt.keys[:num_offered], own, strict=True))
        """For the request's key of each offered block, the key to try first."""
        self._creators: list[str | None] = [None] * num_offered
        """Empty for the request's own block, and None where that is not known."""

    def prefer_whole_copies(self, group_ids: list[int]) -> None:
        """For speed alone: a copy that has an offer's first block is tried first for all of it."""
        for start, digests, copies in self._offers:
            end = start + len(digests)
            own = self._prompt.keys[start:end]
            for keys, creator in ((own, ""), *copies):
                if self._get_stored(keys[0], group_ids):
                    if creator:
                        self._preferred.update(zip(own, keys, strict=True))
                    self._creators[start:end] = [creator] * len(digests)
                    break

    @cached_property
    def _positions(self) -> dict[Key, int]:
        return dict(zip(self._preferred, count()))

    def get_cached_block(self, key: Key, group_ids: list[int]) -> Any:
        blocks = self._get_stored(self._preferred.get(key, key), group_ids)
        return blocks or self._try_each_copy(key, group_ids)

    def borrowed(self, num_hit: int) -> list[Borrowed]:
        creators = self._creators[:num_hit]
        if None in creators:
            # A window, a state or a long block also stands for the positions just before it.
            for position in reversed(range(len(creators) - 1)):
                if creators[position] is None:
                    creators[position] = creators[position + 1]
        digests = list(chain.from_iterable(offer.digests for offer in self._offers))
        runs, start = [], 0
        for creator, blocks in groupby(creators):
            end = start + len(list(blocks))
            if creator:
                runs.append(Borrowed(start, digests[start:end], creator))
            start = end
        return runs

    def _try_each_copy(self, key: Key, group_ids: list[int]) -> Any:
        if key not in self._preferred:
            return None
        if self._preferred[key] != key and (blocks := self._get_stored(key, group_ids)):
            return blocks
        position = self._positions[key]
        # The rest of a part-filled block is its writer's own text, unless that is a seed.
        is_whole = (position + 1) % self._units_per_block[group_ids[0]] == 0
        offer = self._offers[bisect_right(self._offers, position, key=attrgetter("start")) - 1]
        for lent_key, creator in self._hook.copies_at(self._prompt, offer, position):
            if (is_whole or creator == SEED_ACCOUNT) and (
                blocks := self._get_stored(lent_key, group_ids)
            ):
                self._creators[position] = creator
                return blocks
        return None
