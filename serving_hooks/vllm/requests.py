"""From vLLM's requests to the hook's prompts, and requests that no client sent."""

from collections.abc import Sequence
from typing import Any

import vllm
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from serving_hooks.hook import Prompt
from serving_hooks.scope import Scope, single_use_salt


def describe(request: Request) -> Prompt:
    token_ids = request.prompt_token_ids or []
    ends = [feature.mm_position.offset for feature in request.mm_features]
    if request.prompt_embeds is not None:
        is_text = request.prompt_is_token_ids or []
        ends.append(next((place for place, text in enumerate(is_text) if not text), len(is_text)))
    if request.resumable:
        # Its prompt grows later, by generated tokens among others.
        ends.append(len(token_ids))
    lora, params = request.lora_request, request.sampling_params
    # Each step of a beam search is a request of this shape, with generated tokens in its prompt.
    is_beam_step = params is not None and params.max_tokens == 1 and not params.detokenize
    return Prompt(
        scope=Scope.from_salt(request.cache_salt),
        token_ids=token_ids[: min(ends)] if ends else token_ids,
        keys=request.block_hashes,
        adapter=f"{lora.lora_name!r} at {lora.lora_path}" if lora else "",
        is_whole=not ends,
        may_lend=not is_beam_step,
    )


def lookahead_of(scheduler: Any) -> int:
    """How many tokens after a block its hash covers, since a drafter's KV depends on them."""
    return int(getattr(scheduler.vllm_config, "num_hash_lookahead_tokens", 0))


def prefill_request(scheduler: Any, token_ids: Sequence[int], salt: str | None) -> Request:
    """A request for one token, hashed as the engine hashes a client's."""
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
        block_hasher=kv_cache_utils.get_request_block_hasher(
            scheduler.hash_block_size, hash_function, *lookahead
        ),
    )
