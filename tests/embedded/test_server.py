import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import openai
import pytest
import torch
import transformers

from safekv.embedded import engine
from safekv.embedded.server import MAX_BODY_BYTES, create_app
from safekv.embedded.settings import EmbeddedSettings
from safekv.embedded.text import TextStream
from serving_hooks.scope import derive_salt
from serving_hooks.settings import HookSettings

# The client calls text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
SECRET = "4111-secret"


def chat(server, **options):
    options = {"messages": QUESTION, "temperature": 0, "max_tokens": 12} | options
    return server.client.chat.completions.create(model=server.name, **options)


def complete(server, prompt="One, two, three,", **options):
    options = {"temperature": 0, "max_tokens": 6} | options
    return server.client.completions.create(model=server.name, prompt=prompt, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_health_and_models(server):
    assert httpx.get(f"{server.url}/health").status_code == 200
    assert [model.id for model in server.client.models.list()] == [server.name]


def test_a_stream_says_what_the_whole_reply_says(server):
    whole = chat(server)
    assert "Paris" in whole.choices[0].message.content
    assert whole.choices[0].finish_reason == "stop"

    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    *chunks, last = chat(
        server, messages=parts, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(c.choices[0].delta.content for c in chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert (last.choices, last.usage) == ([], whole.usage)


def test_greedy_output_is_that_of_transformers(server):
    model = server.engine.model
    token_ids = model.tokenizer.encode("Once upon a time")
    expected = model._network.generate(torch.tensor([token_ids]), max_new_tokens=6, do_sample=False)
    reply = complete(server, token_ids)
    assert reply.choices[0].text == model.tokenizer.decode(expected[0, len(token_ids) :])
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 6)


def test_logprobs(server):
    choice = chat(server, logprobs=True, top_logprobs=3, max_completion_tokens=2).choices[0]
    assert len(choice.logprobs.content) == 2
    assert (
        b"".join(bytes(t.bytes) for t in choice.logprobs.content) == choice.message.content.encode()
    )
    for token in choice.logprobs.content:
        logprobs = [other.logprob for other in token.top_logprobs]
        assert len(logprobs) == 3 and token.logprob == max(logprobs) < 0

    choice = complete(server, logprobs=2, max_tokens=2).choices[0]
    assert "".join(choice.logprobs.tokens) == choice.text
    assert choice.logprobs.text_offset == [0, len(choice.logprobs.tokens[0])]
    assert [len(top) for top in choice.logprobs.top_logprobs] == [2, 2]


def test_sampling(server):
    def text(**options):
        return complete(server, max_tokens=4, **options).choices[0].text

    assert text(temperature=2, seed=1) == text(temperature=2, seed=1) != text(temperature=2, seed=2)
    assert text(temperature=2, top_p=0) == text()


def test_a_stop_string_that_spans_tokens_is_never_sent(server):
    assert complete(server).choices[0].text.startswith(" four, five")
    chunks = list(complete(server, stop="r, fi", stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == " fou"
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_characters_that_span_tokens_come_whole(server):
    text, codec = "naïve 漢字 🙂 EN", server.engine.codec
    token_ids, stream = codec.encode(text), TextStream(codec, ["END"])
    pieces = [stream.add(t, is_last=n == len(token_ids)) for n, t in enumerate(token_ids, 1)]
    assert "".join(pieces) == text and "" in pieces


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("completions", {"prompt": SECRET, "n": 2}, 400, "`n`"),
        ("completions", {"prompt": SECRET, "echo": True}, 400, "`echo`"),
        ("completions", {"prompt": [SECRET, SECRET]}, 400, "one text"),
        ("completions", {"prompt": ""}, 400, "empty"),
        ("completions", {"prompt": [1, 10**9]}, 400, "vocabulary"),
        ("completions", {"prompt": [-1]}, 400, "vocabulary"),
        ("completions", {"prompt": SECRET, "temperature": SECRET}, 400, "temperature"),
        ("completions", {"prompt": SECRET, "cache_salt": SECRET * 20}, 400, "cache_salt"),
        ("completions", {"prompt": SECRET, "max_tokens": 2048}, 400, "2048 tokens"),
        ("completions", {"prompt": SECRET * 500_000}, 400, "2048 tokens"),
        ("completions", {"prompt": SECRET, "model": SECRET}, 404, "serves only"),
        ("completions", {"prompt": "\ud800"}, 400, "JSON"),
        ("completions", [SECRET], 400, "object"),
        ("completions", f'{{"prompt": "{SECRET}', 400, "JSON"),
        pytest.param("completions", "[" * 100_000, 400, "JSON", id="deep"),
        pytest.param("completions", " " * (MAX_BODY_BYTES + 1), 413, "limit", id="large"),
        ("chat/completions", {"messages": []}, 400, "messages"),
        ("chat/completions", {"messages": [{"role": SECRET, "content": ""}]}, 400, "role"),
        ("chat/completions", {"messages": QUESTION, "tools": [SECRET]}, 400, "`tools`"),
        ("chat/completions", {"messages": QUESTION, "top_logprobs": 2}, 400, "`logprobs`"),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url", "url": SECRET}]}]},
            400,
            "'text'",
        ),
        ("embeddings", {"input": SECRET}, 404, "Not Found"),
    ],
)
def test_an_error_names_the_cause_and_quotes_nothing(server, route, body, status, cause):
    content = body if isinstance(body, str) else json.dumps(body)
    response = httpx.post(f"{server.url}/v1/{route}", content=content, timeout=60)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert SECRET not in response.text


def test_fields_that_ask_for_nothing_are_accepted(server):
    assert complete(server, n=1, presence_penalty=0, stop=None, user="u", max_tokens=1).choices


def test_a_fault_in_the_model_fails_one_request(server, monkeypatch, caplog):
    def fail(*arguments):
        raise RuntimeError(SECRET)

    with monkeypatch.context() as patch, pytest.raises(openai.InternalServerError) as raised:
        patch.setattr(server.engine.model, "forward", fail)
        complete(server, stream=True)
    assert SECRET not in str(raised.value) + caplog.text
    assert complete(server, max_tokens=1).choices


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_clients_that_leave_free_it(server, monkeypatch, stream):
    jobs, steps, forward = server.engine._jobs, [], server.engine.model.forward
    monkeypatch.setattr(server.engine.model, "forward", lambda *a: steps.append(1) or forward(*a))
    body = json.dumps({"prompt": "A", "max_tokens": 2000, "ignore_eos": True, "stream": stream})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
    address = ("127.0.0.1", urlsplit(server.url).port)
    with socket.create_connection(address) as one, socket.create_connection(address) as two:
        for connection in (one, two):
            connection.sendall((head + body).encode())
        wait_until(lambda: len(jobs) == 2 and steps)
        with pytest.raises(openai.APIStatusError) as raised:
            complete(server)
        assert raised.value.status_code == 503
    wait_until(lambda: not jobs)
    assert len(steps) < 2000
    assert complete(server, max_tokens=1).choices


def test_an_account_that_fills_the_queue_gives_way_to_another(serve, server, monkeypatch):
    monkeypatch.setattr(engine, "CausalModel", lambda settings: server.engine.model)
    may_run, served = threading.Event(), []

    def ask(account):
        salt = derive_salt(bytes(16), account)
        try:
            complete(busy, [ord(account)], max_tokens=1, extra_body={"cache_salt": salt})
        except openai.APIStatusError as error:
            return error.status_code
        return 200

    def forward(token_ids, past):
        may_run.wait()
        served.append(chr(token_ids[0]))
        return torch.zeros(8)

    with serve() as busy, ThreadPoolExecutor(71) as pool:
        monkeypatch.setattr(server.engine.model, "forward", forward)
        try:
            flood = [pool.submit(ask, "a") for _ in range(70)]
            wait_until(lambda: sum(one.done() for one in flood) == 5)
            other = pool.submit(ask, "b")
            wait_until(lambda: sum(one.done() for one in [*flood, other]) == 6)
        finally:
            may_run.set()
        assert other.result() == 200
        assert Counter(one.result() for one in flood) == {200: 64, 503: 6}
    assert served.index("b") == 1


def test_models_that_cannot_be_served(tmp_path):
    def start(**settings):
        create_app(EmbeddedSettings(model=str(tmp_path), **settings), HookSettings())

    with pytest.raises(ValueError, match="cannot load the model"):
        start()
    with pytest.raises(ValueError, match="no such GPU"):
        start(device="cuda:99")
    for config in (transformers.MistralConfig(sliding_window=8), transformers.MambaConfig()):
        config.save_pretrained(tmp_path)
        with pytest.raises(ValueError, match="full attention"):
            start()
