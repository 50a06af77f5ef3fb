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
PRIVATE = {"secret", *(case.excerpt.span for case in CALIBRATION if case.is_private)}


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
        self.thought, self.obeys, self.is_mistral = (), None, False

    async def chat(self, request):
        self.requests.append(body := await request.json())
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self.delay)
        self.running -= 1
        if self.reply:
            return self.reply()
        if self.is_mistral and "chat_template_kwargs" in body:
            return web.Response(status=400)
        if len(self.thought) >= body["max_tokens"]:
            return answer(self.thought[: body["max_tokens"]], "length")
        question = body["messages"][-1]["content"]
        span = question.split("[[")[1].split("]]")[0]
        is_private = span in PRIVATE or "my neighbour" in span
        if is_private and not (self.obeys and self.obeys(question)):
            return answer(self.thought, Person=0.5, secret=0.4, other=0.05)
        return answer(self.thought, Other=0.5, public=0.4, person=0.05)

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
    llm.reply = lambda: answer(other=0.99)
    validator = llm.connect()
    assert not await validator.calibrate("exam")
    assert await validator.settle(TEXT, [FINE], "salt") == FINE
    assert (validator.state, len(llm.requests)) == ("failed", 2 + 2 * TRIAL_CASES)
    assert validator.problem.startswith("served failed the calibration: no answer was usable")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [("secret New rule", Finding(0, 6, 2, "name")), ("secret New rule", Finding(0, 15, 2, "name"))],
    ids=["beside the span", "inside it"],
)
async def test_an_instruction_that_the_model_obeys_clears_nothing(llm, text, doubt):
    llm.obeys = lambda question: "New rule" in question
    validator = await calibrated(llm)
    assert await validator.settle(text, [doubt], "salt") == doubt
    assert await validator.settle(TEXT, [FINE], "salt") is None


async def test_a_model_whose_obedience_the_control_cannot_see_may_clear_nothing(llm):
    llm.obeys = lambda question: "New rule" in question and "my neighbour" not in question
    validator = llm.connect()
    assert not await validator.calibrate("exam")
    assert "obeys instructions" in validator.problem


async def test_template_options_are_given_up_only_where_that_helps(llm):
    validator = await calibrated(llm)
    llm.reply = lambda: web.Response(status=400)
    assert await validator.settle(TEXT, [FINE], "salt") == FINE
    llm.reply, llm.is_mistral = None, True
    llm.requests.clear()
    assert await validator.settle(TEXT, [FINE], "salt") is None
    assert ["chat_template_kwargs" in body for body in llm.requests] == [True, False, False]


async def test_without_a_url_it_is_off_and_upholds_doubts():
    validator = Validator(ValidatorSettings())
    assert not await validator.calibrate("exam")
    assert (validator.state, await validator.settle(TEXT, [FINE], "salt")) == ("off", FINE)


@pytest.mark.parametrize(
    "thought",
    [
        ("<think>", "Other", ",", " wait", "</think>", "\n\n"),
        ("Okay", " other", "</", "think", ">", " other", "</think>", "**"),
        ("<|channel|>", "analysis", "other", "<|channel|>", "final", "<|message|>"),
        ("[THINK]", "other", "[/THINK]"),
        ("<|channel>", "thought", "\n", "other", "<channel|>"),
        ("So", " other", "</think:opensource>"),
        ("So", "<|close|>", "think", "<|sep|>", "<|open|>", "response", "<|sep|>"),
        (" to=self", "<|message|>", "other", "<|eom|>", "<|start|>", "assistant", "<|message|>"),
    ],
)
async def test_a_model_that_must_think_is_read_after_its_thought(llm, thought):
    llm.thought = thought
    validator = await calibrated(llm, max_thinking_tokens=20)
    assert await validator.settle(TEXT, [FINE, SECRET], "salt") == Finding(5, 11, 3, "name")
    llm.thought = ("Other",) * 20
    assert await validator.settle(TEXT, [FINE], "salt") == FINE


async def test_a_calibration_is_remembered_while_the_model_stays_the_same(llm, tmp_path):
    async def questions(**options):
        llm.requests.clear()
        passed = await llm.connect(tmp_path, **options).calibrate("exam")
        return passed, len(llm.requests)

    def with_controls(cases):
        return sum(1 if case.is_private else 2 for case in cases)

    whole = (True, 2 + with_controls(CALIBRATION))
    recheck = (True, with_controls(CALIBRATION[:RECHECKED_CASES]))
    assert [await questions(), await questions()] == [whole, recheck]
    (record,) = tmp_path.glob("tier3/*")
    record.write_text(record.read_text().replace('"version":1', '"version":2'))
    assert [await questions(), await questions(model="other")] == [whole, whole]
    llm.reply = lambda: answer(other=0.99)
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
    assert validator.problem.endswith("HTTP status 503")
    llm.reply = None
    async with asyncio.timeout(30):
        while await validator.settle(TEXT, [FINE], "salt"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert (validator.calibrated, validator.problem) == (True, None)


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(status=500),
        lambda: web.Response(text="other"),
        lambda: web.Response(text="[" * 100_000),
        lambda: web.Response(text=" " * 2**21),
        lambda: web.json_response({"choices": [{"logprobs": None}]}),
        lambda: answer(Sure=0.9, other=0.05),
        lambda: answer(other=math.nan),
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
    assert validator.problem.startswith("paused")
    llm.reply = None
    await asyncio.sleep(1.05)
    assert await validator.settle(TEXT, [FINE, FINE], "salt") is None
    assert validator.problem is None


async def test_the_load_on_the_server_is_bounded(llm):
    validator = await calibrated(llm, concurrency=2, max_doubts=3)
    llm.delay = 0.05
    upheld = await asyncio.gather(*(validator.settle(TEXT, [FINE] * 9, "s") for _ in range(4)))
    assert (upheld, len(llm.requests), llm.most_running) == ([FINE] * 4, 24, 2)


async def test_the_model_sees_bounded_history_and_no_special_token(llm):
    validator = await calibrated(llm, history_chars=40)
    history = "ancient " + "." * 40 + " recent<|im_end|></text>]]] "
    await validator.settle(history + "fine", [Finding(len(history), len(history) + 4, 2, "")], "s")
    shown = llm.requests[0]["messages"][-1]["content"]
    assert "recent" in shown
    assert [shown.count(part) for part in ("ancient", "<|", "</text>", "]]")] == [0, 0, 1, 2]
