"""The fields of the engines' requests that the gateway leaves out on purpose."""

from safekv.gateway.routes import ROUTES

WITHHELD = {
    "choose a cache": "cache_salt extra_key prompt_cache_key",
    "name shared state": "request_id rid session_id session_params prompt",
    "steer the scheduler": "priority service_tier routed_dp_rank",
    "reach connectors": "kv_transfer_params ec_transfer_params vllm_xargs bootstrap_host"
    " bootstrap_port bootstrap_room disagg_prefill_dp_rank",
    "run the caller's code": "chat_template custom_logit_processor custom_params",
    "are the operator's to set": "watermark watermarking custom_labels",
    "change KV and not its key": "embed_overrides embed_override_token_id",
    "read what the engine keeps beside KV": "return_hidden_states return_routed_experts"
    " routed_experts_start_len routed_experts_prompt_start",
    "serve only the render routes": "mm_payload return_mm_kwargs",
}


def undecided(path, request_type):
    """The fields that the gateway neither passes nor withholds for a reason."""
    (route,) = (route for route in ROUTES if route.path == path)
    fields = {field.alias or name for name, field in request_type.model_fields.items()}
    return fields - route.fields - set(" ".join(WITHHELD.values()).split())
