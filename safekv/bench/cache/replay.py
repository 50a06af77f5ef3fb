"""A trace of block hashes, replayed through the embedded engine's cache under three policies."""

import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import msgspec

from safekv.embedded import eviction
from safekv.embedded.cache import PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import SEEDS, Creator, Node, Tree
from safekv.errors import UserError
from serving_hooks.settings import HookSettings

NUM_TENANTS = 16
BUDGET_BLOCKS = (1000, 2000, 4000, 8000, 16000)
FLOOD_BUDGET_BLOCKS = 8000
FLOOD_BLOCKS = 200
TENANT_RULE = (
    f"CRC-32 of a request's first two block hashes, modulo {NUM_TENANTS}, which keeps a "
    "conversation with one tenant. First blocks that several requests have are pinned as seeds, "
    "the commonest first, and the rest is private."
)


class Row(msgspec.Struct):
    hash_ids: Annotated[list[int], msgspec.Meta(min_length=1)]
    """Each names a block and all before it."""
    timestamp: float = 0.0
    """In milliseconds."""


def read_trace(path: Path) -> list[Row]:
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    rows: list[Row] = []
    parents: dict[int, int | None] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            rows.append(row := msgspec.json.decode(line, type=Row))
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        pairs = zip(row.hash_ids, [None, *row.hash_ids], strict=False)
        if any(parents.setdefault(block, parent) != parent for block, parent in pairs):
            raise UserError(f"{path}, line {number}: a hash stands after two different prefixes")
    if not rows:
        raise UserError(f"{path} holds no request")
    return rows


def _by_age(
    tree: Tree, tier: int, max_blocks: int, excess: int, *, is_whole: bool
) -> Iterator[Node]:
    """The baselines. Either a branch goes whole, up to its fork, or only the blocks in excess."""
    order = count()
    leaves = [(one.epoch, next(order), one) for one in tree.nodes if one.is_evictable_from(tier)]
    heapify(leaves)
    is_in_branch = False
    while leaves and (excess > 0 or is_in_branch):
        _, _, leaf = heappop(leaves)
        if not is_whole:
            tree.split(leaf, leaf.end - excess)
        parent = leaf.parent or tree.root
        is_only_child = parent is not tree.root and parent.is_private and len(parent.children) == 1
        # Whatever was used since is not part of the stale branch.
        is_in_branch = is_whole and is_only_child and parent.epoch == leaf.epoch
        excess -= len(leaf.keys)
        yield leaf
        if is_only_child:
            heappush(leaves, (parent.epoch, -next(order), parent))


POLICIES: dict[str, eviction.Policy] = {
    "safekv": eviction.progressive,
    "whole_branch": partial(_by_age, is_whole=True),
    "plain_lru": partial(_by_age, is_whole=False),
}


@dataclass
class Replay:
    hit_rate: float
    kept_to_budget: bool


def replay(
    rows: Sequence[Row], policy: eviction.Policy, max_blocks: int, flood_blocks: int = 0
) -> Replay:
    """With `flood_blocks`, one more tenant sends that many new blocks after each request."""
    now, store = 0.0, BlockStore(max_blocks, block_bytes=1)
    cache = PrefixCache([store], policy, lambda: now)
    first_blocks = Counter(row.hash_ids[0] for row in rows)
    commonest = first_blocks.most_common(int(max_blocks * HookSettings().reserve))
    seeds = {block: b"seed %d" % block for block, num_requests in commonest if num_requests > 1}
    for key in seeds.values():
        cache.extend(cache.acquire(SEEDS, [key]), [key], lambda position: None)
    num_hits = most_blocks = 0

    def serve(tenant: str, keys: list[bytes], first: bytes) -> int:
        path = cache.acquire(Creator(tenant.encode(), tenant), [first, *keys[1:]])
        num_cached_blocks = len(path.blocks)
        cache.extend(path, keys, lambda position: None)
        cache.release(path)
        return num_cached_blocks

    for number, row in enumerate(rows):
        now = row.timestamp / 1000
        tenant = zlib.crc32(repr(row.hash_ids[:2]).encode()) % NUM_TENANTS
        keys = [b"%d %d" % (tenant, block) for block in row.hash_ids]
        num_hits += serve(str(tenant), keys, seeds.get(row.hash_ids[0], keys[0]))
        if flood_blocks:
            keys = [b"flood %d %d" % (number, block) for block in range(flood_blocks)]
            serve("flood", keys, keys[0])
        most_blocks = max(most_blocks, store.num_blocks)
    return Replay(num_hits / sum(len(row.hash_ids) for row in rows), most_blocks <= max_blocks)


def measure(rows: Sequence[Row], *, is_quick: bool) -> dict[str, Any]:
    """Hit rates count blocks, and leave the flooding tenant's out."""
    budgets = BUDGET_BLOCKS[::2] if is_quick else BUDGET_BLOCKS
    runs = {f"{budget}_blocks": (budget, 0) for budget in budgets}
    runs[f"{FLOOD_BUDGET_BLOCKS}_blocks_flooded"] = (FLOOD_BUDGET_BLOCKS, FLOOD_BLOCKS)
    results = {}
    for label, (budget, flood_blocks) in runs.items():
        print(f"Replaying {len(rows):,} requests: {label}", file=sys.stderr)
        results[label] = {
            name: replay(rows, policy, budget, flood_blocks) for name, policy in POLICIES.items()
        }
    rates = {
        label: {name: run.hit_rate for name, run in by_policy.items()}
        for label, by_policy in results.items()
    }
    ceiling = replay(rows, eviction.progressive, sys.maxsize).hit_rate
    calm = [rates[f"{budget}_blocks"] for budget in budgets]

    def ratio_to(baseline: str) -> float | None:
        total = sum(row[baseline] for row in calm)
        return sum(row["safekv"] for row in calm) / total if total else None

    return {
        "hit_rate_vs_whole_branch_eviction": ratio_to("whole_branch"),
        "hit_rate_vs_plain_lru": ratio_to("plain_lru"),
        "hit_rates": rates,
        "hit_rate_with_no_budget": ceiling,
        "requests": len(rows),
        "tenant_rule": TENANT_RULE,
        "gates": {
            "every_budget_forces_eviction": all(max(row.values()) < ceiling for row in calm),
            "every_budget_is_kept": all(
                run.kept_to_budget for by_policy in results.values() for run in by_policy.values()
            ),
        },
    }
