"""Draws and tokenizes examples in processes of their own, while the trainer multiplies matrices."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from itertools import count

from torch.utils.data import DataLoader, Dataset

from safekv.training.items import Item
from safekv.training.mixture import Mixture
from tiers.classifier.encoder.inputs import MAX_TOKENS, Reader

POOL_SIZE = 384


class _Pools(Dataset[list[Item]]):
    def __init__(self, mixture: Mixture, reader: Reader, size: int) -> None:
        self._mixture = mixture
        self._reader = reader
        self._size = size

    def __getitem__(self, number: int) -> list[Item]:
        self._mixture.go_to(number)
        drawn = (Item.of(self._mixture.draw(), self._reader) for _ in range(self._size))
        return [item for item in drawn if 2 < len(item.tokens) <= MAX_TOKENS]


def _exit_with_parent(_worker: int) -> None:
    """If the trainer is killed, torch's worker waits for ever to hand over its last pool."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


def pools(
    mixture: Mixture, reader: Reader, batch: int = 1, workers: int = 1
) -> Iterator[list[Item]]:
    """A pool's number decides its examples, whichever worker draws it."""
    loader = DataLoader(
        _Pools(mixture, reader, batch * POOL_SIZE),
        batch_size=None,
        sampler=count(),
        collate_fn=list,
        num_workers=workers,
        worker_init_fn=_exit_with_parent,
        multiprocessing_context="fork",
    )
    return iter(loader)
