"""From vLLM's requests to the hook's prompts, and requests that no client sent."""

import sys
from array import array
from collections.abc import Sequence
from typing import Any

import vllm
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from serving_hooks.hook import Prompt
from serving_hooks.scope import single_use_salt
from serving_hooks.wire import Barrier


def salt_of(request: Request) -> str:
    """The salt as the gateway sent it, without the tag that Dynamo puts before it."""
    return str(request.cache_salt or "").removeprefix("dynamo-cache-salt:")


def describe(request: Request, *, has_connector: bool) -> Prompt:
    token_ids = request.prompt_token_ids or []
    if isinstance(token_ids, array):
        # vLLM's own kind of array turns each slice into a list, which is slow to pack.
        token_ids = array(token_ids.typecode, token_ids)
    ends = [feature.mm_position.offset for feature in request.mm_features]
    if request.prompt_embeds is not None:
        is_text = request.prompt_is_token_ids or []
        ends.append(next((place for place, text in enumerate(is_text) if not text), len(is_text)))
    if request.resumable:
        # Its prompt grows later, by generated tokens among others.
        ends.append(len(token_ids))
    transfer = request.kv_transfer_params if has_connector else None
    return Prompt(
        salt_of(request),
        token_ids[: min(ends)] if ends else token_ids,
        is_whole=not ends,
        may_vote=not _is_beam_step(request.sampling_params),
        barrier=Barrier.ADAPTER if request.lora_request else None,
        is_recorded=bool(transfer and transfer.get("do_remote_prefill")),
    )


def _is_beam_step(params: Any) -> bool:
    """A beam search is a series of such requests, with generated tokens in their prompts.

    Dynamo's prefill requests are also for one undecoded token, but ask for no scores.
    """
    return bool(params and params.max_tokens == 1 and not params.detokenize and params.num_logprobs)


def lookahead_of(scheduler: Any) -> int:
    """How many tokens after a block its hash covers, since a drafter's KV depends on them."""
    return int(getattr(scheduler.vllm_config, "num_hash_lookahead_tokens", 0))


def prefill_request(scheduler: Any, token_ids: Sequence[int], salt: str | None) -> Request:
    """A request for one token, of the highest priority, hashed as the engine hashes a client's."""
    # Here, so that a version that has moved it fails the self-check and not the import.
    from vllm.utils.hashing import get_hash_fn_by_name

    hash_function = get_hash_fn_by_name(scheduler.cache_config.prefix_caching_hash_algo)
    lookahead = [tokens] if (tokens := lookahead_of(scheduler)) else []  # 0.32 takes none.
    return Request(
        f"safekv-{single_use_salt()}",
        list(token_ids),
        vllm.SamplingParams(max_tokens=1, temperature=0),
        None,
        cache_salt=salt,
        priority=-sys.maxsize,
        block_hasher=kv_cache_utils.get_request_block_hasher(
            scheduler.hash_block_size, hash_function, *lookahead
        ),
    )
