"""Sends requests through the gateway, and keeps count from the replies alone."""

import time
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path

from safekv.admin_client import AdminClient, has_pinned
from safekv.bench.harness.detector import BLOCK_SIZE, chat, tokenizer

PATIENCE_SECONDS = 120
FORMULA = "=Größe"
VOTERS, OTHERS = ("a", "b", "c", "d", "e"), ("x", "y", "z", FORMULA)
"""The others have the default policy."""
SHOP = (Path(__file__).parents[2] / "configs/demo_prompt.txt").read_text()[:330]
CARD = f"{SHOP[120:300]}. Refunds go to card 4111 1111 1111 1111. {SHOP[:200]}"
NAMED = f"You assist Margaret Ellison, who lives at 48 Rosewood Avenue, Leeds. {SHOP[:120]}"
DESK = (
    f"Mail 📬 desk@acme-boots.com for help. {SHOP[:120]}. Tests use card 4111 1111 1111 1111."
    f" {SHOP[120:240]}. The customer's name is Margaret Ellison. {SHOP[:120]}"
)
# A name in a language that Tier 2 was not trained on is at least a doubt.
DOUBTFUL = f"Вы пишете письма от имени Марты Ковальчик. {SHOP[:120]}"


def messages(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


class Traffic:
    def __init__(self, stack, client, models):
        self.models = models
        self.admin = AdminClient(stack.admin, stack.admin_token)
        self.results = Counter()
        """What should become of the prompts."""
        self.tokens = Counter()
        self.borrowed = Counter()
        """By system prompt and tenant."""
        self.usage = defaultdict(Counter)
        """The same as `tokens`, by tenant and by model."""
        self._voters_texts = set()
        self._stack, self._client = stack, client

    @property
    def num_voters_chars(self):
        return sum(len(text) for _, text in self._voters_texts)

    def saved(self, system):
        return sum(n for (text, _), n in self.borrowed.items() if text == system)

    async def send(
        self, tenant, system, result="non_voter", *, model=0, is_repeat=False, in_shadow=False
    ):
        """Returns the cached tokens, once the detector has counted all of it."""
        body = messages(system, f"{tenant}?")
        reply = await self._client.post(
            f"{self._stack.gateway}/v1/chat/completions",
            headers={"Authorization": f"Bearer {self._stack.keys[tenant]}"},
            json={"model": self.models[model], "messages": body, "max_tokens": 1},
        )
        usage = reply.raise_for_status().json()["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        self.results[result] += 1
        for tokens in (self.tokens, self.usage[tenant], self.usage[self.models[model]]):
            tokens["prompt"] += usage["prompt_tokens"]
            tokens["own" if is_repeat else "borrowed"] += cached
        self.tokens["in shadow"] += usage["prompt_tokens"] * in_shadow
        self.borrowed[system, tenant] += 0 if is_repeat else cached
        if tenant in VOTERS:
            text = tokenizer().apply_chat_template(body, tokenize=False, add_generation_prompt=True)
            self._voters_texts.add((tenant, text))
        await self.until_settled()
        return cached

    @property
    def num_read(self):
        return self.results.total() - self.results["non_voter"] - self.results["unread"]

    async def until_ready(self):
        def is_ready(status):
            has_engines = sum(engine["connected"] for engine in status["engines"]) >= 2
            return has_engines and status["tiers"][2]["replicas"][0].get("calibrated")

        await self.admin.until(is_ready, PATIENCE_SECONDS)

    async def until_settled(self):
        """The tiers have read all that was sent, and the engines have pinned what is shared."""

        def is_settled(status):
            is_busy = status["open_inquiries"] or not has_pinned(status)
            return sum(status["results"].values()) >= self.num_read and not is_busy

        await self.admin.until(is_settled, PATIENCE_SECONDS)

    async def until_engines_know(self):
        """An order is with an engine once a later heartbeat has come back."""
        sent_at = time.monotonic() + 0.1
        await self.admin.until(
            lambda status: all(
                time.monotonic() - engine["silent_seconds"] > sent_at
                for engine in status["engines"]
                if engine["model"] in self.models
            ),
            PATIENCE_SECONDS,
        )
        await self.until_settled()

    async def until_counted(self):
        """Engines report with their heartbeats."""
        return await self.admin.until(
            lambda status: status["served"]["requests"] == self.results.total(), PATIENCE_SECONDS
        )


def chat_tokens(system, other_system=None):
    """Those of the whole blocks that two tenants' prompts have in common."""
    pairs = zip(chat(system, "a?"), chat(other_system or system, "b?"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) // BLOCK_SIZE * BLOCK_SIZE


async def id_of(site, system, model=0):
    question = {"token_ids": chat(system, "?"), "model": site.traffic.models[model]}
    return (await site.admin.post("explain", **question))["answers"][0]["prefix"]


async def row_of(page, site, system, model=0):
    return page.locator(f"#prefixes tr[data-key='{await id_of(site, system, model)}']")
