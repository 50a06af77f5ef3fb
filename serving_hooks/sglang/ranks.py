"""Keeps the ranks of one engine in step: if their matches differed, their collectives would hang.

The first rank alone hears the detector and reads the clock. What it learns travels in the broadcast
that carries new requests, so every rank applies it before the same scheduling pass.
"""

from array import array
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

from sglang.srt.managers.io_struct import TokenizedGenerateReqInput
from sglang.srt.managers.scheduler_components.request_receiver import SchedulerRequestReceiver
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.sampling_params import SamplingParams

from serving_hooks.hook import Update
from serving_hooks.settings import HookSettings
from serving_hooks.sglang.cache import SharingCache

_stock_broadcast = SchedulerRequestReceiver._broadcast_reqs_across_ranks


def own_rank() -> int:
    """0 where requests arrive. Each data-parallel replica has such a rank."""
    parallel = get_parallel()
    stage = parallel.pp_rank * parallel.attn_cp_size + parallel.attn_cp_rank
    return int(stage * parallel.attn_tp_size + parallel.attn_tp_rank)


def agree_on_secret(context: Any, settings: HookSettings) -> str:
    """A random text that all ranks share. Raises `ValueError` if they would lend differently."""
    secret = token_hex(16)
    if context.tp_size == 1:
        return secret
    declared = sha256(Path(settings.declared).read_bytes()).digest() if settings.declared else b""
    awaits_detector = bool(declared and settings.detector)
    own = (settings.mode, settings.max_indexed_blocks, declared, awaits_detector)
    secrets, all_settings = zip(*context.tp_group.all_gather_object((secret, own)), strict=True)
    if len(set(all_settings)) > 1:
        raise ValueError(
            "SafeKV refuses to start: SAFEKV_MODE, SAFEKV_DETECTOR, SAFEKV_MAX_INDEXED_BLOCKS and "
            "the file that SAFEKV_DECLARED names must be the same on every node."
        )
    return str(secrets[0])


def extend_broadcast() -> None:
    # `recv_requests` would be the public place, but it drops its argument on the passes it skips.
    SchedulerRequestReceiver._broadcast_reqs_across_ranks = _broadcast


def _broadcast(receiver: Any, received: list[Any] | None, local: list[Any] | None = None) -> Any:
    cache = receiver.request_retirer.tree_cache
    if received is not None and (update := _poll(cache)):
        local = [*(local or ()), update]
    inputs: list[Any] = []
    for message in _stock_broadcast(receiver, received, local):
        if isinstance(message, Update):
            with cache.borrower.guard:
                cache.hook.apply(message)
            inputs += _seed_requests(cache)
        else:
            inputs.append(message)
    return inputs


def _poll(cache: SharingCache) -> Update | None:
    with cache.borrower.guard:
        return cache.hook.poll(cache.protected_size() / cache.token_to_kv_pool_allocator.size)
    # The ranks cannot see a lease run out by themselves, so a fault ends it.
    return Update(is_leased=False)


def _seed_requests(cache: SharingCache) -> Iterator[Any]:
    while seed := cache.hook.take_seed():
        # Only SGLang's front end can keep an adapter loaded while a request uses it.
        if seed.adapter:
            continue
        sampling = SamplingParams(max_new_tokens=1, temperature=0)
        sampling.normalize(None)
        yield TokenizedGenerateReqInput(
            rid=next(cache.seed_ids),
            input_ids=array("q", seed.token_ids),
            cache_salt=seed.cache_salt,
            sampling_params=sampling,
            input_text=None,
            input_embeds=None,
            mm_inputs=None,
            token_type_ids=None,
            return_logprob=False,
            logprob_start_len=-1,
            top_logprobs_num=0,
            token_ids_logprob=None,
            stream=False,
        )
