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
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.settings import HookSettings
from serving_hooks.vllm.self_check import ScriptedDetector

_SMALL, _LARGE = 1_000, 1_000_000
_LONG = 4_096
"""A 32k prompt alone has 2,048 blocks, which an index of a thousand cannot hold."""
_ARMS = {"2k": (2_048, _SMALL), "32k": (32_768, _LONG)}
_FLUSH = b"\2" * (64 * 2**20)


class Meter:
    """One scheduler with a full index, and a stopwatch around all that it asks of the hook."""

    def __init__(self, model: Any, num_indexed: int) -> None:
        os.environ["SAFEKV_MAX_INDEXED_BLOCKS"] = str(num_indexed)
        self.rig = Rig(model, num_blocks=8_192)
        borrower = self.rig.scheduler.borrower
        self.hook: Hook = borrower.hook
        self.detector = ScriptedDetector(self.hook)
        self.num_indexed = num_indexed
        self.seconds: dict[str, float] = defaultdict(float)
        self.ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.hashing_seconds: dict[str, list[float]] = defaultdict(list)
        self.hits_as_planned = True
        _overfill(self.hook, self.detector, num_indexed)
        self.rig.hasher = self._timed("hashing", self.rig.hasher)
        for name in ("step", "look_up", "admit"):
            setattr(borrower, name, self._timed("hook", getattr(borrower, name)))

    def play(self, size: str, token_ids: list[int]) -> None:
        """A prompt's life: new, promoted, repeated by its owner, borrowed, and borrowed again."""
        num_blocks = len(token_ids) // BLOCK_SIZE - 1
        hook, hashing = self._ask("owner", token_ids, 0)
        self.hashing_seconds[size].append(hashing)
        *_, publish = iter(self.hook.mailbox.take_publish, None)
        self.detector.promote(publish, num_blocks - 1)
        self.seconds.clear()
        _flush_cpu_caches()
        self.rig.scheduler.borrower.step(0.0)
        self.ratios[size, "new_and_promoted"].append((hook + self.seconds["hook"]) / hashing)
        for case, tenant, expected in (
            ("own_repeat", "owner", num_blocks),
            ("borrowed", "borrower", num_blocks - 1),
            ("borrowed_again", "borrower", num_blocks),
        ):
            hook, hashing = self._ask(tenant, token_ids, expected)
            self.ratios[size, case].append(hook / hashing)

    def _ask(self, tenant: str, token_ids: list[int], num_cached: int) -> tuple[float, float]:
        self.seconds.clear()
        _flush_cpu_caches()
        request = self.rig.request(
            token_ids, derive_salt(bytes(16), tenant, policy=Policy.DETECTED)
        )
        hashing = self.seconds["hashing"]
        _flush_cpu_caches()
        self.hits_as_planned &= self.rig.serve(request) == num_cached * BLOCK_SIZE
        return self.seconds["hook"], hashing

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
