"""Declared requests get the engine's own tokens. The engine's HTTP side here is a stand-in.

Its chat template is not its tokenizer's, as with vLLM's `--chat-template`.
"""

import asyncio
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from detector.declaring import RequestTokenizer
from safekv.declared_requests import MAX_HEADS, GatewayApi
from safekv.gateway.settings import GatewaySettings
from scheduler.declarations import Requests
from scheduler.views.pins import pin_totals
from serving_hooks.declared import Declarations
from serving_hooks.scope import declaring_salt
from serving_hooks.templates import Template
from tests.scheduler.world import BLOCK, ByteTokenizer, World

SYSTEM = "You help with {{title}} and other things, in few words. "


def chat(system=SYSTEM, question="My own question"):
    return {
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}]
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {"data": [{"id": "served", "root": self.server.fleet.root}]})

    def do_POST(self):
        fleet = self.server.fleet
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path not in fleet.routes:
            return self._answer(404, {})
        fleet.calls.append(self.path)
        tokens = list(fleet.prompt(body).encode())
        if "cache_salt" in body:
            fleet.loop.call_soon_threadsafe(fleet.engines[-1].serve, body["cache_salt"], tokens)
        return self._answer(200, {"tokens": tokens, "token_ids": tokens})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Fleet(World):
    root, date = "simulated", "Monday"
    routes = ("/tokenize", "/v1/messages")

    def __init__(self, url):
        self.calls, self.loop = [], asyncio.get_running_loop()
        self.api = GatewayApi(GatewaySettings(upstream=url))
        super().__init__(0)
        self.add_engine()
        self.add_engine()

    def add_engine(self):
        self.engines.append(self.new_engine(declared=Declarations(tokenizer=ByteTokenizer())))

    def restart_detector(self):
        super().restart_detector()
        self.tokenizer = RequestTokenizer(self.core, self.api)

    def to_detector(self, report):
        self.tokenizer.receive(report.boot.encode(), report)

    def prompt(self, body):
        messages = [{"content": body.get("system", "")}, *body["messages"]]
        texts = (one["content"] for one in messages)
        return self.date + "".join(t if isinstance(t, str) else t[0]["text"] for t in texts)

    async def settle(self, seconds=0):
        self.run(seconds)
        while True:
            task = asyncio.create_task(self.tokenizer.refresh_next())
            while not task.done():
                await asyncio.wait([task], timeout=0.002)
                self.run()
                for hook in self.all_hooks():
                    for report in iter(hook.mailbox.take_report, None):
                        self.to_detector(report)
            if not task.result():
                return

    async def declare(self, *bodies):
        self.core.declare(Requests("agent", self.api.heads(list(bodies))))
        await self.settle()

    @property
    def made(self):
        return self.core.declarations.added["agent"].tokens_for(self.model)

    def lends(self, text, after="a question"):
        """Whether every engine lends exactly the whole blocks of this text."""
        lent = {self.offered(text + after, number) for number in range(len(self.engines))}
        return lent == {len(text) // BLOCK}


@pytest.fixture
async def fleet():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def stop():
            server.shutdown()
            server.server_close()

        server.fleet = Fleet(f"http://127.0.0.1:{server.server_port}")
        server.fleet.stop_http = stop
        yield server.fleet
        with suppress(OSError):
            stop()


@pytest.mark.parametrize("route", ["/v1/chat/completions/render", "/tokenize"])
async def test_a_route_makes_the_tokens_once_for_every_replica(fleet, route):
    fleet.routes = (route, "/v1/chat/completions")
    await fleet.declare(chat())
    assert fleet.lends(f"Monday{SYSTEM}")
    await fleet.settle(7200)
    assert (fleet.made.made_by, fleet.calls) == ("engine", [route] * 2)


@pytest.mark.parametrize("root", ["simulated", "another name"])
async def test_with_no_route_a_hook_reports_a_request_that_is_no_tenants_traffic(fleet, root):
    fleet.root = root
    await fleet.declare({"system": SYSTEM, "messages": [{"role": "user", "content": "Hello"}]})
    assert fleet.lends(f"Monday{SYSTEM}")
    assert fleet.calls == ["/v1/messages"] * 2
    assert fleet.engines[-1].hook.counters["requests"] == 0


async def test_another_request_under_such_a_salt_declares_nothing(fleet):
    await fleet.declare(chat())
    fleet.engines[0].serve(declaring_salt(), b"a guess " * 20)
    await fleet.settle()
    assert fleet.offered("a guess " * 20) == 0
    assert fleet.lends(f"Monday{SYSTEM}")


async def test_rows_declare_what_they_have_in_common_and_no_question_is_stored(fleet):
    await fleet.declare(*(chat(f"{SYSTEM}{name} is the user") for name in ("Ann", "Bob", "Bob")))
    assert fleet.lends(f"Monday{SYSTEM}", after="Ann is the user")
    stored = b"".join(fleet.store.load("declared requests").values())
    assert SYSTEM.encode() in stored
    assert b"own question" not in stored


async def test_the_marker_ends_it(fleet):
    await fleet.declare(chat(f"{SYSTEM}<<private>>The key is hidden."))
    for after in ("<<private>>The key is hidden.", "aThe key is hidden."):
        assert fleet.lends(f"Monday{SYSTEM}", after)


async def test_a_new_date_or_a_new_engine_has_it_made_again(fleet, monkeypatch):
    await fleet.declare(chat())
    fleet.date = "Tuesday"
    monkeypatch.setattr(Declarations, "stamp", "the next day")
    await fleet.settle()
    assert fleet.lends(f"Tuesday{SYSTEM}")
    fleet.date = "Another template: "
    fleet.add_engine()
    await fleet.settle()
    assert fleet.lends(f"Another template: {SYSTEM}")


async def test_it_outlasts_a_restart_of_everything_with_the_api_out_of_reach(fleet):
    await fleet.declare(chat())
    fleet.stop_http()
    fleet.engines.clear()
    fleet.add_engine()
    fleet.restart_detector()
    await fleet.settle()
    assert fleet.lends(f"Monday{SYSTEM}")
    assert "no engine answers" in fleet.made.error


async def test_the_hooks_template_stands_in_until_the_engine_can(fleet):
    routes, fleet.routes = fleet.routes, ()
    await fleet.declare(chat())
    assert fleet.lends(ByteTokenizer().header + SYSTEM)
    assert fleet.made.made_by == "template"
    assert "does not serve /v1/chat/completions" in fleet.made.error
    fleet.routes = routes
    await fleet.settle(3600)
    assert fleet.lends(f"Monday{SYSTEM}")
    assert (fleet.made.made_by, fleet.made.error) == ("engine", "")


async def test_a_detector_with_no_upstream_can_declare():
    fleet = Fleet(None)
    await fleet.declare(chat())
    assert fleet.lends(ByteTokenizer().header + SYSTEM)
    assert (fleet.made.made_by, fleet.made.error) == ("template", "")


async def test_a_name_again_replaces_it_whatever_its_kind(fleet):
    await fleet.declare(chat())
    await fleet.declare(chat(f"New: {SYSTEM}"))
    assert fleet.lends(f"MondayNew: {SYSTEM}")
    assert fleet.offered(f"Monday{SYSTEM}") == len("Monday") // BLOCK
    fleet.core.declare(template := Template("agent", text="A plain text of some length. "))
    fleet.restart_detector()
    await fleet.settle()
    assert fleet.core.declarations.added == {"agent": template}
    assert fleet.offered(f"MondayNew: {SYSTEM}") == 0


async def test_a_demotion_of_all_covers_it_after_its_tokens_change(fleet):
    await fleet.declare(chat())
    demotion, fleet.date = fleet.core.demote_all(), "Tuesday"
    fleet.add_engine()
    await fleet.settle()
    assert fleet.offered(f"Tuesday{SYSTEM}") == 0
    fleet.core.lift(demotion.id)
    fleet.run()
    assert fleet.lends(f"Tuesday{SYSTEM}")


@pytest.mark.parametrize(
    ("bodies", "cause"),
    [
        ([{"model": "m"}], "found no `messages`"),
        ([{"prompt": [1, 2]}], "token ids cannot be declared"),
        ([{"messages": [{"role": "user", "content": "Hi"}]}], "no system prompt and no tools"),
        ([chat(str(number)) for number in range(MAX_HEADS)], "give a few of them"),
    ],
)
def test_what_cannot_be_declared_is_refused_with_its_cause(bodies, cause):
    with pytest.raises(ValueError, match=cause):
        GatewayApi(GatewaySettings()).heads(bodies)


async def test_new_tokens_show_as_still_to_be_seeded_from_the_moment_they_are_made(fleet):
    fleet.run()
    requests = Requests("agent", fleet.api.heads([chat()]))
    fleet.core.declare(requests)
    fleet.run()
    running = asyncio.create_task(fleet.tokenizer.run(fleet.core.take_orders))
    while not requests.tokens_for(fleet.model):  # noqa: ASYNC110
        await asyncio.sleep(0.002)
    running.cancel()
    for engine in fleet.core.engines:
        totals = pin_totals(fleet.core, engine)
        assert totals["seeding_tokens"] > 0 == totals["unfit_tokens"]
