"""SGLang's own radix cache, with pins and borrowing added.

Its slots have no reference count, so a slot that two namespaces named would be freed twice. Lent KV
is therefore copied. A match reports it as SGLang reports KV in host memory: the scheduler counts it
when it ranks and budgets a request, and asks for it only on admission.

A scope has one namespace for each length of loan, and a request may use one only if its own loan is
at least that long. So a copy is out of reach once its loan ends, and no list of copies is needed.
"""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from sglang.srt.mem_cache.base_prefix_cache import InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.common import evict_from_tree_cache
from sglang.srt.mem_cache.memory_pool import MLATokenToKVPool, move_kv_cache_native
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache

from serving_hooks.hook import Hook, Loan, Prompt, Seed
from serving_hooks.scope import SEED_SALT
from serving_hooks.wire import Barrier

_MAX_SCOPES = 50_000
_MAX_LENGTHS_PER_SCOPE = 8


class Pin(NamedTuple):
    lock: Any
    slots: torch.Tensor
    """Where the seed's KV lies. Loans read this and not the tree, so they leave no trace there."""


class Match(NamedTuple):
    """Where a waiting request would run."""

    loan: Loan | None = None
    num_blocks: int = 0
    """The length of loan that names its namespace. With 0, the scope computed all that is there."""


class IsolatedCache(UnifiedRadixCache):  # type: ignore[misc]
    """Stock SGLang puts all requests that have no salt in one namespace. Here each has its own."""

    def attach(self, hook: Hook, secret: str, forward_stream: Any) -> None:
        """`secret` is the same on all ranks, and known to no client."""
        self.hook = hook
        self._forward_stream = forward_stream
        self._single_use_salts = (f"once-{secret}-{number}" for number in count())

    def match_prefix(self, params: Any) -> Any:
        if params.req is not None:
            self._assign_namespace(params.req, params.key)
            params.key.cache_salt = params.req.cache_salt
        return super().match_prefix(params)

    def release_host_resources(self) -> None:
        self.hook.close()
        super().release_host_resources()

    def _assign_namespace(self, req: Any, key: Any) -> None:
        if req._user_cache_salt is None or req._user_cache_salt.startswith(SEED_SALT):
            req._user_cache_salt = req.cache_salt = next(self._single_use_salts)


class SharingCache(IsolatedCache):
    running_seed: tuple[str, Seed] | None = None
    """The id of the request that computes a seed, and that seed."""
    draft_pools: list[Any] | None = None
    """The drafter's KV pools. No seed runs until they are known."""

    def attach(self, hook: Hook, secret: str, forward_stream: Any) -> None:
        super().attach(hook, secret, forward_stream)
        self.secret = secret
        self._block_size = hook.model.block_size
        self._num_weight_updates = 0
        num_slots = self.token_to_kv_pool_allocator.size + self.page_size
        self._pins_by_slot = torch.zeros(num_slots, dtype=torch.int32, device="cpu")
        self._num_pinned = 0
        self._prompts: WeakKeyDictionary[Any, Prompt] = WeakKeyDictionary()
        self._matches: WeakKeyDictionary[Any, Match] = WeakKeyDictionary()
        self._lengths_of: Callable[[str], deque[int]] = lru_cache(_MAX_SCOPES)(
            lambda salt: deque(maxlen=_MAX_LENGTHS_PER_SCOPE)
        )
        """A scope's latest namespaces, in which it finds its history after a loan has grown."""

    @property
    def load(self) -> float:
        """The share of the pool, pins aside, that running requests hold."""
        size: int = self.token_to_kv_pool_allocator.size
        return int(self.protected_size() - self._num_pinned) / (size - self._num_pinned)

    # Seeds

    def on_release(self, req: Any, *, checkpointed: bool) -> None:
        """Pins a seed whose request has ended, before anything can evict its blocks."""
        super().on_release(req, checkpointed=checkpointed)
        if not (checkpointed and self.running_seed and req.rid == self.running_seed[0]):
            return
        seed = self.running_seed[1]
        key = self._key(req, seed.num_blocks * self._block_size)
        found = super().match_prefix(MatchPrefixParams(key))
        if found.device_prefix_len == seed.num_blocks * self._block_size:
            node = found.last_device_node
            pin = Pin(self.lock(node), self.path_device_indices(node))
            self._count_pin(pin, 1)
            self.running_seed = None
            self.hook.finish_seed(seed, pin, max(0, len(pin.slots) - req.cached_tokens))

    def unpin(self, pin: Pin) -> None:
        self.unlock(pin.lock)
        self._count_pin(pin, -1)

    def _count_pin(self, pin: Pin, change: int) -> None:
        self._pins_by_slot[pin.slots.cpu()] += change
        self._num_pinned = int(self._pins_by_slot.count_nonzero())

    def reset(self) -> None:
        # SGLang's constructor calls this too.
        if hasattr(self, "hook"):
            self.hook.unpin_all()
        super().reset()

    def note_weight_update(self) -> None:
        """Seeds are computed anew even with no flush, as a pin would keep old KV for ever."""
        self._num_weight_updates += 1
        self.hook.unpin_all()

    # Loans

    def match_prefix(self, params: Any) -> Any:
        result = super().match_prefix(params)
        match = self._matches.get(params.req) if params.req is not None else None
        if not (match and match.loan):
            return result
        num_missing = self._num_lent_tokens(match.loan, params.key) - result.device_prefix_len
        return result._replace(host_hit_length=max(0, num_missing))

    def init_load_back(self, params: Any) -> tuple[int, Any]:
        """Copy what is lent into the request's namespace. If it does not fit, it is computed."""
        req, num_tokens, loan = params.req, params.host_hit_length, self._matches[params.req].loan
        start, end = req.prefix_len, req.prefix_len + num_tokens
        evict_from_tree_cache(self, num_tokens)
        if not loan or (slots := self.token_to_kv_pool_allocator.alloc(num_tokens)) is None:
            return 0, req.last_node
        self._copy(slots, loan.seed.pin.slots[start:end])
        inserted = self.insert(
            InsertParams(
                key=self._key(req, end),
                value=torch.cat([self.path_device_indices(req.last_node), slots.long()]),
                prev_prefix_len=start,
                inserted_len=start,
                priority=req.priority or 0,
            )
        )
        return num_tokens, inserted.last_device_node

    def maybe_hand_to_session(self, req: Any) -> None:
        """SGLang calls this for each request of a prefill batch, once its slots are certain."""
        super().maybe_hand_to_session(req)
        if not (match := self._matches.pop(req, None)):
            return
        prompt = self._prompts[req]
        # Every request takes a place, or which scope is forgotten first would show who borrows.
        lengths = self._lengths_of(prompt.salt)
        if match.num_blocks and match.num_blocks not in lengths:
            lengths.append(match.num_blocks)
        num_borrowed = min(req.prefix_len, match.num_blocks * self._block_size)
        self.hook.record(prompt, match.loan, req.prefix_len, num_borrowed)

    def _assign_namespace(self, req: Any, key: Any) -> None:
        if self.running_seed and req.rid == self.running_seed[0]:
            req.cache_salt = _namespace(SEED_SALT, self._num_weight_updates)
            # No client waits for it, and SGLang sends nothing for a request marked as answered.
            req.finished_output = True
            return
        if req.kv.holds_kv:
            return
        if not (prompt := self._prompts.get(req)):
            super()._assign_namespace(req, key)
            prompt = Prompt(req._user_cache_salt, req.origin_input_ids, barrier=_barrier(req))
            self._prompts[req] = prompt
        # With EAGLE a key counts pairs of tokens, as a slot's KV depends on the next token too.
        key.maybe_to_bigram_view(self.tree_core.is_eagle)
        loan = self.hook.look_up(prompt)
        match = Match(loan, self._choose_length(prompt.salt, loan, key)) if loan else Match()
        self._matches[req] = match
        if not prompt.barrier:
            req.cache_salt = _namespace(prompt.salt, match.num_blocks)

    def _choose_length(self, salt: str, loan: Loan, key: Any) -> int:
        """The namespace in reach that holds most of the prompt, unless the loan offers more."""

        def num_held(length: int) -> int:
            # This match splits and refreshes nothing.
            key.cache_salt = _namespace(salt, length)
            return int(self.tree_core.match_full_device_prefix(key)[0])

        shorter = (length for length in self._lengths_of(salt) if length < loan.num_blocks)
        held = {length: num_held(length) for length in (0, *shorter, loan.num_blocks)}
        best = max(held, key=held.__getitem__)
        return best if held[best] >= self._num_lent_tokens(loan, key) else loan.num_blocks

    def _num_lent_tokens(self, loan: Loan, key: Any) -> int:
        """The key stops short of the prompt's last token, and of those whose logits are wanted."""
        return min(loan.num_blocks, len(key) // self._block_size) * self._block_size

    def _key(self, req: Any, num_tokens: int) -> Any:
        token_ids = req.origin_input_ids[: num_tokens + self.hook.model.lookahead]
        return RadixKey.from_req(req, token_ids, is_bigram=self.tree_core.is_eagle)

    def _copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if target.device.type != "cpu":
            # With overlap scheduling a forward pass may still be writing either side.
            stream = torch.get_device_module(target.device).current_stream()
            stream.wait_stream(self._forward_stream)
        for pool in (self.token_to_kv_pool_allocator.get_kvcache(), *(self.draft_pools or ())):
            if isinstance(pool, MLATokenToKVPool):
                pool.move_kv_cache(target, source)
            else:
                # This pool's own method works only where a drafter has set up its kernel.
                move_kv_cache_native(pool.k_buffer, pool.v_buffer, target, source)


def _namespace(salt: str, number: int) -> str:
    return f"{salt}/{number}" if number else salt


def _barrier(req: Any) -> Barrier | None:
    """None if its KV depends on its tokens alone, and all its tokens are prompt."""
    if req.lora_id:
        return Barrier.ADAPTER
    others = (
        req.extra_key,
        req.multimodal_inputs,
        req.input_embeds,
        req.positional_embed_overrides,
        req.token_type_ids,
        req.multi_item_delimiter_indices,
        req.session,
    )
    is_plain_text = all(other is None for other in others) and not req.inherits_session_context
    return None if is_plain_text else Barrier.EXTRA_KEY
