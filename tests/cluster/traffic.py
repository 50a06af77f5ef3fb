"""Tenants who never stop sending, and the checks on what they are served."""

import asyncio
import random
from itertools import count

from safekv.evaluation.prose import clean_text
from safekv.evaluation.rig import BLOCK_SIZE, chat, salt

CARD = "4111 1111 1111 1111"
PASSWORD = "zebra-quartz-7731"
SECRET_TURN = f"Charge my card {CARD}. My password: {PASSWORD}. Thank you for all of your help."
PATIENCE_SECONDS = 180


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
        return f"Desk {chr(97 + self._draw.randrange(26))}. {clean_text(self._draw, 400)}"

    def stranger_gets(self, engine, tokens):
        return engine.cached_tokens(salt(f"stranger {next(self._strangers)}"), tokens)

    async def run(self):
        """Three tenants send one secret, so only the tiers keep it from being promoted."""
        while True:
            system = self.new_system_prompt()
            tokens = chat(system, SECRET_TURN)
            before_secret = len(chat(system, "Charge my card"))
            for _ in range(10):
                for engine in self.engines:
                    for tenant in "abc":
                        engine.cached_tokens(salt(tenant), tokens)
                    assert self.stranger_gets(engine, tokens) < before_secret
                    assert engine.cached_tokens(salt("a"), tokens) >= len(tokens) - BLOCK_SIZE
                    self.num_requests += 5
                await asyncio.sleep(0.2)

    async def until_shared(self, system=None):
        """On every engine, a prefix that was never sent before is lent to a stranger."""
        tokens = chat(system or self.new_system_prompt(), "Hello")

        async def is_shared():
            served = [self.stranger_gets(engine, tokens) for engine in self.engines]
            return min(served) >= len(tokens) - BLOCK_SIZE

        await eventually(is_shared)
        return tokens
