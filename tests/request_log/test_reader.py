"""The formats of files and of rows."""

import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safekv.errors import UserError
from safekv.request_log import (
    Renderer,
    read_log,
    read_requests,
    rows,
)
from safekv.request_log.declarations import declarations
from safekv.request_log.times import readings, settle
from tests.request_log.samples import CARD, MODEL, TEMPLATE, conversation, write

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": CARD}]


@pytest.fixture(scope="module")
def renderer():
    return Renderer(MODEL, TEMPLATE)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", CARD),
        ("a", f"Instructions\n{CARD}"),
        ("a.json", json.dumps(CHAT, indent=2)),
        ("a.JSON", json.dumps({"Messages": CHAT})),
        ("a.json", json.dumps([{"prompt": CARD}])),
        ("a.json", json.dumps({"data": [{"prompt": CARD}], "page": 1}, indent=1)),
        ("a", json.dumps({"custom_id": "x", "body": {"messages": CHAT}})),
        ("a.jsonl", json.dumps({"input": CARD, "text": {"verbosity": "low"}})),
        ("a.jsonl", json.dumps({"type": "event", "time": 1, "messages": CHAT})),
        ("a.jsonl", json.dumps({"resource": "shop", "text": CARD})),
        ("a.csv", f"prompt\n{CARD}"),
        ("a.csv", 'messages\n"{}"'.format(json.dumps(CHAT).replace('"', '""'))),
    ],
)
def test_every_format_gives_up_its_text(tmp_path, renderer, name, content):
    (request,) = read_requests(write(tmp_path, name, content))
    assert CARD in renderer.render(request).text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'tenant,timestamp,prompt\na,1772359200,"x, y\nz"\n'),
        (
            "a.csv",
            '\ufeffsep=;\r\nLog\r\n Tenant ;TimeStamp;PROMPT\r\n;;\r\na;1772359200000;"x, y\nz"',
        ),
        ("a.tsv", 'prompt\ttenant\ttimestamp\n"x, y\nz"\ta\t2026-03-01 11:00:00+01:00\n'),
        ("a.txt", 'Export\r\ntenant\tdate\ttime\tprompt\r\na\t01.03.2026\t10:00\t"x, y\nz"\r\n'),
        ("a", 'tenant, timestamp, prompt\na, 2026-03-01 10:00, "x, y\nz"\n'),
        ("a.jsonl", [{"prompt": "x, y\nz", "tenant": "a", "timestamp": "2026-03-01T10:00:00Z"}]),
        (
            "litellm.jsonl",
            [
                {
                    "team_id": "a",
                    "user": "someone",
                    "startTime": "2026-03-01T10:00:00.000Z",
                    "messages": {},
                    "proxy_server_request": json.dumps({"prompt": "x, y\nz"}),
                }
            ],
        ),
    ],
)
@pytest.mark.parametrize("is_gzip", [False, True])
def test_tenant_time_and_prompt_are_read(tmp_path, name, content, is_gzip):
    path = write(tmp_path, name, content)
    if is_gzip:
        (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = packed
    (request,) = read_requests(path)
    assert (request.tenant, settle([request.times()]), request.prompt) == (
        "a",
        [1772359200],
        "x, y\nz",
    )
    assert not request.other


@pytest.mark.parametrize(
    "times",
    [
        ("3/1/2026 10:00", "3/13/2026 10:00"),
        ("3/1/26 10:00 AM", "3/13/26 10:00 AM"),
        ("01/03/2026 10:00", "13/03/2026 10:00"),
        ("01.03.2026 10:00", "13.03.2026 10:00"),
        ("2026/03/01 10:00", "13 Mar 2026 10:00 UTC"),
        ("46082.4166666667", "46094,4166666667"),
        ("20260301100000", 1773396000 * 10**9),
    ],
)
def test_times_are_read_by_the_convention_that_fits_all(times):
    assert settle(list(map(readings, times))) == pytest.approx([1772359200, 1773396000], abs=0.1)


@pytest.mark.parametrize(
    "times", [("01/02/2026", "01/03/2026"), ("13/01/2026", "01/13/2026"), ("10:00",), ("1.8E+09",)]
)
def test_other_times_are_refused(times):
    with pytest.raises(ValueError, match="2026-03-01"):
        settle(list(map(readings, times)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["Hello", "Él pagó 5 € – “mañana”", "café"])
def test_a_spreadsheets_encodings_are_read(tmp_path, encoding, text):
    path = write(tmp_path, "a.txt", f"tenant\tprompt\r\na\t{text}", encoding)
    assert [request.prompt for request in read_requests(path)] == [text]


def test_other_bytes_are_not_misread(tmp_path):
    (tmp_path / "a.csv").write_bytes("prompt\nnaïve café\n".encode() + b"caf\xe9\n")
    good, bad = read_log(tmp_path / "a.csv")
    assert (good.prompt, "a.csv:3: not valid UTF-8" in str(bad)) == ("naïve café", True)
    with pytest.raises(UserError, match="not valid UTF-8"):
        read_requests(write(tmp_path, "b.csv", "prompt\nМеня зовут Иван Петров\n", "cp1251"))


@pytest.mark.parametrize("name", ["-", "a.log", "a.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        '{"type": "user", "message": {"role": "user", "content": "Hi"}}\n' * 200,
        json.dumps([{"question": "Hi"}] * 3, indent=1),
        "user,question\na,Hi\nb,Ho\n",
        "INFO 03-01 10:00:00 Received a request\n" * 9,
    ],
    ids=["json lines", "json", "table", "text"],
)
def test_a_log_of_an_unknown_kind_is_refused_once(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    with pytest.raises(UserError, match="SafeKV reads OpenAI and Anthropic"):
        next(read_log(Path(name) if name == "-" else write(tmp_path, name, content)))


def test_a_completion_may_hold_several_prompts(tmp_path):
    path = write(tmp_path, "a.jsonl", [{"id": "r", "prompt": ["a", [5, 6]]}, {"prompt": [7]}])
    assert [(r.id, r.prompt) for r in read_requests(path)] == [
        ("r/0", "a"),
        ("r/1", [5, 6]),
        (2, [7]),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": ', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"text": "caf\x81"}', "not valid UTF-8"),
        (b'{"input": [{"question": "a"}]}', "each item of `input` needs"),
        (b'{"messages": [{"role": "user", "parts": [{}]}]}', "each of a message's `parts`"),
        (b'{"type": "GENERATION", "traceId": "t", "input": null}', "Langfuse recorded no"),
        (b'{"input": "a", "bookmarked": false}', "this is a Langfuse trace"),
        (b'{"gen_ai.operation.name": "chat"}', "the span has no"),
        (b'{"text": 5}', "expected a string"),
        (b'{"question": "a"}', "found no `messages`"),
        (b'{"messages": [5]}', "each message needs a `role`"),
        (b'{"text": "a", "Text": "b"}', "two keys are named 'text'"),
        (b'{"input": "a", "previous_response_id": "r"}', "it continues a stored response"),
        (b'{"messages": {}, "proxy_server_request": {}}', "LiteLLM logged no prompt"),
        (b'{"proxy_server_request": {"prompt": "a... (litellm_truncated)"}}', "LiteLLM cut"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_bad_row_is_named_and_the_others_are_read(tmp_path, name, line, cause):
    (tmp_path / name).write_bytes(b'{"text": "a"}\n\n%b\n{"text": "b"}' % line)
    first, bad, last = read_log(tmp_path / name)
    assert (first.prompt, last.prompt) == ("a", "b")
    assert f"{name}:3: {cause}" in str(bad)


def test_a_log_may_start_with_a_cut_row(tmp_path):
    bad, good = read_log(write(tmp_path, "log", '{"text": "a\n{"text": "b"}\n'))
    assert ("log:1: not valid JSON" in str(bad), good.prompt) == (True, "b")


def test_bad_rows_of_a_table(tmp_path):
    table = 'tenant,prompt\na,"1\n2"\nb,one, two\nc,"say "x""\nd,fine\n'
    first, unquoted, undoubled, last = read_log(write(tmp_path, "a.csv", table))
    assert (first.prompt, last.prompt, last.id) == ("1\n2", "fine", 6)
    assert "a.csv:4: more cells than columns" in str(unquoted)
    assert "a.csv:5: a quote" in str(undoubled)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"who,what\na,b\n", "found no header"),
        ("a.jsonl", gzip.compress(b'{"text": "a"}', mtime=0), "save the file as UTF-8"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 99)[:-12], "ended before"),
        ("a.jsonl", b"a" * 1001, "a.jsonl:1: over the limit"),
        ("a.txt", b"a\n" * 1000, "over the limit"),
        ("a.jsonl", b"\n", "holds no request"),
    ],
    ids=["header", "binary", "cut", "long row", "long text", "empty"],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(rows, "MAX_ROW_CHARS", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_requests(tmp_path / name)


def test_all_apis_give_the_same_prompt(tmp_path, renderer):
    bodies = conversation(system="S", tool="T", question="Q", thought="H", argument="A", result="R")
    requests = read_requests(write(tmp_path, "a.jsonl", bodies.values()))
    assert [request.api for request in requests] == list(bodies)
    assert [request.other for request in requests] == [{}] * 3
    assert {renderer.render(request).text for request in requests} == {
        '<|im_start|>system\n{"type": "function", "function": {"name": "find", "description": "T", '
        '"parameters": {"type": "object", "properties": {"query": {"type": "string"}}}}}\n'
        "<|im_end|>\n<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n"
        '<|im_start|>assistant\n<think>H</think><call>find {"query": "A"}</call><|im_end|>\n'
        "<|im_start|>tool\nR<|im_end|>\n<|im_start|>assistant\n"
    }


def test_a_request_cannot_bring_its_own_template(tmp_path, renderer):
    body = {"messages": CHAT, "chat_template_kwargs": {"chat_template": "x", "tokenize": True}}
    (request,) = read_requests(write(tmp_path, "a.jsonl", [body]))
    assert CARD in renderer.render(request).text


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_rows_declare_what_they_have_in_common_before_their_question(tmp_path, renderer, api):
    def declared(*systems):
        bodies = [conversation(system=text, question="QUESTION")[api] for text in systems]
        requests = read_requests(write(tmp_path, "a.jsonl", bodies))
        (one,) = declarations(requests, renderer.token_ids, "agent")
        return renderer.tokenizer.decode(one.token_ids)

    assert declared("Keep {{title}}.").endswith("Keep {{title}}.<|im_end|>\n<|im_start|>user\n")
    assert declared("Work in /srv", "Work in /var").endswith("<|im_start|>system\nWork in /")
    assert declared("Same", "Same").endswith("Same<|im_end|>\n<|im_start|>user\n")


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_only_the_billing_line_is_dropped(tmp_path, renderer, api):
    body = conversation(system=f"x-anthropic-billing-header: cch=1a;\n{CARD}")[api]
    body |= {"system": body["system"][1]["text"]} if api == "anthropic" else {}
    text = renderer.render(*read_requests(write(tmp_path, "a.jsonl", [body]))).text
    assert (f"system\n{CARD}" in text, "billing" in text) == (True, False)


def test_every_kind_of_tool_reaches_the_template(tmp_path):
    members = [{"type": "function", "name": "send"}, {"type": "custom", "name": "patch"}]
    added = [{"type": "namespace", "name": "team", "tools": members}, {"type": "web_search"}]
    items = [{"type": "additional_tools", "role": "developer", "tools": added}, CHAT[1]]
    body = {"input": items, "tools": [{"type": "tool_search", "execution": "client"}]}
    (request,) = read_requests(write(tmp_path, "a.jsonl", [body]))
    names = [tool["function"]["name"] for tool in request.tools]
    assert (names, len(request.messages)) == (["tool_search", "team__send", "team__patch"], 1)


KEYS = """messages role content type text prompt input instructions system tools function name
tool_calls arguments body proxy_server_request thinking reasoning output summary input_schema
tenant timestamp chat_template_kwargs"""
WORDS = "user system assistant text tool_use tool_result thinking function_call reasoning \ud83d {"
JSON = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.sampled_from(["chat", "anthropic", "responses"]), JSON, st.data())
def test_a_damaged_row_is_read_or_refused(tmp_path_factory, renderer, api, damage, data):
    body = parent = conversation()[api]
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else [0, -1]))
        if not (
            parent[key] and isinstance(parent[key], dict | list) and data.draw(st.integers(0, 3))
        ):
            break
        parent = parent[key]
    parent[key] = damage
    try:
        for row in read_requests(write(tmp_path_factory.getbasetemp(), "damaged.jsonl", [body])):
            assert renderer.token_ids(row)
    except UserError as refusal:
        assert "damaged.jsonl:1: " in str(refusal)
