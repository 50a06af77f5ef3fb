"""The body of `safekv bench hook`. Runs in vLLM's environment."""

import json
import os
import random
import sys
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import vllm

from safekv.evaluation.vllm_rig import BLOCK_SIZE, Rig, describe_model
from serving_hooks.blocks import Key, Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.settings import HookSettings
from serving_hooks.vllm.self_check import ScriptedDetector

_SMALL, _LARGE = 1_000, 1_000_000
_LONG = 4_096
"""A 32k prompt alone has 2,048 blocks, which an index of a thousand cannot hold."""
_ARMS = {"2k": (2_048, _SMALL), "32k": (32_768, _LONG)}
_VOTER = derive_salt(bytes(16), "voter", policy=Policy.DETECTED)
_BORROWER = derive_salt(bytes(16), "borrower")
_FLUSH = b"\2" * (64 * 2**20)


class Meter:
    """A scheduler with the hook and a full index, beside a stock one that makes the same hits.

    The hook works inside vLLM's lookup, so its time is the difference between the two.
    """

    def __init__(self, model: Any, num_indexed: int) -> None:
        os.environ["SAFEKV_MAX_INDEXED_BLOCKS"] = str(num_indexed)
        self.hooked = Rig(model, num_blocks=8_192)
        self.stock = Rig(model, num_blocks=8_192, scheduler=None)
        self.hook: Hook = self.hooked.scheduler.borrower.hook
        self.detector = ScriptedDetector(self.hook)
        self.seconds: dict[str, float] = defaultdict(float)
        self.ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.hashing_seconds: dict[str, list[float]] = defaultdict(list)
        self.hits_as_planned = True
        _overfill(self.hook, self.detector, num_indexed)
        self.hooked.hasher = self._timed("hashing", self.hooked.hasher)
        for owner, method, name in (
            (self.hooked.scheduler, "before_step", "hooked"),
            (self.hooked.scheduler.kv_cache_manager, "get_computed_blocks", "hooked"),
            (self.hooked.scheduler, "after_step", "hooked"),
            (self.stock.scheduler.kv_cache_manager, "get_computed_blocks", "stock"),
        ):
            setattr(owner, method, self._timed(name, getattr(owner, method)))

    def play(self, size: str, token_ids: list[int]) -> None:
        """A prompt's life: new, promoted, repeated by its voter, borrowed, and borrowed again."""
        num_blocks = len(token_ids) // BLOCK_SIZE - 1
        hook, hashing, keys = self._ask(_VOTER, token_ids, 0)
        self.hashing_seconds[size].append(hashing)
        self.detector.promote(token_ids, "voter", keys[: num_blocks - 1])
        self.seconds.clear()
        _flush_cpu_caches()
        self.hooked.scheduler.before_step()
        self.ratios[size, "new_and_promoted"].append((hook + self.seconds["hooked"]) / hashing)
        branched = token_ids.copy()
        branched[(num_blocks - 1) * BLOCK_SIZE] += 1
        for case, salt, prompt, expected in (
            ("own_repeat", _VOTER, token_ids, num_blocks),
            ("borrowed", _BORROWER, branched, num_blocks - 1),
            ("borrowed_again", _BORROWER, branched, num_blocks),
        ):
            hook, hashing, _ = self._ask(salt, prompt, expected)
            self.ratios[size, case].append(hook / hashing)

    def _ask(
        self, salt: str, token_ids: list[int], num_cached: int
    ) -> tuple[float, float, list[Key]]:
        """The hook's time, vLLM's time to hash the prompt, and the hashes."""
        self.seconds.clear()
        for rig, rigs_salt in ((self.stock, "everyone"), (self.hooked, salt)):
            _flush_cpu_caches()
            request = rig.request(token_ids, rigs_salt)
            hashing = self.seconds["hashing"]
            _flush_cpu_caches()
            self.hits_as_planned &= rig.serve(request) == num_cached * BLOCK_SIZE
        while self.hook.mailbox.take_publish():
            pass
        return self.seconds["hooked"] - self.seconds["stock"], hashing, request.block_hashes

    def _timed(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            started_at = time.thread_time()
            result = call(*args, **kwargs)
            self.seconds[name] += time.thread_time() - started_at
            return result

        return timed


def measure(folder: Path, num_rounds: int) -> dict[str, Any]:
    # Nobody listens there. Prompts are queued for the detector all the same.
    os.environ["SAFEKV_DETECTOR"] = f"ipc://{folder}/nobody"
    model = describe_model(folder)
    meters = {number: Meter(model, number) for number in (_SMALL, _LONG, _LARGE)}
    draw = random.Random(0)
    for _ in range(num_rounds):
        for size, (num_tokens, fewest) in _ARMS.items():
            token_ids = draw.choices(range(128_000), k=num_tokens)
            for number in draw.sample([fewest, _LARGE], 2):
                meters[number].play(size, token_ids)

    costs: dict[str, dict[int, dict[str, float]]] = {size: defaultdict(dict) for size in _ARMS}
    for number, meter in meters.items():
        for (size, case), ratios in meter.ratios.items():
            costs[size][number][case] = median(ratios)
    worst = {
        size: {number: max(cases.values()) for number, cases in by_index.items()}
        for size, by_index in costs.items()
    }
    return {
        "cost_vs_engine_hashing": max(max(by_index.values()) for by_index in worst.values()),
        "by_tokens": {size: max(by_index.values()) for size, by_index in worst.items()},
        "growth_to_a_million_blocks": max(
            worst[size][_LARGE] / worst[size][fewest] for size, (_, fewest) in _ARMS.items()
        ),
        "by_tokens_indexed_blocks_and_case": costs,
        "engine_hashing_us": {
            size: 1e6 * median(seconds) for size, seconds in meters[_LARGE].hashing_seconds.items()
        },
        "index_bytes_per_block": _bytes_per_block(),
        "vllm": vllm.__version__,
        "block_size": BLOCK_SIZE,
        "rounds": num_rounds,
        "gates": {
            "hits_as_planned": all(meter.hits_as_planned for meter in meters.values()),
            "no_faults": not any(meter.hook.counters["hook_faults"] for meter in meters.values()),
            "index_full_and_within_its_setting": all(
                0.9 * number <= meter.hook.hello().counters["indexed_blocks"] <= number
                for number, meter in meters.items()
            ),
        },
    }


def _overfill(hook: Hook, detector: ScriptedDetector, num_blocks: int) -> None:
    """Prefixes of 50 blocks with one copy each, a tenth more than the index may hold."""
    for _ in range(num_blocks * 11 // 500):
        names = [random.randbytes(32) for _ in range(100)]
        detector.grant(names[:50], {"filler": names[50:]})
        hook.step()


def _bytes_per_block() -> float:
    num_blocks = HookSettings().max_indexed_blocks
    tracemalloc.start()
    hook = Hook(Model("", b"", BLOCK_SIZE), HookSettings())
    _overfill(hook, ScriptedDetector(hook), num_blocks)
    num_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return num_bytes / num_blocks


def _flush_cpu_caches() -> None:
    """In service, much else runs between a promotion and the next lookup of its blocks."""
    _FLUSH.find(1)


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    (_folder / "result.json").write_text(json.dumps(measure(_folder, int(sys.argv[2]))))
