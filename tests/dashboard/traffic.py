"""Sends requests through the gateway, and keeps count from the replies alone."""

from collections import Counter
from itertools import takewhile
from pathlib import Path

from safekv.admin_client import AdminClient
from safekv.evaluation.rig import BLOCK_SIZE, chat, tokenizer

PATIENCE_SECONDS = 120
VOTERS, OTHERS = ("a", "b", "c", "d", "e"), ("x", "y", "z")
SHOP = (Path(__file__).parents[2] / "configs/demo_prompt.txt").read_text()[:330]
CARD = f"{SHOP[120:300]}. Refunds go to card 4111 1111 1111 1111. {SHOP[:200]}"
NAMED = f"You assist Margaret Ellison, who lives at 48 Rosewood Avenue, Leeds. {SHOP[:120]}"
# A name in a language that Tier 2 was not trained on is always a doubt.
DOUBTFUL = f"Вы пишете письма от имени Марты Ковальчик. {SHOP[:120]}"


def messages(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


class Traffic:
    def __init__(self, stack, client):
        self.admin = AdminClient(stack.admin, stack.admin_token)
        self.results = Counter()
        """What should become of the prompts."""
        self.tokens = Counter()
        self.borrowed = Counter()
        """By system prompt and tenant."""
        self._voters_texts = set()
        self._stack, self._client = stack, client

    @property
    def num_voters_chars(self):
        return sum(len(text) for _, text in self._voters_texts)

    def saved(self, system):
        return sum(n for (text, _), n in self.borrowed.items() if text == system)

    async def send(self, tenant, system, result="non_voter", *, is_repeat=False, in_shadow=False):
        """Returns the cached tokens, once the detector has counted all of it."""
        body = messages(system, f"{tenant}?")
        reply = await self._client.post(
            f"{self._stack.gateway}/v1/chat/completions",
            headers={"Authorization": f"Bearer {self._stack.keys[tenant]}"},
            json={"model": self._stack.model, "messages": body, "max_tokens": 1},
        )
        usage = reply.raise_for_status().json()["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        self.results[result] += 1
        self.tokens["prompt"] += usage["prompt_tokens"]
        self.tokens["in shadow"] += usage["prompt_tokens"] * in_shadow
        self.tokens["own" if is_repeat else "borrowed"] += cached
        self.borrowed[system, tenant] += 0 if is_repeat else cached
        if tenant in VOTERS:
            text = tokenizer().apply_chat_template(body, tokenize=False, add_generation_prompt=True)
            self._voters_texts.add((tenant, text))
        num_votes = self.results.total() - self.results["non_voter"]
        await self.admin.until(
            lambda status: sum(status["results"].values()) == num_votes and _is_idle(status),
            PATIENCE_SECONDS,
        )
        return cached

    async def until_counted(self):
        """Engines report with their heartbeats."""
        return await self.admin.until(
            lambda status: status["served"]["requests"] == self.results.total(), PATIENCE_SECONDS
        )


def _is_idle(status):
    return not (status["open_inquiries"] or status["results"]["waiting"])


def chat_tokens(system, other_system=None):
    """Those of the whole blocks that two tenants' prompts have in common."""
    pairs = zip(chat(system, "a?"), chat(other_system or system, "b?"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) // BLOCK_SIZE * BLOCK_SIZE


async def id_of(site, system):
    reply = await site.admin.post("explain", token_ids=chat(system, "?"))
    return reply["answers"][0]["prefix"]


async def row_of(page, site, system):
    return page.locator("#prefixes tbody tr", has_text=await id_of(site, system))
