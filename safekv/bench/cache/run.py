"""The embedded engine's memory manager: what path compression saves, and how well it evicts.

Both parts run the engine's own tree, with no model and no tensors. The second is a simulation: it
replays a trace of block hashes, such as conversation_trace.jsonl from the Mooncake project.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from safekv.bench.cache import replay as cache_replay
from safekv.embedded.sharing import SharedCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Node, Tree
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.scope import derive_salt
from serving_hooks.settings import HookSettings

PATH_TOKENS = 32_768
BLOCK_SIZE = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", nargs="?", type=Path, help="JSON Lines with `hash_ids`")
    parser.add_argument("--trace", dest="trace_option", type=Path, help=argparse.SUPPRESS)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    trace = arguments.trace or arguments.trace_option
    requests = cache_replay.read_trace(trace) if trace else []
    result = _measure_lookups(num_rounds=30 if arguments.quick else 200)
    gates = result.pop("gates")
    if requests:
        result |= cache_replay.measure(requests, is_quick=arguments.quick)
        gates |= result.pop("gates")
    else:
        print("No trace was given, so eviction is not measured.", file=sys.stderr)
    return result | {"gates": gates}


class _UncompressedTree(Tree):
    """The baseline: a node for each block, and a hop with nothing to compare or split."""

    def match(self, keys: Any, start: int) -> Node:
        return self.blocks[keys[start]].node

    def compress(self, node: Node) -> None:
        pass


class _Lookups:
    """One tenant's private path, alone in a cache."""

    def __init__(self, *, is_compressed: bool) -> None:
        stores = [BlockStore(max_bytes=PATH_TOKENS, block_bytes=1)]
        new_hook = partial(Hook, Model("bench", b"", BLOCK_SIZE), HookSettings())
        self._shared = SharedCache(stores, new_hook, reserve=0, max_seed_blocks=0)
        self._cache = cache = self._shared.cache
        if not is_compressed:
            cache.tree = _UncompressedTree(cache.tree.clock)
        self._salt = derive_salt(bytes(32), "tenant")
        self._token_ids = list(range(PATH_TOKENS + 1))
        path = self._shared.acquire(self._salt, self._token_ids)
        self._creator = path.creator
        self._shared.release(path, self._token_ids, lambda position: None)
        self._keys = [bytes(bytearray(key)) for key in cache.tree.blocks]
        if not is_compressed:
            (node,) = cache.tree.nodes
            for position in range(1, node.end):
                cache.tree.split(node, position)
        self.num_hops = len(cache.tree.nodes)
        self.hits: set[int] = set()

    def time_tree(self) -> float:
        return self._time(lambda: self._cache.acquire(self._creator, self._keys))

    def time_request(self) -> float:
        return self._time(lambda: self._shared.acquire(self._salt, self._token_ids))

    def _time(self, acquire: Callable[[], Any]) -> float:
        started_at = time.thread_time()
        path = acquire()
        seconds = time.thread_time() - started_at
        self.hits.add(len(path.blocks) * BLOCK_SIZE)
        self._cache.release(path)
        return seconds


def _measure_lookups(num_rounds: int) -> dict[str, Any]:
    compressed, plain = _Lookups(is_compressed=True), _Lookups(is_compressed=False)
    timers = {
        "tree_compressed": compressed.time_tree,
        "tree_uncompressed": plain.time_tree,
        "with_hashing_and_hook_compressed": compressed.time_request,
        "with_hashing_and_hook_uncompressed": plain.time_request,
    }
    rounds = [[timer() for timer in timers.values()] for _ in range(num_rounds)]
    medians = [statistics.median(column) * 1e6 for column in zip(*rounds, strict=True)]
    return {
        "lookup_speedup_compressed": medians[1] / medians[0],
        "lookup_speedup_with_hashing_and_hook": medians[3] / medians[2],
        "lookup_microseconds": dict(zip(timers, medians, strict=True)),
        "gates": {
            "lookups_find_the_whole_path": compressed.hits == plain.hits == {PATH_TOKENS},
            "only_one_tree_is_compressed": (compressed.num_hops, plain.num_hops)
            == (1, PATH_TOKENS // BLOCK_SIZE),
        },
    }
