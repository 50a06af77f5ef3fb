"""Every count of cached tokens here is read from vLLM's own metrics."""

import asyncio
import json
from itertools import count

import aiohttp
import httpx
import pytest

from safekv import demo
from safekv.admin_client import AdminClient
from safekv.bench.vllm.server import launch
from safekv.errors import UserError
from serving_hooks.scope import Policy, derive_salt
from tests.vllm.tenants import SALT_OF_A, SALT_SECRET, is_seeded

_PARAGRAPHS = demo.SYSTEM_PROMPT.split("\n\n")[2:]
_unused = count()


@pytest.fixture
def text():
    """About 150 harmless tokens, with a start that no other test sends."""
    turn, place = divmod(next(_unused), len(_PARAGRAPHS))
    return "Rules. " * turn + _PARAGRAPHS[place]


class Caller:
    def __init__(self, server, stack):
        self.server, self.stack = server, stack
        self.admin = AdminClient(stack.admin, stack.admin_token)

    async def ask(self, tenant, route="completions", **body):
        """Through the gateway, or with no tenant straight at the engine. Keeps the `reply`."""
        await demo.settled(self.admin)
        url = self.stack.gateway if tenant else self.server.url
        key = self.stack.keys[tenant] if tenant else "none"
        body = {"model": self.server.model, "max_tokens": 1, "temperature": 0} | body
        before = self.server.counters()
        async with httpx.AsyncClient(timeout=300, trust_env=False) as client:
            headers = {"Authorization": f"Bearer {key}"}
            reply = await client.post(f"{url}/v1/{route}", json=body, headers=headers)
        assert reply.status_code == 200, reply.text
        self.reply = reply.json()
        return (await counted_since(self.server, before)).cached_tokens

    async def promote(self, **body):
        before = (await self.admin.get("status"))["promoted_blocks"]
        assert [await self.ask(tenant, **body) for tenant in "ABC"] == [0, 0, 0]
        await self.admin.until(lambda s: s["promoted_blocks"] > before and is_seeded(s), 300)


async def counted_since(server, before):
    while not (moved := server.counters() - before).first_tokens:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return moved


@pytest.fixture
def caller(vllm_server, stack):
    return Caller(vllm_server, stack)


async def test_the_demo(vllm_server, stack, monkeypatch):
    ask = demo.ask

    async def ask_and_count(*arguments):
        before = vllm_server.counters()
        reply = await ask(*arguments)
        assert (await counted_since(vllm_server, before)).cached_tokens == reply.cached_tokens
        return reply

    monkeypatch.setattr(demo, "ask", ask_and_count)
    told = await demo.play_demo(stack)
    admin = AdminClient(stack.admin, stack.admin_token)
    for demotion in (await admin.get("demotions"))["demotions"]:
        await admin.post("lift", id=demotion["id"])

    assert demo.faults(told) == []
    cached = {name: reply.cached_tokens for name, reply in told.items()}
    size = vllm_server.block_size
    assert cached["own_repeat"] == (told["cold"].prompt_tokens - 1) // size * size
    assert cached["shared_prefix"] > 0.9 * told["shared_prefix"].prompt_tokens
    assert cached["secret_right_guess"] == cached["secret_wrong_guess"] < cached["own_repeat"]
    assert told["cold"].text == told["own_repeat"].text == told["secret_right_guess"].text != ""


async def test_no_number_of_accounts_finds_a_default_tenants_memo(caller, text):
    def memo(price):
        return f"{text}\n{demo.MEMO.format(price=price)} {'That is all. ' * 12}"

    await caller.promote(prompt=f"{text}\n")
    borrowed = await caller.ask("D", prompt=memo(47))
    assert 0 < borrowed < await caller.ask("D", prompt=memo(47))
    assert await caller.ask("G", prompt=memo(48)) == borrowed
    # If the victim's copy were a vote, those of E and F would complete a quorum.
    for guesser in ("E", "F", *demo.GUESSERS, "A"):
        assert await caller.ask(guesser, prompt=memo(47)) == borrowed


async def test_the_detector_sees_this_engine(caller, vllm_server):
    (engine,) = (await caller.admin.get("status"))["engines"]
    assert (engine["model"], engine["block_size"]) == (vllm_server.model, vllm_server.block_size)
    assert engine["connected"]
    assert "hook_faults" not in engine["counters"]


async def test_borrowed_blocks_give_the_same_greedy_output(caller, text):
    await caller.promote(prompt=text)
    question = {"prompt": f"{text}\nIn short,", "max_tokens": 24}
    assert await caller.ask(None, **question) == 0
    (computed,) = caller.reply["choices"]
    assert await caller.ask("D", **question) > 0
    assert caller.reply["choices"][0]["text"] == computed["text"] != ""


async def test_parallel_samples_and_beams_borrow(caller, text):
    await caller.promote(prompt=text)
    borrowed = await caller.ask("D", prompt=text)
    assert await caller.ask("G", prompt=text, n=3, temperature=1) == 3 * borrowed > 0

    beams = {"prompt": text, "use_beam_search": True, "n": 2, "max_tokens": 3}
    assert await caller.ask(None, **beams) == 0
    computed = caller.reply["choices"]
    offered = (await caller.admin.get("status"))["outcomes"]
    assert await caller.ask("E", **beams) == 5 * borrowed
    assert caller.reply["choices"] == computed
    await demo.settled(caller.admin)
    assert (await caller.admin.get("status"))["outcomes"] == offered


def _tool_turn(text):
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
    ]
    return {"route": "chat/completions", "messages": messages}


def _two_prompts(text):
    return {"prompt": ["Hello", text]}


@pytest.mark.parametrize("path", [_tool_turn, _two_prompts])
async def test_no_path_in_the_engine_loses_the_salt(caller, text, path):
    assert [await caller.ask(tenant, **path(text)) for tenant in "AB"] == [0, 0]
    assert await caller.ask("A", **path(text)) > 0


async def test_requests_that_lost_their_salt_do_not_meet(caller, text):
    assert [await caller.ask(None, prompt=text) for _ in range(2)] == [0, 0]
    assert await caller.ask(None, prompt=text, cache_salt="own") == 0
    assert await caller.ask(None, prompt=text, cache_salt="own") > 0


async def test_a_request_on_an_adapter_keeps_its_own_cache_and_borrows_nothing(caller, text):
    await caller.promote(prompt=text)
    assert [await caller.ask(tenant, prompt=text, model="legal") for tenant in "DG"] == [0, 0]
    assert await caller.ask("D", prompt=text, model="legal") > 0
    assert await caller.ask("G", prompt=text) > 0


async def test_after_a_cache_reset_the_idle_engine_seeds_again(caller, text, vllm_server):
    def seeded(status):
        return status["engines"][0]["counters"]["seed_tokens"]

    await caller.promote(prompt=text)
    borrowed, before = await caller.ask("D", prompt=text), await caller.admin.get("status")
    async with httpx.AsyncClient(timeout=60, trust_env=False) as client:
        (await client.post(f"{vllm_server.url}/reset_prefix_cache")).raise_for_status()
    await caller.admin.until(lambda s: seeded(s) > seeded(before) and is_seeded(s), 300)
    assert await caller.ask("G", prompt=text) == borrowed > 0


async def test_an_adapter_named_like_a_salt_reaches_nothing(caller, text):
    assert await caller.ask("A", prompt=text) == 0
    assert await caller.ask(None, prompt=text, model=SALT_OF_A) == 0
    assert await caller.ask("B", prompt=text, model=SALT_OF_A) == 0
    assert await caller.ask(None, prompt=text, cache_salt=SALT_OF_A) > 0


async def test_the_engine_accepts_ten_thousand_derived_salts(vllm_server):
    salts = [
        derive_salt(
            SALT_SECRET.encode(), f"tenant:{n}/@", user=f"ü\\{n}", policy=list(Policy)[n % 3]
        )
        for n in range(10_000)
    ]
    async with aiohttp.ClientSession(vllm_server.url) as session:

        async def status(route, salt):
            body = {"prompt": [1], "max_tokens": 1, "cache_salt": salt}
            async with session.post(route, json=body) as reply:
                await reply.read()
                return reply.status

        # Rendering puts a request through all of vLLM's checks, and spares the CPU the model.
        for route, chosen in (("/v1/completions/render", salts), ("/v1/completions", salts[:200])):
            assert await status(route, "a/b") == 400
            for start in range(0, len(chosen), 100):
                batch = (status(route, salt) for salt in chosen[start : start + 100])
                assert set(await asyncio.gather(*batch)) == {200}


def test_the_log_says_what_the_hook_does_and_holds_no_prompt(vllm_server, stack):
    log = vllm_server.log.read_text()
    assert "SafeKV shares what the detector at" in log
    assert "SafeKV is linked to the detector" in log
    assert "SafeKV fault" not in log
    assert demo.CARD_OF_A not in log


def test_a_connector_that_ignores_the_salt_stops_the_start(link, tmp_path):
    connector = {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(tmp_path)},
    }
    options = ["--load-format=dummy", f"--kv-transfer-config={json.dumps(connector)}"]
    with launch(detector=link, options=options) as server:
        with pytest.raises(UserError, match="did not start"):
            server.wait_until_ready()
        assert "refuses to start: the KV connector ExampleConnector" in server.log.read_text()
