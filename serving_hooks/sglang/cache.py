"""SGLang's own radix cache, with borrowing added.

Its slots have no reference count, so a slot that two namespaces named would be freed twice. Lent KV
is therefore copied. A match reports it as SGLang reports KV in host memory: the scheduler counts it
when it ranks and budgets a request, and asks for it only on admission.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import torch
from sglang.srt.mem_cache.base_prefix_cache import InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.common import evict_from_tree_cache
from sglang.srt.mem_cache.memory_pool import MLATokenToKVPool, move_kv_cache_native
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache

from serving_hooks.borrower import Borrower
from serving_hooks.hook import Hook
from serving_hooks.scope import SEED_SALT
from serving_hooks.sglang.loans import LoanTracker, Match, Namespace, RadixRequest

_SEED_ID = "safekv-seed-"


class IsolatedCache(UnifiedRadixCache):  # type: ignore[misc]
    """Stock SGLang puts all requests that have no salt in one namespace. Here each has its own."""

    def attach(self, hook: Hook, secret: str, forward_stream: Any) -> None:
        """`secret` is the same on all ranks, and known to no client."""
        self.hook = hook
        self._forward_stream = forward_stream
        self._single_use_salts = (f"once-{secret}-{number}" for number in count())

    def match_prefix(self, params: Any) -> Any:
        if params.req is not None:
            self._assign_namespace(params.req)
            params.key.cache_salt = params.req.cache_salt
        return super().match_prefix(params)

    def release_host_resources(self) -> None:
        self.hook.close()
        super().release_host_resources()

    def _assign_namespace(self, req: Any) -> None:
        if req._user_cache_salt is None:
            req._user_cache_salt = req.cache_salt = next(self._single_use_salts)


class SharingCache(IsolatedCache):
    def attach(self, hook: Hook, secret: str, forward_stream: Any) -> None:
        super().attach(hook, secret, forward_stream)
        self.borrower = Borrower(hook)
        self.seed_ids = (f"{_SEED_ID}{number}" for number in count())
        pool_tokens = self.token_to_kv_pool_allocator.size
        self.loans = LoanTracker(self.borrower, pool_tokens, self._match_length)
        self._requests: WeakKeyDictionary[Any, RadixRequest] = WeakKeyDictionary()
        self._matches: WeakKeyDictionary[Any, Match] = WeakKeyDictionary()

    def match_prefix(self, params: Any) -> Any:
        result, req = super().match_prefix(params), params.req
        if req is None:
            return result
        match = self.loans.match(self._requests[req], result.device_prefix_len, len(params.key))
        self._matches[req] = match
        if match.num_resident_tokens < result.device_prefix_len:
            shorter = replace(params, key=params.key[: match.num_resident_tokens])
            result = super().match_prefix(shorter)
        return result._replace(host_hit_length=match.num_lent_tokens)

    def init_load_back(self, params: Any) -> tuple[int, Any]:
        """Copy what is lent into the request's namespace. If it does not fit, it is recomputed."""
        req = params.req
        start, num_tokens, lender = self._matches[req]
        request, token_ids = self._requests[req], req.origin_input_ids[: start + num_tokens]
        source = lender and super().match_prefix(MatchPrefixParams(_key(lender, token_ids)))
        if not source or source.device_prefix_len < len(token_ids):
            return 0, req.last_node
        lock = self.lock(source.last_device_node)
        try:
            evict_from_tree_cache(self, num_tokens)
            slots = self.token_to_kv_pool_allocator.alloc(num_tokens)
            if slots is None:
                return 0, req.last_node
            self._copy(slots, self.path_device_indices(source.last_device_node)[start:])
        finally:
            self.unlock(lock)
        inserted = self.insert(
            InsertParams(
                key=_key(request.namespace, token_ids),
                value=torch.cat([self.path_device_indices(req.last_node), slots.long()]),
                prev_prefix_len=start,
                inserted_len=start,
                priority=req.priority or 0,
            )
        )
        self.loans.note_copied(request, start, len(token_ids))
        return num_tokens, inserted.last_device_node

    def maybe_hand_to_session(self, req: Any) -> None:
        """SGLang calls this for each request of a prefill batch, once its slots are certain."""
        super().maybe_hand_to_session(req)
        if request := self._requests.get(req):
            self.loans.admit(request, req.prefix_len)

    def checkpoint(self, req: Any, *, up_to: int, **options: Any) -> None:
        request = self._requests.get(req)
        if request and self.loans.has_copies(request.namespace):
            # An insert keeps the slots that the tree has and frees the request's. So that a
            # copy's KV does not outlive its promotion, what was recomputed is written over it.
            key = _key(request.namespace, req.full_untruncated_fill_ids[:up_to])
            start, (end, node, _) = req.kv.cache_protected_len, self._peek(key)
            if start < end:
                row = self.req_to_token_pool.req_to_token[req.kv.req_pool_idx]
                self._copy(self.path_device_indices(node)[start:end], row[start:end])
            self.loans.note_computed(request, up_to)
        super().checkpoint(req, up_to=up_to, **options)

    def _assign_namespace(self, req: Any) -> None:
        if req in self._requests:
            return
        super()._assign_namespace(req)
        if not _is_plain_text(req):
            # No longer a SafeKV salt, so it neither lends nor borrows, nor meets a copy.
            req.cache_salt += "-apart"
        if req.cache_salt == SEED_SALT and req.rid.startswith(_SEED_ID):
            # No client waits for it, and SGLang sends nothing for a request marked as answered.
            req.finished_output = True
        namespace = Namespace(req.cache_salt, req.extra_key)
        self._requests[req] = self.loans.new_request(namespace, req.origin_input_ids)

    def _match_length(self, namespace: Namespace, token_ids: Sequence[int]) -> int:
        return self._peek(_key(namespace, token_ids))[0]

    def _peek(self, key: Any) -> tuple[int, Any, int]:
        """A match that splits and refreshes nothing, so a waiting request leaves no trace."""
        found: tuple[int, Any, int] = self.tree_core.match_full_device_prefix(key)
        return found

    def _copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if target.device.type != "cpu":
            # With overlap scheduling a forward pass may still be writing either side.
            stream = torch.get_device_module(target.device).current_stream()
            stream.wait_stream(self._forward_stream)
        pool = self.token_to_kv_pool_allocator.get_kvcache()
        if isinstance(pool, MLATokenToKVPool):
            pool.move_kv_cache(target, source)
        else:
            # This pool's own method works only where a drafter has set up its kernel.
            move_kv_cache_native(pool.k_buffer, pool.v_buffer, target, source)


def _key(namespace: Namespace, token_ids: Sequence[int]) -> Any:
    return RadixKey(token_ids, namespace.adapter, cache_salt=namespace.salt)


def _is_plain_text(req: Any) -> bool:
    """Whether its KV depends on its tokens and adapter alone, and all its tokens are prompt."""
    others = (
        req.multimodal_inputs,
        req.input_embeds,
        req.positional_embed_overrides,
        req.token_type_ids,
        req.multi_item_delimiter_indices,
        req.session,
    )
    return (
        all(other is None for other in others)
        and not req.inherits_session_context
        and req.extra_key == req.lora_id
    )
