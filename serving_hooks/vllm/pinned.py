"""The blocks of vLLM's pool that seeds hold, and how many a seed can take.

vLLM sorts a model's layers into groups, each with blocks of its own. A full-attention group needs
every block of a prefix. A window or Mamba group needs only those just before the prefix's end.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vllm.utils.math_utils import cdiv
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request

from serving_hooks.hook import Loan, Reserve
from serving_hooks.vllm.requests import lookahead_of

_MIN_INTERVAL_TOKENS = 512
_MIN_INTERVALS = 4


class Pin(NamedTuple):
    hashes: Sequence[bytes]
    """vLLM's hash of each of the seed's blocks, under the seeds' salt."""
    held: list[tuple[int, bytes]]
    """The group and the hash of each block that it holds."""


class PinnedBlocks:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._unit = scheduler.hash_block_size
        self._pool = scheduler.kv_cache_manager.block_pool
        self._coordinator = scheduler.kv_cache_manager.coordinator
        self._groups = self._coordinator.single_type_managers
        # In 0.32 it is the group's spec that says whether its blocks are ever reused.
        configs = scheduler.kv_cache_config.kv_cache_groups
        self._cached_groups = [
            group
            for group, config in zip(self._groups, configs, strict=True)
            if getattr(config, "kv_cache_spec", config).prefix_cacheable
        ]
        self.blocks: list[dict[bytes, Any]] = [{} for _ in self._groups]
        """For each group, by hash."""
        self._suffixes = [
            kv_cache_utils.make_block_hash_with_group_id(b"", number)
            for number in range(len(self._groups))
        ]
        """What vLLM appends to a hash, to name the block of one group."""
        self._num_seeds = Counter[tuple[int, bytes]]()
        self._identities = set[int]()

    def reserve(self, share: float) -> Reserve:
        """That share of the pool, or less if a request of `max_model_len` needs the room."""
        scheduler, cache = self._scheduler, self._scheduler.kv_cache_config
        concurrency = kv_cache_utils.get_max_concurrency_for_kv_cache_config
        longest_request = round(cache.num_blocks / concurrency(scheduler.vllm_config, cache))
        usable = cache.num_blocks - 1  # One is vLLM's null block.
        # A seed has one token past its lookahead, and generates another.
        max_blocks = (scheduler.max_model_len - lookahead_of(scheduler) - 2) // self._unit
        alignment = self._cached_groups[0].cache_hit_alignment_tokens // self._unit
        return Reserve(
            size=max(0, min(int(share * usable), usable - longest_request)),
            unpin=self.unpin,
            cost=self._cost,
            max_blocks=max_blocks,
            alignment=alignment,
            interval=self._interval(alignment, max_blocks),
            min_intervals=_MIN_INTERVALS,
        )

    def __len__(self) -> int:
        return len(self._identities)

    def count_cached(self, seed: Request, num_blocks: int) -> int:
        """How many of a seed's tokens are in the cache."""
        return int(self._find(seed, num_blocks)[1])

    def pin(self, seed: Request, num_blocks: int) -> Pin | None:
        """Hold what a borrower of a computed seed reads. None if some of it has been evicted."""
        found, num_tokens, *_ = self._find(seed, num_blocks)
        if num_tokens < num_blocks * self._unit:
            return None
        pin = Pin(seed.block_hashes[:num_blocks], [])
        for number, (group, blocks) in enumerate(zip(self._groups, found, strict=True)):
            for place, block in enumerate(blocks, 1):
                if block.is_null:
                    continue
                name = pin.hashes[min(place * group.block_size // self._unit, num_blocks) - 1]
                pin.held.append((number, name))
                if name not in self.blocks[number]:
                    self._pool.touch([block])
                    self.blocks[number][name] = block
                    self._identities.add(id(block))
        self._num_seeds.update(pin.held)
        return pin

    def unpin(self, pin: Pin) -> None:
        released = []
        for number, name in reversed(pin.held):
            self._num_seeds[number, name] -= 1
            if not self._num_seeds[number, name]:
                del self._num_seeds[number, name]
                released.append(self.blocks[number].pop(name))
        self._identities.difference_update(map(id, released))
        self._pool.free_blocks(released)

    def reader(self, request: Request, loan: Loan) -> Callable[[bytes, list[int]], Any]:
        """A `get_cached_block` that gives the request's own blocks, or else the loan's."""
        get_stored = self._pool.cached_block_hash_to_block.get_one_block
        suffixes, pinned = self._suffixes, self.blocks
        lent = dict(zip(request.block_hashes, loan.seed.pin.hashes[: loan.num_blocks]))  # noqa: B905

        # It runs for each block of each request, so it calls as little as it can.
        def get_cached_block(own_hash: bytes, group_ids: list[int]) -> Any:
            blocks = []
            for number in group_ids:
                block = get_stored(own_hash + suffixes[number])
                if not (block := block or pinned[number].get(lent.get(own_hash, b""))):
                    return None
                blocks.append(block)
            return blocks

        return get_cached_block

    def count_borrowed(self, found: Sequence[Sequence[Any]], num_tokens: int) -> int:
        """The tokens of a hit that are lent. A window or a state stands for all before it."""
        most = 0
        for group, blocks in zip(self._groups, found, strict=True):
            if num_lent := len(self._identities.intersection(map(id, blocks))):
                if blocks[0].is_null:
                    num_lent += sum(block.is_null for block in blocks)
                unread = max(0, len(blocks) * group.block_size - num_tokens)
                is_last_lent = id(blocks[-1]) in self._identities
                most = max(most, num_lent * group.block_size - unread * is_last_lent)
        return most

    def _find(self, seed: Request, num_blocks: int) -> Any:
        return self._coordinator.find_longest_cache_hit(seed.block_hashes, num_blocks * self._unit)

    def _cost(self, start: int, stop: int) -> int:
        return sum(self._cost_in(group, start, stop) for group in self._cached_groups)

    def _cost_in(self, group: Any, start: int, stop: int) -> int:
        end = stop * self._unit
        is_full = isinstance(group, FullAttentionManager)
        first = start * self._unit if is_full else group.get_num_skipped_tokens(end)
        return int(cdiv(end, group.block_size) - first // group.block_size)

    def _interval(self, alignment: int, max_blocks: int) -> int:
        """Far enough apart that the stops' state takes no more room than one full group."""
        sparse = [one for one in self._cached_groups if not isinstance(one, FullAttentionManager)]
        state = sum(self._cost_in(one, 0, max_blocks) * one.block_size for one in sparse)
        # A power of two, so that halving it for a short prefix keeps the stops of a long one.
        num_steps = cdiv(max(state, _MIN_INTERVAL_TOKENS), alignment * self._unit)
        return alignment << int(num_steps - 1).bit_length() if sparse else 0
