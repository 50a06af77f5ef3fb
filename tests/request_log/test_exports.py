"""One conversation as LiteLLM, Langfuse and OpenTelemetry export it, among their other rows."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safekv.errors import UserError
from safekv.request_log import Renderer, read_requests
from safekv.request_log.apis import convert
from safekv.request_log.times import settle
from tests.request_log.samples import CARD, MODEL, TEMPLATE, conversation, write

BODIES = conversation(system="S", tool="T", question="Q", thought="H", argument="A", result="R")
CHAT, RESPONSES = BODIES["chat"], BODIES["responses"]
FUNCTION = CHAT["tools"][0]["function"]
TIME, SECONDS = "2026-03-01T10:00:00.000Z", 1772359200
ATTRIBUTES = {
    "gen_ai.operation.name": "chat",
    "user.id": "a",
    "gen_ai.system_instructions": [{"type": "text", "content": "S"}],
    "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
    "gen_ai.input.messages": [
        {"role": "user", "parts": [{"type": "text", "content": "Q"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "reasoning", "content": "H"},
                {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"query": "A"}},
            ],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "R"}]},
    ],
}
AGENT = ATTRIBUTES | {"gen_ai.operation.name": "invoke_agent"}


def litellm(call, messages, **parameters):
    metadata = {"user_api_key_team_id": "a", "user_api_key_hash": "0" * 64}
    row = {"call_type": call, "startTime": SECONDS, "metadata": metadata, "error_str": CARD}
    return row | {"messages": messages, "model_parameters": parameters}


def langfuse(given, **fields):
    row = {"type": "GENERATION", "startTime": TIME, "userId": "a", "output": CARD, "input": given}
    return [row | fields | {"type": "AGENT"}, row | fields]


def as_text(fields):
    return {key: v if isinstance(v, str) else json.dumps(v) for key, v in fields.items()}


def any_value(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": k, "value": any_value(value[k])} for k in value]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    return {"stringValue": value}


def otlp(*attributes):
    lists = (any_value(one)["kvlistValue"]["values"] for one in attributes)
    spans = [
        {"spanId": "1", "startTimeUnixNano": f"{SECONDS}000000000", "attributes": a} for a in lists
    ]
    return [{"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}]


def table(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(map(as_text, rows))
    return text.getvalue()


def console(*attributes):
    spans = ({"context": {}, "start_time": TIME, "attributes": as_text(a)} for a in attributes)
    return "\n".join(json.dumps(span, indent=4) for span in spans)


LOGS = {
    "litellm": [
        litellm("aembedding", ["a"]),
        litellm("acompletion", CHAT["messages"], tools=CHAT["tools"], temperature=0),
    ],
    "litellm responses": [
        litellm("aresponses", RESPONSES["input"], tools=RESPONSES["tools"], instructions="S")
    ],
    "litellm anthropic": [
        litellm("anthropic_messages", **BODIES["anthropic"]),
    ],
    "langfuse": langfuse(CHAT),
    "langfuse text": langfuse(json.dumps(CHAT)),
    "langfuse responses": langfuse(RESPONSES),
    "langfuse table": table(langfuse(json.dumps(json.dumps(CHAT)))),
    "langfuse page": [
        {"data": langfuse(CHAT["messages"], modelParameters={"tools": CHAT["tools"]})}
    ],
    "langfuse langchain": langfuse(
        [*CHAT["messages"], {"role": "tool", "content": CHAT["tools"][0]}]
    ),
    "langfuse trace": [{"userId": "a", "input": CARD, "observations": langfuse(CHAT, userId=None)}],
    "otlp": otlp({"http.route": "/"}, AGENT, ATTRIBUTES),
    "otlp text": otlp(as_text(ATTRIBUTES)),
    "console": console(AGENT, ATTRIBUTES),
    "span table": table([{"timestamp": TIME} | ATTRIBUTES]),
    "openinference": otlp(
        {"openinference.span.kind": "LLM", "user.id": "a", "input.value": json.dumps(CHAT)}
    ),
}


@pytest.fixture(scope="module")
def renderer():
    return Renderer(MODEL, TEMPLATE)


@pytest.mark.parametrize("kind", LOGS)
def test_each_export_gives_the_request_and_nothing_else(tmp_path, renderer, kind):
    (request,) = read_requests(write(tmp_path, "log", LOGS[kind]))
    assert renderer.render(request) == renderer.render(*convert(dict(CHAT)))
    assert (request.tenant, settle([request.times()]), request.other) == ("a", [SECONDS], {})


@settings(max_examples=300)
@given(
    st.sampled_from([log[-1] for log in LOGS.values() if isinstance(log, list)]),
    st.sampled_from([None, 1, "", "a", "{", [], [1], [{}], {}, {"a": 1}]),
    st.data(),
)
def test_a_damaged_export_is_read_or_refused(tmp_path_factory, renderer, row, damage, data):
    row = parent = json.loads(json.dumps(row))
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else [0, -1]))
        inner = parent[key]
        if not (inner and isinstance(inner, dict | list) and data.draw(st.integers(0, 7))):
            break
        parent = inner
    parent[key] = damage
    try:
        for request in read_requests(write(tmp_path_factory.getbasetemp(), "log.jsonl", [row])):
            assert isinstance(renderer.token_ids(request), list)
    except UserError as refusal:
        assert "log.jsonl" in str(refusal)
