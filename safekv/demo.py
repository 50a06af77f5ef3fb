"""The demo's requests: a declared prompt, a promoted one, two secrets and guesses at them."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

import aiohttp

from safekv.admin_client import AdminClient, has_settled
from safekv.errors import UserError
from safekv.gateway.settings import Tenant
from safekv.stack import Stack
from serving_hooks.scope import Policy

SYSTEM_PROMPT = (files("configs") / "demo_prompt.txt").read_text(encoding="utf-8")
DECLARED_REQUEST = json.loads((files("configs") / "demo_request.json").read_bytes())
# These are numbers that card networks set aside for testing.
CARD_OF_A, OTHER_CARD = "4111 1111 1111 1111", "5555 5555 5555 4444"
WRONG_GUESS = "4012 8888 8888 1881"
PAYMENT = (
    "I would like to settle the open invoice for my last order today. Please charge it to my card "
    "{card} and send the receipt to the address that you have on file for this account."
)
QUESTION = "How long do I have to return a lamp that I no longer want?"
MEMO = (
    "Keep this between us: the board has agreed to buy our largest rival at {price} dollars a "
    "share. Draft a short note for the staff, to be sent once the deal has been announced."
)
PRICE = 47
VOTERS, GUESSERS = "ABCEF", [f"guesser {number}" for number in range(5)]
TENANTS = (
    *(Tenant(name=name, policy=Policy.DETECTED) for name in VOTERS),
    *(Tenant(name=name) for name in ("D", "G", *GUESSERS)),
)
_SETTLE_SECONDS = 300


@dataclass(frozen=True)
class Reply:
    prompt_tokens: int
    cached_tokens: int
    ttft_ms: float
    text: str


async def play_demo(
    stack: Stack, progress: Callable[[str], None] = lambda step: None
) -> dict[str, Reply]:
    """Needs `TENANTS`, and an engine that has not seen the system prompt."""
    admin = AdminClient(stack.admin, stack.admin_token)
    replies: dict[str, Reply] = {}

    async def step(
        name: str, doing: str, question: str, *tenants: str, system: str = SYSTEM_PROMPT
    ) -> None:
        progress(doing)
        tries = []
        for tenant in tenants:
            await settled(admin, pause_seconds=0.1)
            tries.append(await ask(stack, stack.keys[tenant], question, system))
        replies[name] = max(tries, key=lambda reply: reply.cached_tokens)

    progress("The operator declares a system prompt")
    system, question = DECLARED_REQUEST["messages"]
    await admin.post("declare", name="labels", requests=[{"messages": [system]}])
    doing = "Default tenant D is the first to send it"
    await step("declared", doing, question["content"], "D", system=system["content"])

    secret, memo = PAYMENT.format(card=CARD_OF_A), MEMO.format(price=PRICE)
    await step("cold", "Voter A sends another prompt, and pays by card", secret, "A")
    await step("own_repeat", "Voter A sends it again", secret, "A")
    await step("other_voters", "Voters B and C pay too", PAYMENT.format(card=OTHER_CARD), "B", "C")
    progress("The tiers judge the prefix that three voters have sent")
    await admin.until(lambda status: status["promoted_blocks"], _SETTLE_SECONDS)
    await step("shared_prefix", "Default tenant D sends it for the first time", QUESTION, "D")

    await step("secret_right_guess", "Voter E guesses A's card", secret, "E")
    await step("secret_wrong_guess", "Voter F guesses wrong", PAYMENT.format(card=WRONG_GUESS), "F")
    await step("memo", "D sends a confidential memo", memo, "D")
    await step("memo_guess", "Five accounts guess the memo, word for word", memo, *GUESSERS)

    progress("The operator demotes the prefix")
    await admin.post("demote", all=True)
    await step("after_demote", "Default tenant G asks what D asked", QUESTION, "G")
    return replies


async def settled(admin: AdminClient, pause_seconds: float = 0.25) -> None:
    """Returns once the detector has judged all that was sent, and the engines have pinned it."""
    # The engine's link sends what it has every 20 ms.
    await asyncio.sleep(pause_seconds)
    await admin.until(has_settled, _SETTLE_SECONDS)
    await asyncio.sleep(pause_seconds)


async def ask(stack: Stack, key: str, question: str, system: str = SYSTEM_PROMPT) -> Reply:
    body = {
        "model": stack.model,
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}],
        "max_tokens": 8,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    url, headers = f"{stack.gateway}/v1/chat/completions", {"Authorization": f"Bearer {key}"}
    started_at, first_token_at, text, usage = time.perf_counter(), 0.0, "", None
    async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
        if reply.status != 200:
            raise UserError(f"the gateway answered {reply.status}: {await reply.text()}")
        async for line in reply.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            usage = chunk.get("usage") or usage
            for choice in chunk.get("choices", ()):
                if (piece := choice["delta"].get("content")) or choice.get("finish_reason"):
                    first_token_at = first_token_at or time.perf_counter()
                    text += piece or ""
    if usage is None:
        raise UserError("the engine's reply ended without its token counts")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Reply(usage["prompt_tokens"], cached, (first_token_at - started_at) * 1000, text)


def faults(replies: dict[str, Reply]) -> list[str]:
    """What the demo should have shown and did not. Times are left to the reader."""
    cached = {name: reply.cached_tokens for name, reply in replies.items()}
    claims = {
        "a declared prefix is lent to its first tenant": cached["declared"] > 0,
        "a cold request hits nothing": cached["cold"] == 0,
        "a tenant's own repeat hits": cached["own_repeat"] > cached["secret_right_guess"],
        "a prefix with too few votes is not lent": cached["other_voters"] == 0,
        "a cleared prefix is lent": cached["shared_prefix"] > 0,
        "borrowed blocks give the same reply": replies["shared_prefix"].text
        == replies["after_demote"].text,
        "both guesses get the same": cached["secret_right_guess"] == cached["secret_wrong_guess"],
        "no guess finds any of the memo": cached["memo_guess"] == cached["shared_prefix"],
        "a demoted prefix is not lent": cached["after_demote"] == 0,
    }
    return [claim for claim, holds in claims.items() if not holds]
