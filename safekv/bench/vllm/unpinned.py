"""SafeKV's scheduler with a way to stop pinning, for the control of the eviction probe.

Until the switch's file exists it is the product's own. After that, new seeds are still computed
and lent, but their blocks stay only while borrowing keeps them in the cache, which leaks.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vllm.v1.request import Request

from safekv.bench.vllm.environment import UNPINNED_VARIABLE
from serving_hooks.hook import Loan
from serving_hooks.vllm import scheduler
from serving_hooks.vllm.pinned import Pin, PinnedBlocks


class _SwitchablePins(PinnedBlocks):
    def pin(self, seed: Request, num_blocks: int) -> Pin | None:
        if Path(os.environ[UNPINNED_VARIABLE]).exists():
            return Pin(seed.block_hashes[:num_blocks], held=[])
        return super().pin(seed, num_blocks)

    def reader(self, request: Request, loan: Loan) -> Callable[[bytes, list[int]], Any]:
        if loan.seed.pin.held:
            return super().reader(request, loan)
        get = self._pool.get_cached_block
        lent = dict(
            zip(request.block_hashes, loan.seed.pin.hashes[: loan.num_blocks], strict=False)
        )
        return lambda own, groups: get(own, groups) or get(lent.get(own, own), groups)


scheduler.PinnedBlocks = _SwitchablePins  # type: ignore[attr-defined]
SafeKVScheduler = scheduler.SafeKVScheduler
