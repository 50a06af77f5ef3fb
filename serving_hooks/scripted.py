"""Gives a hook the orders that a detector would, for self-checks, tests and benchmarks."""

import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Hook


class ScriptedDetector:
    """It has no socket and no judgement. Prefixes rank in the order of their promotion."""

    def __init__(self, hook: Hook, clock: Callable[[], float] = time.monotonic) -> None:
        self._hook = hook
        self._clock = clock
        self._epoch = hook.mailbox.epoch
        self._sequence = count()
        self._shared: dict[bytes, wire.Shared] = {}
        self._num_demotions = 0

    def promote(self, token_ids: Sequence[int], *, is_declared: bool = False) -> None:
        tokens = pack_tokens(token_ids)
        self._shared[tokens] = wire.Shared(sha256(tokens).digest()[:8], is_declared, tokens)
        self._share()

    def demote(self, token_ids: Sequence[int], *, is_lapse: bool = False) -> None:
        """After a lapse, a scope keeps what it has borrowed."""
        del self._shared[pack_tokens(token_ids)]
        self._num_demotions += not is_lapse
        self._share()

    def renew(self, seconds: float = 3600, **fields: Any) -> None:
        self.order(wire.Renew, hello_sent_at=self._clock(), lease_seconds=seconds, **fields)

    def order(self, kind: Callable[..., Any], **fields: Any) -> None:
        mailbox = self._hook.mailbox
        if mailbox.epoch != self._epoch:
            self._epoch, self._sequence = mailbox.epoch, count()
        mailbox.deliver(kind(mailbox.boot, mailbox.epoch, "script", next(self._sequence), **fields))

    def _share(self) -> None:
        listing = wire.Listing(list(self._shared.values()), revision=str(self._num_demotions))
        self.order(wire.Share, listing=listing)
        self.renew()
