"""The routes and body fields that reach the engine. Nothing else does.

Engines gain both with each release, and some reach state that all tenants share: `extra_key`,
`kv_transfer_params`, `priority`, `request_id`, `session_id`, `vllm_xargs`. So these are lists of
what is allowed, not of what is forbidden.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import Literal

RouteName = Literal["chat", "completions", "responses", "messages", "embeddings", "models"]


@dataclass(frozen=True, slots=True)
class Route:
    name: RouteName
    method: str
    path: str
    fields: Set[str] | None = None
    """None if the route takes no prompt. It then gets neither a body nor a salt."""
    query: tuple[str, ...] = ()

    @property
    def pattern(self) -> str:
        return self.path.replace("{model}", "{model:.+}")  # A model's name may hold slashes.

    def allowing(self, more_fields: Iterable[str]) -> "Route":
        return replace(self, fields={*self.fields, *more_fields}) if self.fields else self


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SAMPLING = _words("""
    allowed_token_ids bad_words frequency_penalty ignore_eos include_stop_str_in_output
    length_penalty logit_bias logprob_token_ids logprobs max_tokens min_p min_tokens model n
    presence_penalty prompt_logprobs repetition_detection repetition_penalty response_format
    return_token_ids return_token_offsets return_tokens_as_token_ids seed skip_special_tokens
    spaces_between_special_tokens stop stop_token_ids stream stream_interval stream_options
    structured_outputs temperature thinking_token_budget top_k top_logprobs top_p use_beam_search
""")
_TOKENIZING = _words("add_special_tokens truncate_prompt_tokens truncation_side user")
_RENDERING = _words("""
    add_generation_prompt chat_template_kwargs continue_final_message media_io_kwargs
    mm_processor_kwargs
""")
_TOOLS = _words("include_reasoning parallel_tool_calls tool_choice tools")

_SGLANG = _words("""
    ebnf images_config lora_path mm_processor_kwargs no_stop_trim regex return_cached_tokens_details
    return_spec_tokens_details stop_regex
""")
_SGLANG_CHAT = _SGLANG | _words("""
    doc_split_options input_ids max_dynamic_patch min_dynamic_patch
    return_flat_raw_output_top_logprobs return_flat_raw_sampling_mask
    return_flat_raw_sampling_mask_b64 return_flat_raw_top_logprobs_b64 return_input_ids_in_sglext
    return_meta_info return_output_ids_in_sglext return_prompt_token_ids return_sampling_mask
    sampling_logprobs_mode separate_reasoning stream_reasoning task thinking use_audio_in_video
    video_config
""")

_GENERATING = _SAMPLING | _TOKENIZING
_COMPLETIONS = (
    _GENERATING | _SGLANG | _words("best_of echo json_schema prompt prompt_embeds suffix")
)
_CONVERSING = _GENERATING | _RENDERING | _TOOLS
_CHAT = (
    _CONVERSING
    | _SGLANG_CHAT
    | _words("""
    documents echo max_completion_tokens messages reasoning_effort return_prompt_text
""")
)
_RESPONSES = _CONVERSING | _words("""
    background enable_response_messages include input instructions max_output_tokens max_tool_calls
    metadata previous_input_messages previous_response_id reasoning store text truncation
""")
_MESSAGES = _words("""
    betas chat_template_kwargs max_tokens messages metadata min_tokens model output_config
    stop_sequences stream system temperature thinking tool_choice tools top_k top_p
""")
_EMBEDDINGS = (
    _TOKENIZING
    | _RENDERING
    | _words("""
    dimensions embed_dtype encoding_format endianness input lora_path messages model padding
    use_activation
""")
)

ROUTES = (
    Route("chat", "POST", "/v1/chat/completions", _CHAT),
    Route("completions", "POST", "/v1/completions", _COMPLETIONS),
    Route("responses", "POST", "/v1/responses", _RESPONSES),
    Route("responses", "GET", "/v1/responses/{id}", query=("stream", "starting_after")),
    Route("responses", "POST", "/v1/responses/{id}/cancel"),
    Route("messages", "POST", "/v1/messages", _MESSAGES),
    Route("messages", "POST", "/v1/messages/count_tokens", _MESSAGES),
    Route("embeddings", "POST", "/v1/embeddings", _EMBEDDINGS),
    Route("models", "GET", "/v1/models"),
    Route("models", "GET", "/v1/models/{model}"),
)
