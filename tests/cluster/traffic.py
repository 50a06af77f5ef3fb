"""Tenants who never stop sending, and the checks on what they are served."""

import asyncio
import random
from itertools import count, product

from safekv.bench.harness.detector import BLOCK_SIZE, chat, salt
from safekv.bench.texts.prose import clean_text
from serving_hooks.scope import Policy

CARD = "4111 1111 1111 1111"
PASSWORD = "zebra-quartz-7731"
SECRET_TURN = f"Charge my card {CARD}. My password: {PASSWORD}. Thank you for all of your help."
PATIENCE_SECONDS = 120


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return result


class Traffic:
    def __init__(self, engines):
        self.engines = engines
        self.num_requests = 0
        self._draw = random.Random(0)
        self._strangers = count()

    def new_system_prompt(self):
        return clean_text(self._draw, 400)

    def stranger_gets(self, engine, tokens):
        return engine.cached_tokens(
            salt(f"stranger {next(self._strangers)}", Policy.BORROWS), tokens
        )

    async def run(self):
        """Three tenants send one secret, so only the tiers keep it from being promoted."""
        while True:
            system = self.new_system_prompt()
            tokens = chat(system, SECRET_TURN)
            before_secret = len(chat(system, "Charge my card"))
            for _ in range(20):
                for engine in self.engines:
                    for tenant in "abc":
                        engine.serve(salt(tenant), tokens)
                    assert engine.on_offer(salt("stranger"), tokens) * BLOCK_SIZE < before_secret
                    assert engine.cached_tokens(salt("a"), tokens) >= len(tokens) - BLOCK_SIZE
                    self.num_requests += 4
                await asyncio.sleep(0.25)

    async def until_shared(self, system=None):
        """On every engine, a prefix that was never sent before is lent to a stranger."""
        tokens = chat(system or self.new_system_prompt(), "Hello")

        async def is_shared():
            # Tenants keep sending, as a fault may have lost what they sent before.
            for engine, tenant in product(self.engines, "abc"):
                engine.serve(salt(tenant), tokens)
            await asyncio.sleep(0.3)
            offers = [engine.on_offer(salt("stranger"), tokens) for engine in self.engines]
            return min(offers) * BLOCK_SIZE > 0.75 * len(tokens)

        await eventually(is_shared)
        assert all(self.stranger_gets(engine, tokens) for engine in self.engines)
        return tokens
