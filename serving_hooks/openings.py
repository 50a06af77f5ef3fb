"""Keyed digests of the openings of prompts, from which the detector counts what is not shared.

The engine's thread only queues a reference to a prompt. The link's thread hashes it.
"""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise

from serving_hooks.blocks import BYTES_PER_TOKEN, pack_tokens
from serving_hooks.wire import DIGEST_BYTES, OPENING_LENGTHS, Opening

MIN_TOKENS = 128
"""Less than this is not worth an operator's attention."""
MAX_QUEUED_TOKENS = 2**21
_MAX_PER_REPORT = 32


def digests_of(key: bytes, tokens: bytes) -> bytes:
    """One digest for each of `OPENING_LENGTHS` that these packed tokens reach, joined."""
    running, digests = sha256(key), []
    num_reached = bisect_right(OPENING_LENGTHS, len(tokens) // BYTES_PER_TOKEN)
    for start, end in pairwise(OPENING_LENGTHS[:num_reached]):
        running.update(tokens[start * BYTES_PER_TOKEN : end * BYTES_PER_TOKEN])
        digests.append(running.digest()[:DIGEST_BYTES])
    return b"".join(digests)


class OpeningQueue:
    """Safe to use from two threads. When it is full, the oldest prompts go uncounted."""

    def __init__(self) -> None:
        self.key = b""
        """The detector's. It is the same on every engine, so that their counts add up."""
        self._lock = threading.Lock()
        self._waiting: deque[tuple[str, Sequence[int], int, int, int]] = deque()
        self._num_tokens = 0

    def add(self, account: str, token_ids: Sequence[int], num_cached: int, num_lent: int) -> None:
        length = len(token_ids)
        if length < MIN_TOKENS or num_cached >= OPENING_LENGTHS[-1]:
            return
        with self._lock:
            self._waiting.append((account, token_ids, length, num_cached, num_lent))
            self._num_tokens += length
            while self._num_tokens > MAX_QUEUED_TOKENS:
                self._num_tokens -= self._waiting.popleft()[2]

    def clear(self) -> None:
        with self._lock:
            self._waiting.clear()
            self._num_tokens = 0

    def take(self) -> list[Opening]:
        """The digests of the oldest few prompts."""
        with self._lock:
            number = min(len(self._waiting), _MAX_PER_REPORT) if self.key else 0
            taken = [self._waiting.popleft() for _ in range(number)]
            self._num_tokens -= sum(one[2] for one in taken)
        openings = []
        for account, token_ids, length, num_cached, num_lent in taken:
            tokens = pack_tokens(token_ids[: min(length, OPENING_LENGTHS[-1])])
            openings.append(Opening(account, digests_of(self.key, tokens), num_cached, num_lent))
        return openings
