"""Draws and tokenizes examples in a process of its own, while the trainer multiplies matrices."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator

from torch.utils.data import DataLoader, IterableDataset

from safekv.training.items import Item
from safekv.training.mixture import Mixture
from tiers.classifier.encoder.inputs import MAX_TOKENS, Reader

POOL_SIZE = 384

Choice = Callable[[list[Item]], list[Item]]


class _Pools(IterableDataset[list[Item]]):
    def __init__(self, mixture: Mixture, reader: Reader, choose: Choice) -> None:
        self._mixture = mixture
        self._reader = reader
        self._choose = choose

    def __iter__(self) -> Iterator[list[Item]]:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        while True:
            drawn = (Item.of(self._mixture.draw(), self._reader) for _ in range(POOL_SIZE))
            yield self._choose([item for item in drawn if 2 < len(item.tokens) <= MAX_TOKENS])


def _exit_with_parent() -> None:
    """If the trainer is killed, torch's worker waits for ever to hand over its last pool."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def pools(mixture: Mixture, reader: Reader, choose: Choice = list) -> Iterator[list[Item]]:
    """One worker, so that the seed alone decides the order. It ends with the iterator."""
    endless = _Pools(mixture, reader, choose)
    return iter(DataLoader(endless, batch_size=None, num_workers=1, multiprocessing_context="fork"))
