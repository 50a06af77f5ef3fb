"""How much of global sharing's gain in time to first token a new tenant keeps under SafeKV."""

import argparse
import asyncio
import random
import secrets
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from detector.web import cancel_on_signals, listen, serving
from safekv.bench.harness import ttft
from safekv.bench.harness.detector import running_rig, salt, tokenizer
from safekv.bench.harness.ttft import Sample
from safekv.bench.vllm import models as vllm_models
from safekv.bench.vllm import server as vllm_server
from safekv.demo import CARD_OF_A, PAYMENT, SYSTEM_PROMPT, settled
from safekv.embedded.settings import EmbeddedSettings
from safekv.errors import UserError
from serving_hooks.scope import Policy
from serving_hooks.settings import HookSettings

SHARED_TOKENS, PRIVATE_TOKENS = 2_000, 119

_LAYER_PARAMETERS = 106_000_000
"""Of the model that both engines serve here, without its embeddings."""
_RANDOM_MODEL = {"repeats": 6, "hidden_size": 512, "intermediate_size": 2048}
"""Large enough that a prefill outweighs the rest of a request."""
_ROUND = ("uncached", "isolated", *("global", "safekv", "fully_cached") * 3)
"""The arms that hit are cheap, and the result rests on the small gap between two of them."""

Ask = Callable[[Sequence[int], str], Awaitable[Sample]]
Start = Callable[[str], AbstractAsyncContextManager[Callable[[], Awaitable[Ask]]]]
Samples = Mapping[str, Sequence[Sample]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=_ENGINES, default="embedded", help="the engine to time")
    parser.add_argument(
        "--layout",
        choices=["full", *vllm_models.LAYOUTS],
        default="full",
        help="the model's kinds of layers. All but `full` need vLLM, and have random weights",
    )


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    engine, layout = arguments.engine, arguments.layout
    if layout != "full" and engine != "vllm":
        raise UserError(f"--layout {layout} needs --engine vllm")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, num_parameters = Path(name), _LAYER_PARAMETERS
        start: Start = _ENGINES[engine]
        if layout != "full":
            num_parameters = vllm_models.save_model(folder, layout, **_RANDOM_MODEL)
            start = partial(_vllm, weights=folder)
        _say(f"Starting the {engine} engine and the detector")
        try:
            halves = asyncio.run(_run(start, f"ipc://{folder}/link", 1 if arguments.quick else 5))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
    about = {"engine": engine, "layout": layout, "threads": vllm_server.num_threads()}
    return about | summarise(halves, num_parameters)


async def _run(start: Start, link: str, num_rounds: int) -> list[Samples]:
    cancel_on_signals()
    draw = random.Random(0)
    shared = _tokens(SYSTEM_PROMPT, SHARED_TOKENS)

    def prompt() -> list[int]:
        tail = f"\n\nOrder {draw.randrange(10**7, 10**8)}. {PAYMENT.format(card=CARD_OF_A)}"
        return shared + _tokens(tail, PRIVATE_TOKENS)

    # A salt that SafeKV did not derive is a plain namespace, as it is in an engine with no hook.
    everyones, repeated = "everyone", prompt()
    arms: dict[str, Callable[[], tuple[list[int], str]]] = {
        "uncached": lambda: ([*draw.sample(shared, 8), *prompt()[8:]], everyones),
        "isolated": lambda: (prompt(), secrets.token_hex()),
        "global": lambda: (prompt(), everyones),
        "safekv": lambda: (prompt(), salt(secrets.token_hex(), Policy.BORROWS)),
        "fully_cached": lambda: (repeated, everyones),
    }
    # Tier 3 would ask the engine while it is timed. Without it, doubt stays private.
    detector = running_rig(listen=link, tier3={"enabled": False})
    async with start(link) as ready, detector as rig:
        ask = await ready()
        await rig.admin.until(lambda status: status["engines"], 120)
        _say("The voters send the prefix, and the tiers judge it")
        for _ in range(rig.detector.min_tenants):
            await ask(prompt(), salt(secrets.token_hex()))
        await settled(rig.admin)
        # Where layers keep state only where a prompt ends or branches, the second of these gives
        # global sharing its state at the end of the prefix.
        await ask(*arms["fully_cached"]())
        await ask(*arms["global"]())

        halves: list[dict[str, list[Sample]]] = [defaultdict(list), defaultdict(list)]
        for number in range(2 * num_rounds):
            _say(f"Round {number + 1} of {2 * num_rounds}")
            for arm in draw.sample(_ROUND, len(_ROUND)):
                halves[number // num_rounds][arm].append(await ask(*arms[arm]()))
    return list(halves)


def summarise(halves: Sequence[Samples], num_parameters: int = _LAYER_PARAMETERS) -> dict[str, Any]:
    whole = {arm: [sample for half in halves for sample in half[arm]] for arm in _ROUND}
    cold = whole["uncached"] + whole["isolated"]
    cold_hit_rate = sum(s.cached_tokens for s in cold) / sum(s.prompt_tokens for s in cold)
    cold_flops = max(2 * num_parameters * s.prompt_tokens / s.seconds for s in cold)
    by_half = [_retained(half, "global") for half in halves]
    cached = {arm: [sample.cached_tokens for sample in samples] for arm, samples in whole.items()}
    return {
        "retained": _retained(whole, "global"),
        "retained_vs_fully_cached": _retained(whole, "fully_cached"),
        "retained_by_half": by_half,
        "ttft_ms": {arm: 1000 * _seconds(samples) for arm, samples in whole.items()},
        "cached_tokens": {arm: median(counts) for arm, counts in cached.items()},
        "samples": {arm: len(samples) for arm, samples in whole.items()},
        "cold_hit_rate": cold_hit_rate,
        "cold_share_of_peak_flops": cold_flops / _peak_flops(),
        "gates": {
            "cold_arms_hit_under_5_percent": cold_hit_rate < 0.05,
            "cold_arms_within_peak_flops": cold_flops <= _peak_flops(),
            "halves_agree_within_0.05": max(by_half) - min(by_half) <= 0.05,
            "warm_arms_hit": min(cached["global"] + cached["fully_cached"]) > 0.95 * SHARED_TOKENS,
            "private_tail_never_hit": max(cached["global"] + cached["safekv"]) <= SHARED_TOKENS,
            "each_request_ran_alone": all(s.was_alone for each in whole.values() for s in each),
        },
    }


def _retained(samples: Samples, best_arm: str) -> float:
    isolated, safekv, best = (_seconds(samples[arm]) for arm in ("isolated", "safekv", best_arm))
    return (isolated - safekv) / (isolated - best)


def _seconds(samples: Sequence[Sample]) -> float:
    return median(sample.seconds for sample in samples)


def _peak_flops() -> float:
    """An upper bound: every thread at 5 GHz, with two full multiply-add units."""
    per_cycle = {"amx_bf16": 1024, "avx512_bf16": 128, "avx512f": 64}
    widest = max((per_cycle.get(flag, 32) for flag in vllm_server.cpu_flags()), default=32)
    return 5e9 * widest * vllm_server.num_threads()


def _tokens(text: str, length: int) -> list[int]:
    """The text, as many times as it takes."""
    token_ids: list[int] = tokenizer().encode(text, add_special_tokens=False)
    return (token_ids * (length // len(token_ids) + 1))[:length]


@asynccontextmanager
async def _vllm(
    link: str, weights: Path | None = None
) -> AsyncIterator[Callable[[], Awaitable[Ask]]]:
    with vllm_server.launch(detector=link, weights=weights) as server:

        async def ready() -> Ask:
            await asyncio.to_thread(server.wait_until_ready)
            return partial(ttft.in_vllm, server)

        yield ready


@asynccontextmanager
async def _embedded(link: str) -> AsyncIterator[Callable[[], Awaitable[Ask]]]:
    from safekv.embedded.server import create_app

    model = vllm_server.MODEL
    settings = EmbeddedSettings(model=model, device="cpu", threads=vllm_server.num_threads())
    app = await asyncio.to_thread(create_app, settings, HookSettings(detector=link))
    with listen("127.0.0.1", 0, "engine") as listener:
        async with serving(app, listener) as url:

            async def ready() -> Ask:
                return lambda prompt, salt: ttft.at_client(url, model, prompt, salt=salt)

            yield ready


_ENGINES: dict[str, Start] = {"vllm": _vllm, "embedded": _embedded}


def _say(step: str) -> None:
    print(step, file=sys.stderr)
