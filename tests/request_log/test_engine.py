"""The engine's client, on what a working engine never does. `tests/vllm` has the real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from safekv.errors import UserError
from safekv.request_log import BadRow, Engine
from tests.request_log.samples import CARD

BODY = {"messages": [{"role": "user", "content": CARD}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {"data": [{"id": "served"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, self.headers["Authorization"], body))
        self._answer(*self.server.answer)

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_prompt_is_sent_and_only_up_to_its_media(server):
    server.answer = 200, {"token_ids": [1]}
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "x.png"}}]
    engine, rest = Engine(f"{server.url}/v1/", "key"), {"model": "served", "max_tokens": 1}
    assert engine.token_ids(BODY | {"stream": True, "model": "alias"}) == [1]
    engine.token_ids({"messages": [{"role": "user", "content": parts}]})
    route, cut = "/v1/chat/completions/render", {"messages": [{"role": "user", "content": "See"}]}
    assert server.calls == [(route, "Bearer key", body | rest) for body in (BODY, cut)]


@pytest.mark.parametrize(
    ("status", "cause"),
    [(400, "400: 1 error$"), (401, "API key"), (404, "gives no tokens"), (307, "status 307")],
)
def test_a_failure_is_named_and_quotes_no_prompt(server, status, cause):
    server.answer = status, {"error": {"message": f"1 error: {{'input': '{CARD}'}}"}}
    with pytest.raises(UserError, match=cause) as raised:
        Engine(server.url).token_ids(BODY)
    assert (isinstance(raised.value, BadRow), CARD in str(raised.value)) == (status == 400, False)
