"""Finds the requests in one row of a log: a plain request, or a row of a known export.

A row of LiteLLM, Langfuse or OpenTelemetry gives up only the fields that its specification names.
Their other rows, such as the span of a tool call, hold no request. Bad rows raise `ValueError`.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from safekv.request_log import spans
from safekv.request_log.request import Json, strings
from safekv.request_log.rows import ID_KEYS, PROMPT_KEYS, TENANT_KEYS, TIME_KEYS, key_name

_JSON_CELLS = (
    *("proxy_server_request", "body", "messages", "tools", "chat_template_kwargs", "metadata"),
    *("model_parameters", "modelparameters", "tool_definitions", "attributes", "observations"),
    *spans.JSON_ATTRIBUTES,
)
# These say who asked and what came back. No model reads them, and they often look private.
_NOT_PROMPT = frozenset(
    (
        *(*ID_KEYS, *TENANT_KEYS, *TIME_KEYS),
        *("name", "model", "metadata", "cache_salt", "prompt_cache_key", "safety_identifier"),
        *("method", "url", "headers", "response", "usage", "api_key", "litellm_metadata"),
    )
)
_PARAMETERS = (
    *("tools", "tool_choice", "system", "instructions", "reasoning", "reasoning_effort"),
    *("thinking", "chat_template_kwargs", "documents"),
)
"""The parameters of a model that reach its prompt."""
_LITELLM_TENANT_KEYS = ("user_api_key_team_id", "user_api_key_user_id", "user_api_key_hash")
_LITELLM_CALLS = ("completion", "responses", "messages")
_OBSERVATIONS = (
    *("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)


class Entry(NamedTuple):
    body: Json
    """The request, as its client sent it."""
    fields: Json
    """All that the row says of it: its id, its time, and whatever `--tenant-field` may name."""
    tenant: Any


def entries(row: Any) -> Iterator[Entry]:
    if not isinstance(row, dict):
        raise ValueError("expected a JSON object")
    fields = lower_case(row)
    kind = str(fields.get("type")).upper()
    if "standard_logging_object" in fields:
        yield from entries(fields["standard_logging_object"])
    elif "proxy_server_request" in fields or {"starttime", "spend"} <= fields.keys():
        yield from _litellm_spend(fields)
    elif "call_type" in fields and fields.keys() & {"model_parameters", "response_cost"}:
        yield from _litellm_callback(fields)
    elif fields.keys() & {
        "messages",
        "prompt",
        "instructions",
    }:  # No observation or span has these.
        yield _request(fields, fields)
    elif kind in _OBSERVATIONS and fields.keys() & {*TIME_KEYS, "traceid", "trace_id"}:
        yield from [_langfuse_generation(fields)] if kind == "GENERATION" else []
    elif fields.keys() & {"observations", "bookmarked", "htmlpath"}:
        yield from _langfuse_trace(fields)
    elif (attributes := spans.attributes(fields)) is not None:
        attributes = lower_case(attributes)
        if (given := spans.model_input(attributes)) is not None:
            yield Entry(_as_body(given), attributes, first(attributes, spans.TENANT_KEYS))
    else:
        yield _request(fields, fields)


def lower_case(value: Json) -> Json:
    """With its keys in lower case. Tables and databases hold nested JSON as text, which is read."""
    fields: Json = {}
    for key, item in value.items():
        if (name := key_name(key)) in fields:
            raise ValueError(f"two keys are named {name!r}")
        if name in _JSON_CELLS and isinstance(item, str) and item.lstrip().startswith(("[", "{")):
            item = _loads(item, name)
        fields[name] = item
    return fields


def first(fields: Json, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def _loads(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError(f"`{name}` is not valid JSON; was it cut short?") from None


def _object(value: Any) -> Json:
    return lower_case(value) if isinstance(value, dict) else {}


def _request(body: Json, fields: Json, tenant_keys: tuple[str, ...] = TENANT_KEYS) -> Entry:
    if isinstance(body.get("body"), dict):
        body = {key: body[key] for key in body if key != "body"} | lower_case(body["body"])
    if PROMPT_KEYS.isdisjoint(body):
        raise ValueError("found no `messages`, `prompt`, `text` or `input`")
    fields = body | fields
    body = {key: body[key] for key in body if key not in _NOT_PROMPT}
    given = body.get("input")
    if isinstance(given, dict) or (isinstance(given, str) and _opens_like_a_chat(given)):
        body = {key: body[key] for key in body if key not in ("input", "output")} | _as_body(given)
    return Entry(body, fields, first(fields, tenant_keys))


def _opens_like_a_chat(text: str) -> bool:
    head = text.lstrip('" \n')
    return head.startswith(("[", "{")) and ('"role"' in head or '\\"role\\"' in head)


def _as_body(given: Any) -> Json:
    """What a tracer recorded as a model's input: a body, its messages, a text, or JSON of these."""
    while isinstance(given, str) and _opens_like_a_chat(given):
        given = _loads(given, "input")
    if isinstance(given, str):
        return {"prompt": given}
    body = _object(given)
    if isinstance(given, list) or "role" in body:
        body = {"messages": given if isinstance(given, list) else [given]}
    if PROMPT_KEYS.isdisjoint(body):
        raise ValueError("its input is neither messages nor a request")
    body = {key: body[key] for key in body if key not in _NOT_PROMPT}
    if not isinstance(items := body.get("messages"), list):
        return body
    items = [_object(item) for item in items]
    # Langfuse's handler for LangChain records each tool as one more message.
    tools = [item["content"] for item in items if _is_tool(item)]
    items = [item for item in items if not _is_tool(item)]
    body = body | {"messages": items} | ({"tools": tools} if tools else {})
    if "instructions" in body or any(map(_is_responses_item, items)):
        body["input"] = body.pop("messages")
    return body


def _is_tool(message: Json) -> bool:
    keys = message["content"].keys() if isinstance(message.get("content"), dict) else set()
    return message.get("role") == "tool" and bool(keys & {"function", "input_schema"})


def _is_responses_item(item: Json) -> bool:
    parts = item["content"] if isinstance(item.get("content"), list) else []
    kinds = [part.get("type") for part in parts if isinstance(part, dict)]
    return "input_text" in kinds or ("type" in item and "role" not in item)


def _with_parameters(given: Any, parameters: Any) -> Json:
    """The tools and the like, which these logs keep apart from the messages."""
    parameters = _object(parameters)
    parameters |= _object(parameters.get("extra_body"))
    body = {key: parameters[key] for key in _PARAMETERS if parameters.get(key) is not None}
    if isinstance(given, str) and body and not _opens_like_a_chat(given):
        given = {"input": given}
    return _as_body(body | _as_body(given))


def _litellm_spend(fields: Json) -> Iterator[Entry]:
    if _is_generation(fields):
        request = fields.get("proxy_server_request") or {"messages": fields.get("messages")}
        _check_whole(_object(request), "turn on its `store_prompts_in_spend_logs`")
        # LiteLLM stores a hash of the key. In another log it could be the key itself.
        yield _request(_object(request), fields, (*TENANT_KEYS, "api_key"))


def _litellm_callback(fields: Json) -> Iterator[Entry]:
    if _is_generation(fields):
        given = fields.get("messages")
        _check_whole({"messages": given}, "check its `turn_off_message_logging`")
        if "responses" in str(fields["call_type"]) and isinstance(given, str):
            given = {"input": given}
        # A table has the payload's metadata in columns such as `metadata.user_api_key_team_id`.
        metadata = {key.removeprefix("metadata."): fields[key] for key in fields}
        tenant = first(metadata | _object(fields.get("metadata")), _LITELLM_TENANT_KEYS)
        body = _with_parameters(given, fields.get("model_parameters"))
        yield Entry(body, fields, tenant or first(fields, (*TENANT_KEYS, "end_user")))


def _is_generation(fields: Json) -> bool:
    """As against an embedding, an image or a transcription."""
    return not (call := fields.get("call_type")) or str(call).endswith(_LITELLM_CALLS)


def _check_whole(request: Json, advice: str) -> None:
    if not any(request.values()):
        raise ValueError(f"LiteLLM logged no prompt; {advice}")
    for text in strings(request):
        if "litellm_truncated" in text or "truncated by litellm" in text:
            raise ValueError("LiteLLM cut this prompt; raise its MAX_STRING_LENGTH_PROMPT_IN_DB")
        if text == "redacted-by-litellm":
            raise ValueError("LiteLLM redacted this prompt")


def _langfuse_generation(fields: Json) -> Entry:
    if not fields.get("input"):
        raise ValueError("Langfuse recorded no `input` for this generation; export that field")
    body = _with_parameters(fields["input"], first(fields, ("model_parameters", "modelparameters")))
    if isinstance(named := fields.get("tool_definitions"), dict) and named and "messages" in body:
        tools = [
            {"name": name} | _object(_loads(one, name) if isinstance(one, str) else one)
            for name, one in named.items()
        ]
        body.setdefault("tools", [{"type": "function", "function": tool} for tool in tools])
    return Entry(body, fields, first(fields, TENANT_KEYS))


def _langfuse_trace(fields: Json) -> Iterator[Entry]:
    """A trace's own input is the application's. Its generations have the model's."""
    observations = fields.get("observations")
    if not (isinstance(observations, list) and all(isinstance(o, dict) for o in observations)):
        raise ValueError("this is a Langfuse trace, which holds no prompt; export the observations")
    trace = _object(fields.get("trace")) or fields
    for observation in observations:
        for entry in entries(observation):
            yield entry._replace(tenant=entry.tenant or first(trace, TENANT_KEYS))
