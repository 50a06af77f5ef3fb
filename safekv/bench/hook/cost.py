"""The body of `safekv bench hook`. Runs in vLLM's environment."""

import json
import os
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import vllm

from safekv.bench.vllm.stepped import BLOCK_SIZE, Rig, describe_model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.scripted import ScriptedDetector

_SIZES = {"2k": 2_048, "32k": 32_768}
_FEW, _MANY = 4, 1_000
"""How many other prefixes are pinned. A detector lists at most 1,024."""
_VOTER = derive_salt(bytes(16), "voter", policy=Policy.DETECTED)
_BORROWER = derive_salt(bytes(16), "borrower")
_FLUSH = b"\2" * (64 * 2**20)


class Meter:
    """A scheduler with the hook, beside a stock one that makes the same hits.

    The hook works inside vLLM's lookup, so its time is the difference between the two.
    """

    def __init__(self, model: Any, num_prefixes: int, draw: random.Random) -> None:
        self.hooked = Rig(model, num_blocks=40_000)
        self.stock = Rig(model, num_blocks=40_000, scheduler=None)
        self.hook: Hook = self.hooked.scheduler.hook
        self.detector = ScriptedDetector(self.hook)
        self.seconds: dict[str, float] = defaultdict(float)
        self.ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.hashing_seconds: dict[str, list[float]] = defaultdict(list)
        self.counting: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.hits_as_planned = self.has_counted = True
        for _ in range(num_prefixes):
            self.detector.promote(_text(draw, 4 * BLOCK_SIZE))
        self._run_seeds()
        self._time(self.hooked, "hasher", "hashing")
        self._time(self.hooked.scheduler, "step_hook", "hooked")
        self._time(self.hook, "_count_opening", "counting")
        for name, rig in (("hooked", self.hooked), ("stock", self.stock)):
            for method in ("get_computed_blocks", "record_prefix_cache_stats"):
                self._time(rig.scheduler.kv_cache_manager, method, name)

    def play(self, size: str, token_ids: list[int]) -> None:
        """A prompt's life: new, promoted, repeated by its voter, borrowed, and borrowed again."""
        num_blocks = len(token_ids) // BLOCK_SIZE - 1
        head, branched = token_ids[: (num_blocks - 1) * BLOCK_SIZE], token_ids.copy()
        branched[len(head)] += 1
        self._ask(size, "new", _VOTER, token_ids, 0)
        self.detector.promote(head)
        seeding = self._run_seeds()
        self.ratios[size, "promotion"].append(seeding / self.hashing_seconds[size][-1])
        self._ask(size, "own_repeat", _VOTER, token_ids, num_blocks)
        self._ask(size, "borrowed", _BORROWER, branched, num_blocks - 1)
        self._ask(size, "borrowed_again", _BORROWER, branched, num_blocks)
        self.detector.demote(head)
        self._run_seeds()

    def _ask(self, size: str, case: str, salt: str, token_ids: list[int], num_cached: int) -> None:
        seconds = self.seconds
        seconds.clear()
        for rig, rigs_salt in ((self.stock, "everyone"), (self.hooked, salt)):
            _flush_cpu_caches()
            request = rig.request(token_ids, rigs_salt)
            hashing = seconds["hashing"]
            _flush_cpu_caches()
            self.hits_as_planned &= rig.serve(request) == num_cached * BLOCK_SIZE
        while self.hook.mailbox.take_publish():
            pass
        self.hook.mailbox.openings.key, started_at = bytes(32), time.thread_time()
        self.has_counted &= bool(self.hook.mailbox.take_openings())
        self.counting["link_thread", size].append((time.thread_time() - started_at) / hashing)
        self.counting["engine_thread", size].append(seconds["counting"] / hashing)
        self.hashing_seconds[size].append(hashing)
        self.ratios[size, case].append((seconds["hooked"] - seconds["stock"]) / hashing)

    def _run_seeds(self) -> float:
        """Returns the scheduler's whole time for them, vLLM's own hashing and steps included."""
        started_at = time.thread_time()
        while self.hooked.scheduler.has_requests():
            self.hooked.finish(*self.hooked.plan())
        return time.thread_time() - started_at

    def _time(self, owner: Any, method: str, name: str) -> None:
        call: Callable[..., Any] = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            started_at = time.thread_time()
            result = call(*args, **kwargs)
            self.seconds[name] += time.thread_time() - started_at
            return result

        setattr(owner, method, timed)


def measure(folder: Path, num_rounds: int) -> dict[str, Any]:
    # Nobody listens there. Prompts are queued for the detector all the same.
    os.environ["SAFEKV_DETECTOR"] = f"ipc://{folder}/nobody"
    model, draw = describe_model(folder), random.Random(0)
    meters = {number: Meter(model, number, draw) for number in (_FEW, _MANY)}
    for _ in range(num_rounds):
        for size, num_tokens in _SIZES.items():
            token_ids = _text(draw, num_tokens)
            for meter in draw.sample(list(meters.values()), 2):
                meter.play(size, token_ids)

    costs: dict[str, dict[int, dict[str, float]]] = {size: defaultdict(dict) for size in _SIZES}
    promotions: dict[str, dict[int, float]] = {size: {} for size in _SIZES}
    for number, meter in meters.items():
        for (size, case), ratios in meter.ratios.items():
            costs[size][number][case] = median(ratios)
        for size in _SIZES:
            promotions[size][number] = costs[size][number].pop("promotion")
    worst = {size: max(max(cases.values()) for cases in costs[size].values()) for size in _SIZES}
    return {
        "cost_vs_engine_hashing": max(worst.values()),
        "by_tokens": worst,
        "by_tokens_pinned_prefixes_and_case": costs,
        "promotion_vs_engine_hashing": promotions,
        "counting_vs_engine_hashing": {
            thread: {size: median(meters[_MANY].counting[thread, size]) for size in _SIZES}
            for thread in ("engine_thread", "link_thread")
        },
        "engine_hashing_us": {
            size: 1e6 * median(seconds) for size, seconds in meters[_MANY].hashing_seconds.items()
        },
        "vllm": vllm.__version__,
        "block_size": BLOCK_SIZE,
        "rounds": num_rounds,
        "gates": {
            "hits_as_planned": all(meter.hits_as_planned for meter in meters.values()),
            "openings_counted": all(meter.has_counted for meter in meters.values()),
            "no_faults": not any(meter.hook.counters["hook_faults"] for meter in meters.values()),
            "other_prefixes_pinned": all(
                sum(pin.tokens > 0 for pin in meter.hook.hello().pins.values()) == number
                for number, meter in meters.items()
            ),
        },
    }


def _text(draw: random.Random, num_tokens: int) -> list[int]:
    return draw.choices(range(30_000), k=num_tokens)


def _flush_cpu_caches() -> None:
    """In service, much else runs between one lookup and the next."""
    _FLUSH.find(1)


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    (_folder / "result.json").write_text(json.dumps(measure(_folder, int(sys.argv[2]))))
