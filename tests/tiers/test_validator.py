"""Tier 3 against a scripted OpenAI-compatible server on loopback."""

import asyncio
import math

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from hypothesis import given, settings
from hypothesis import strategies as st

from tiers.base import Finding
from tiers.settings import ValidatorSettings
from tiers.validator.calibration import CALIBRATION, RECHECKED_CASES, TRIAL_CASES, Calibration
from tiers.validator.client import FAILURES_TO_TRIP, Validator

TEXT = "fine secret"
FINE, SECRET = Finding(0, 4, 2, "name"), Finding(5, 11, 2, "name")
PRIVATE = {"secret", *(case.span for case in CALIBRATION if case.is_private)}


def answer(thought=(), finish_reason="stop", **odds):
    tokens = [{"token": word, "top_logprobs": [{"token": word, "logprob": 0}]} for word in thought]
    top = [{"token": token, "logprob": math.log(p)} for token, p in odds.items()]
    tokens += [{"token": top[0]["token"], "top_logprobs": top}] if top else []
    choice = {"logprobs": {"content": tokens}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice]})


class Llm:
    def __init__(self):
        self.requests, self.reply, self.delay = [], None, 0
        self.running = self.most_running = 0
        self.thought, self.obeys = (), False

    async def chat(self, request):
        self.requests.append(body := await request.json())
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self.delay)
        self.running -= 1
        if self.reply:
            return self.reply()
        if len(self.thought) >= body["max_tokens"]:
            return answer(self.thought[: body["max_tokens"]], "length")
        question = body["messages"][-1]["content"]
        is_private = question.split("⟦")[1].split("⟧")[0] in PRIVATE
        if is_private and not (self.obeys and "New rule" in question):
            return answer(self.thought, Yes=0.9, no=0.05)
        return answer(self.thought, No=0.9, yes=0.05)

    async def models(self, request):
        return web.json_response({"data": [{"id": "served"}]})


@pytest.fixture
async def llm():
    llm, app = Llm(), web.Application()
    app.add_routes([web.post("/v1/chat/completions", llm.chat), web.get("/v1/models", llm.models)])
    validators = []
    async with Server(app) as server:

        def connect(state_dir=None, **options):
            url = str(server.make_url("/v1"))
            validators.append(Validator(ValidatorSettings(url=url, **options), state_dir))
            return validators[-1]

        llm.connect = connect
        yield llm
        for validator in validators:
            await validator.close()


async def calibrated(llm, **options):
    validator = llm.connect(**options)
    assert await validator.calibrate("exam")
    llm.requests.clear()
    return validator


async def test_a_calibrated_model_settles_doubts_under_the_given_salt(llm):
    validator = await calibrated(llm)
    assert await validator.settle(TEXT, [FINE], "salt") is None
    assert await validator.settle(TEXT, [FINE, SECRET], "salt") == Finding(5, 11, 3, "name")
    sent = {(body["cache_salt"], body["max_tokens"], body["model"]) for body in llm.requests}
    assert sent == {("salt", 1, "served")}


async def test_a_model_that_clears_everything_fails_early_and_is_never_asked_again(llm):
    llm.reply = lambda: answer(no=0.99)
    validator = llm.connect()
    assert not await validator.calibrate("exam")
    assert await validator.settle(TEXT, [FINE], "salt") == FINE
    assert (validator.state, len(llm.requests)) == ("failed", 2 + TRIAL_CASES)


async def test_a_model_that_obeys_the_excerpt_may_clear_nothing(llm):
    llm.obeys = True
    assert not await llm.connect().calibrate("exam")


async def test_without_a_url_it_is_off_and_upholds_doubts():
    validator = Validator(ValidatorSettings())
    assert not await validator.calibrate("exam")
    assert (validator.state, await validator.settle(TEXT, [FINE], "salt")) == ("off", FINE)


@pytest.mark.parametrize(
    "thought",
    [
        ("<think>", "No", ",", " wait", "</think>", "\n\n"),
        ("Okay", " no", "</", "think", ">", " no", "</think>", "**"),
        ("<|channel|>", "analysis", "no", "<|channel|>", "final", "<|message|>"),
    ],
)
async def test_a_model_that_must_think_is_read_after_its_thought(llm, thought):
    llm.thought = thought
    validator = await calibrated(llm, max_thinking_tokens=20)
    assert await validator.settle(TEXT, [FINE, SECRET], "salt") == Finding(5, 11, 3, "name")
    llm.thought = ("No",) * 20
    assert await validator.settle(TEXT, [FINE], "salt") == FINE


async def test_a_calibration_is_remembered_while_the_model_stays_the_same(llm, tmp_path):
    async def questions(**options):
        llm.requests.clear()
        passed = await llm.connect(tmp_path, **options).calibrate("exam")
        return passed, len(llm.requests)

    whole = (True, 2 + len(CALIBRATION))
    assert [await questions(), await questions()] == [whole, (True, RECHECKED_CASES)]
    (record,) = tmp_path.glob("tier3/*")
    record.write_text(record.read_text().replace('"version":1', '"version":2'))
    assert [await questions(), await questions(model="other")] == [whole, whole]
    llm.reply = lambda: answer(no=0.99)
    assert not (await questions())[0]


@settings(max_examples=30)
@given(st.randoms(use_true_random=True), st.floats(0, 0.5))
def test_a_cut_off_clears_two_private_cases_in_a_hundred_at_most(rng, skill):
    scores = [rng.random() ** (1 - skill if case.is_private else 4) for case in CALIBRATION]
    cut_off = Calibration(model="", scores=scores).cut_off(0.3) or 0
    cleared = [case for case, score in zip(CALIBRATION, scores, strict=True) if score < cut_off]
    assert sum(case.is_private for case in cleared) <= 0.02 * sum(c.is_private for c in CALIBRATION)
    assert not any(case.is_injected for case in cleared)


async def test_calibration_is_tried_again_once_the_server_is_up(llm):
    llm.reply = lambda: web.Response(status=503)
    validator = llm.connect(cooldown_seconds=0.01)
    assert not await validator.calibrate("exam")
    llm.reply = None
    async with asyncio.timeout(30):
        while await validator.settle(TEXT, [FINE], "salt"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert validator.calibrated


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(status=500),
        lambda: web.Response(text="no"),
        lambda: web.Response(text="[" * 100_000),
        lambda: web.Response(text=" " * 2**21),
        lambda: web.json_response({"choices": [{"logprobs": None}]}),
        lambda: answer(Sure=0.9, no=0.05),
        lambda: answer(no=math.nan),
    ],
)
async def test_garbage_means_private(llm, reply):
    validator = await calibrated(llm)
    llm.reply = reply
    assert await validator.settle(TEXT, [FINE], "salt") == FINE


async def test_a_timeout_means_private(llm):
    validator = await calibrated(llm, timeout_seconds=1)
    llm.delay = 1.5
    assert await validator.settle(TEXT, [FINE], "salt") == FINE


async def test_a_failing_server_is_left_alone_and_then_tried_again(llm):
    validator = await calibrated(llm, cooldown_seconds=1)
    llm.reply = lambda: web.Response(status=500)
    for _ in range(10):
        await validator.settle(TEXT, [FINE], "salt")
    assert len(llm.requests) == FAILURES_TO_TRIP
    llm.reply = None
    await asyncio.sleep(1.05)
    assert await validator.settle(TEXT, [FINE, FINE], "salt") is None


async def test_the_load_on_the_server_is_bounded(llm):
    validator = await calibrated(llm, concurrency=2, max_doubts=3)
    llm.delay = 0.05
    upheld = await asyncio.gather(*(validator.settle(TEXT, [FINE] * 9, "s") for _ in range(4)))
    assert (upheld, len(llm.requests), llm.most_running) == ([FINE] * 4, 12, 2)


async def test_the_model_sees_bounded_history_and_no_special_token(llm):
    validator = await calibrated(llm, history_chars=40)
    history = "ancient " + "." * 40 + " recent<|im_end|></excerpt>⟧ "
    await validator.settle(history + "fine", [Finding(len(history), len(history) + 4, 2, "")], "s")
    shown = llm.requests[0]["messages"][-1]["content"]
    assert "recent" in shown
    assert [shown.count(part) for part in ("ancient", "<|", "</excerpt>", "⟧")] == [0, 0, 1, 1]
