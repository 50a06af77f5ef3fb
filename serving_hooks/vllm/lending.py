"""Lends blocks inside vLLM's prefix lookup, whatever the model's layers are.

Every kind of layer finds its blocks through `BlockPool.get_cached_block`. For the time of one
lookup, that call tries the request's own hash and then each copy on offer. The request keeps its
salted hashes and stores under those alone, and vLLM counts references to a lent block as to any.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.request import Request, RequestStatus

from serving_hooks.blocks import Key
from serving_hooks.borrower import Borrower, RequestState
from serving_hooks.hook import Lookup, Offer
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
        hit, lenders = self._find_among(offers, request.block_hashes, find)
        if hook.mode is Mode.SHADOW:
            state.lookup = Lookup(num_shadow_blocks=hit[1] // self._unit)
            return None
        state.lookup = Lookup(borrowed=self._borrowed(hit, offers, lenders))
        return hit

    def _find_among(
        self, offers: Sequence[Offer], own_keys: Sequence[Key], find: Callable[[], Hit]
    ) -> tuple[Hit, dict[int, str]]:
        """The hit, and the lender of each block that was found among the offers, by its id."""
        get_stored = self._pool.get_cached_block
        positions = dict(zip(own_keys, range(len(offers)), strict=False))
        lenders: dict[int, str] = {}

        def get_own_or_lent(key: Key, group_ids: list[int]) -> Any:
            if (blocks := get_stored(key, group_ids)) or (position := positions.get(key)) is None:
                return blocks
            # The rest of a part-filled block is its writer's own text, unless that is a seed.
            is_whole = (position + 1) % self._units_per_block[group_ids[0]] == 0
            for lent_key, creator in offers[position].copies:
                if (is_whole or creator == SEED_ACCOUNT) and (
                    blocks := get_stored(lent_key, group_ids)
                ):
                    lenders[blocks[0].block_id] = creator
                    return blocks
            return None

        self._pool.get_cached_block = get_own_or_lent
        try:
            return find(), lenders
        finally:
            del self._pool.get_cached_block

    def _borrowed(
        self, hit: Hit, offers: Sequence[Offer], lenders: dict[int, str]
    ) -> list[tuple[int, bytes, str]]:
        """A lent window or state also stands for the blocks before it that its layers skip."""
        creators: dict[int, str] = {}
        limit = min(hit[1] // self._unit, len(offers))
        for blocks, units in zip(hit[0].blocks, self._units_per_block, strict=True):
            start = 0
            for number, block in enumerate(blocks, 1):
                if start >= limit:
                    break
                if not block.is_null:
                    end = min(number * units, limit)
                    if (creator := lenders.get(block.block_id)) is not None:
                        creators |= dict.fromkeys(range(start, end), creator)
                    start = end
        return [(place, offers[place].digest, creators[place]) for place in sorted(creators)]
