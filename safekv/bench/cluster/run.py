"""What ZeroMQ and Ray cost, how a flood is borne, and how often the safeguard cries wolf.

The detector is real, and the engine has a real hook and no model. `min_tenants` is 1, the worst
case: every prompt that the tiers clear is promoted and pinned.
"""

import asyncio
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from safekv.bench.cluster.benign_traffic import false_demotions
from safekv.bench.harness.detector import BLOCK_SIZE, Rig, chat, running_rig, salt, tokenizer
from safekv.bench.texts.prose import clean_text
from safekv.demo import settled
from safekv.errors import UserError
from tiers.cascade import Cascade

PROMPT_CHARS = 5000
FLOOD_FACTOR = 10
HELD_BYTES = 16 * 2**20
_PROMPTS_PER_ROUND = 40
_NUM_WANTERS = 3
_KEYWORDS = ("teapots", "candles", "curtains", "mirrors", "baskets")


def measure(arguments: Namespace) -> dict[str, Any]:
    result = asyncio.run(_measure_live(arguments.quick))
    _say("Simulating benign traffic")
    kinds = false_demotions(num_apps=400, seconds=600 if arguments.quick else 1800)
    promoted, demoted = (sum(kind[k] for kind in kinds.values()) for k in ("promoted", "demoted"))
    result["gates"]["most benign prefixes were promoted"] = promoted >= 200
    return {"false_demotion_rate": demoted / max(1, promoted), "simulated_prefixes": kinds} | result


async def _measure_live(quick: bool) -> dict[str, Any]:
    _say("Starting the detector")
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        _forbid(rules := Path(file.name), "nothing-yet")
        settings = {"min_tenants": 1, "max_held_bytes": HELD_BYTES, "tier1": {"files": [rules]}}
        async with running_rig(**settings) as rig:
            await rig.add_engine()
            bench = _Bench(rig)
            _say("Adding keywords while serving")
            delays = [await bench.demotion_seconds(rules, word) for word in _KEYWORDS]
            efficiency = await bench.efficiency(num_rounds=3 if quick else 8)
            flood = await bench.flood(efficiency["prompts_per_second"], 15 if quick else 40)
    gates = efficiency["gates"] | flood["gates"]
    return efficiency | flood | {"slowest_keyword_seconds": max(delays), "gates": gates}


def _forbid(rules: Path, word: str) -> None:
    rules.write_text(f"version: 1\nrules:\n  - id: added\n    keywords: [{word}]\n")


class _Bench:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._engine = rig.engines[0]
        self._draw = Random(0)
        self._numbers = count()

    async def demotion_seconds(self, rules: Path, word: str) -> float:
        """From saving a rule file with a new keyword until the engine stops lending its block."""
        tokens = chat(f"The shop sells {word}. {clean_text(self._draw, 500)}", "Hello")
        self._engine.serve(salt("owner"), tokens)
        await self._until(lambda: self._engine.on_offer(salt("stranger"), tokens) > 0)
        started_at = time.monotonic()
        _forbid(rules, word)
        await self._until(lambda: self._engine.on_offer(salt("stranger"), tokens) == 0)
        return time.monotonic() - started_at

    async def efficiency(self, num_rounds: int) -> dict[str, Any]:
        """Both sides judge the same prompts, in alternate rounds. The first round warms them up."""
        rounds = []
        async with Cascade(self._rig.detector.for_workers()) as cascade:
            for number in range(num_rounds + 1):
                _say(f"Judging round {number} of {num_rounds}, bare and through the pipeline")
                prompts = [self._new_prompt() for _ in range(_PROMPTS_PER_ROUND)]
                texts = [tokenizer().decode(tokens) for tokens in prompts]
                before = time.process_time()
                verdicts = await cascade.judge(texts)
                bare = time.process_time() - before
                num_clean = sum(verdict.finding is None for verdict in verdicts)

                before, started_at = self._cpu_seconds(), time.monotonic()
                for tokens in prompts:
                    self._engine.serve(salt(f"tenant {next(self._numbers)}"), tokens)
                await self._until_judged()
                piped, wall = self._cpu_seconds() - before, time.monotonic() - started_at
                await settled(self._rig.admin)
                num_lent = sum(map(self._is_lent, prompts))
                rounds.append((bare, piped, wall, sum(map(len, prompts)), num_clean, num_lent))
        bare, piped, wall, num_tokens, num_clean, num_lent = map(sum, zip(*rounds[1:], strict=True))
        return {
            "pipeline_efficiency": bare / piped,
            "bare_tokens_per_cpu_second": num_tokens / bare,
            "pipeline_tokens_per_cpu_second": num_tokens / piped,
            "prompts_per_second": num_rounds * _PROMPTS_PER_ROUND / wall,
            "gates": {
                "the pipeline lent all that the bare cascade cleared": num_lent >= num_clean > 0
            },
        }

    async def flood(self, capacity: float, num_trials: int) -> dict[str, Any]:
        admin = self._rig.admin
        _say("Timing promotions while idle")
        wanted = await self._shareable_prompts(2 * num_trials)
        idle = [await self._promotion_seconds(tokens) for tokens in wanted[:num_trials]]
        calm = await admin.get("status")

        _say("Flooding")
        started_at = time.monotonic()
        flooder = asyncio.create_task(self._keep_flooding(capacity * FLOOD_FACTOR))
        await admin.until(lambda status: status["events"].get("shed_prompts", 0) > 1000, 120)
        full, memory_when_full = await admin.get("status"), self._resident_bytes()
        flooded = [await self._promotion_seconds(tokens) for tokens in wanted[num_trials:]]
        # Memory is read again once the held prompts have turned over at least twice more.
        enough = 3 * full["events"]["shed_prompts"]
        last = await admin.until(lambda status: status["events"]["shed_prompts"] > enough, 120)
        memory_at_end, seconds = self._resident_bytes(), time.monotonic() - started_at
        flooder.cancel()

        load = (last["events"]["prompts"] - calm["events"]["prompts"]) / seconds / capacity
        return {
            "wanted_delay_ratio": median(flooded) / median(idle),
            "idle_promotion_ms": 1000 * median(idle),
            "flooded_promotion_ms": 1000 * median(flooded),
            "flood_load": load,
            "memory_growth": memory_at_end / memory_when_full,
            "memory_mib": memory_at_end / 2**20,
            "threshold_idle": calm["threshold"]["low"],
            "threshold_flooded": last["threshold"]["low"],
            "gates": {
                "the flood reached the detector at its full rate": load >= 0.9 * FLOOD_FACTOR
            },
        }

    async def _keep_flooding(self, prompts_per_second: float) -> None:
        opening = self._new_prompt()[:3]
        parts = [
            tokenizer().encode(f" {clean_text(self._draw, PROMPT_CHARS // 26)}") for _ in range(500)
        ]
        started_at = time.monotonic()
        for number in count():
            # Tokenizing each prompt anew would take the CPU that the detector needs.
            self._engine.serve(salt("flooder"), [*opening, *chain(*self._draw.sample(parts, 21))])
            await asyncio.sleep(started_at + number / prompts_per_second - time.monotonic())

    async def _until_judged(self) -> None:
        """Asks seldom, as the answers would be charged to the pipeline."""
        while True:
            await asyncio.sleep(0.5)
            status = await self._rig.admin.get("status")
            if not (status["outcomes"]["waiting"] or status["open_inquiries"]):
                return

    async def _shareable_prompts(self, how_many: int) -> list[list[int]]:
        """Prompts that pass whole, also at the threshold to which one flood can tighten."""
        prompts: list[list[int]] = []
        low = 0.8 * self._rig.detector.tier2.low
        async with Cascade(self._rig.detector.for_workers()) as cascade:
            for tokens in (self._new_prompt() for _ in range(10 * how_many)):
                [verdict] = await cascade.judge([tokenizer().decode(tokens)], low)
                prompts += [] if verdict.finding else [tokens]
                if len(prompts) == how_many:
                    return prompts
        raise UserError("the tiers clear too few of the benchmark's prompts")

    async def _promotion_seconds(self, tokens: list[int]) -> float:
        """From when several tenants send a new prompt until the engine would lend all of it."""
        await asyncio.sleep(self._draw.uniform(0.4, 0.6))
        started_at = time.monotonic()
        for _ in range(_NUM_WANTERS):
            self._engine.serve(salt(f"tenant {next(self._numbers)}"), tokens)
        await self._until(lambda: self._is_lent(tokens))
        return time.monotonic() - started_at

    @staticmethod
    async def _until(holds: Callable[[], bool]) -> None:
        async with asyncio.timeout(60):
            while not holds():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    def _is_lent(self, tokens: list[int]) -> bool:
        return self._engine.on_offer(salt("stranger"), tokens) == len(tokens) // BLOCK_SIZE

    def _new_prompt(self) -> list[int]:
        return chat(clean_text(self._draw, PROMPT_CHARS), "Hello")

    def _cpu_seconds(self) -> float:
        """Of the hook and its link, the detector, and every process of Ray."""
        return time.process_time() + self._rig.cpu_seconds()

    def _resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._rig.processes())


def _say(step: str) -> None:
    print(step, file=sys.stderr)
