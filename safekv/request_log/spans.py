"""Reads OpenTelemetry's spans and events, by the conventions of GenAI and OpenInference."""

import json
from collections.abc import Iterator
from typing import Any

from safekv.request_log.request import Json

JSON_ATTRIBUTES = ("gen_ai.input.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions")
TENANT_KEYS = ("tenant", "tenant.id", "tenant_id", "user.id", "enduser.id")
"""The conventions name no tenant. The last two are theirs for a user."""

_OPERATIONS = ("chat", "text_completion", "generate_content")
_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))


def unbatched(value: Json) -> list[Json] | None:
    """The spans or events of an OTLP export, each with its resource. None for any other value."""
    for resources, scopes, records in _SIGNALS:
        if resources in value:
            return [
                record | {"resource": resource.get("resource")}
                for resource in _objects(value[resources])
                for scope in _objects(resource.get(scopes))
                for record in _objects(scope.get(records))
            ]
    return None


def attributes(span: Json) -> Json | None:
    """Its own, its resource's and its events', with its id and time. None if it is no span."""
    is_flat = any(key.startswith("gen_ai.") for key in span)
    has_id = span.keys() & {"spanid", "span_id", "context", "resource"}
    if span.keys() & {"text", "input"} and not is_flat:
        return None
    if not (is_flat or (has_id and ("attributes" in span or "resource" in span))):
        return None
    found: Json = {}
    for owner in (span.get("resource"), *_objects(span.get("events")), span):
        given = owner.get("attributes") if isinstance(owner, dict) else None
        found |= given if isinstance(given, dict) else _plain({"kvlistValue": {"values": given}})
    own = {"id": span.get("spanid") or span.get("span_id")}
    own["timestamp"] = span.get("starttimeunixnano") or span.get("timeunixnano")
    rest = {key: span[key] for key in span if key not in ("attributes", "name")}
    return {key: value for key, value in own.items() if value} | rest | found


def model_input(span: Json) -> Any:
    """What the model was given, or None for the span of an agent, a tool or anything else."""
    if span.get("openinference.span.kind") == "LLM" and span.get("input.value"):
        return span["input.value"]
    messages = span.get("gen_ai.input.messages")
    if span.get("gen_ai.operation.name", messages and "chat") not in _OPERATIONS:
        return None
    if not isinstance(messages, list):
        raise ValueError("the span has no `gen_ai.input.messages`; have the tracer capture content")
    system = span.get("gen_ai.system_instructions")
    system = [{"type": "text", "content": system}] if isinstance(system, str) else system
    head = [{"role": "system", "parts": system}] if system else []
    return {"messages": head + messages, "tools": span.get("gen_ai.tool.definitions")}


def as_messages(messages: list[Json]) -> list[Json]:
    """Messages with `parts`, as those of a chat."""
    return [one for message in messages for one in _as_messages(message)]


def _as_messages(given: Json) -> Iterator[Json]:
    if "parts" not in given:
        yield given
        return
    parts = given["parts"]
    if not (isinstance(parts, list) and all(isinstance(p, dict) and "type" in p for p in parts)):
        raise ValueError("each of a message's `parts` needs a `type`")
    message: Json = {key: given[key] for key in given if key != "parts"} | {"content": []}
    for part in parts:
        if part["type"] == "tool_call_response":
            result = _text(part.get("response", part.get("result")))
            yield {"role": "tool", "tool_call_id": part.get("id"), "content": result}
        elif part["type"] == "tool_call":
            function = {"name": part.get("name"), "arguments": _text(part.get("arguments") or {})}
            call = {"id": part.get("id"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif part["type"] == "reasoning":
            message["reasoning"] = message.get("reasoning", "") + _text(part.get("content"))
        elif part["type"] == "text":
            text = _text(part.get("content", part.get("text")))
            message["content"].append({"type": "text", "text": text})
        else:
            message["content"].append(part)  # A blob, a file or a URI: media.
    if not parts or any(part["type"] != "tool_call_response" for part in parts):
        yield message


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _plain(value: Any) -> Any:
    """The JSON that an OTLP `AnyValue` stands for."""
    kind, inner = next(iter(value.items()), ("", None)) if isinstance(value, dict) else ("", None)
    items = _objects(inner.get("values")) if isinstance(inner, dict) else []
    if kind == "kvlistValue":
        return {str(item.get("key")): _plain(item.get("value")) for item in items}
    if kind == "arrayValue":
        return list(map(_plain, items))
    return int(inner) if kind == "intValue" and isinstance(inner, str) else inner
