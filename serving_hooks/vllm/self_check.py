"""A few requests, run on a spare scheduler before an untested vLLM may share."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from serving_hooks import wire
from serving_hooks.blocks import Digest, Key, pack_tokens
from serving_hooks.hook import Hook
from serving_hooks.scope import derive_salt
from serving_hooks.vllm.support import RefusedError


class Served(NamedTuple):
    num_cached_tokens: int
    keys: Sequence[Key]


Serve = Callable[[Sequence[int], str | None], Served]
"""Runs a prompt under a salt to its end."""


class SelfCheckError(Exception):
    pass


class ScriptedDetector:
    """Gives a hook the orders that a detector would, with no socket and no judgement."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._epoch = hook.mailbox.epoch
        self._sequence = count()

    def promote(
        self, token_ids: Sequence[int], creator: str, keys: Sequence[Key], adapter: str = ""
    ) -> list[Digest]:
        """Lends one leading block for each key."""
        digests = list(self._hook.model.digests(adapter, pack_tokens(token_ids)))[: len(keys)]
        self.grant(digests, {creator: keys})
        return digests

    def grant(self, digests: Sequence[Digest], copies: dict[str, Sequence[Key]]) -> None:
        grants = []
        for start in range(0, len(digests), wire.MAX_BLOCKS_PER_GRANT):
            part = slice(start, min(start + wire.MAX_BLOCKS_PER_GRANT, len(digests)))
            lent = [wire.Copy(creator, list(keys[part])) for creator, keys in copies.items()]
            grants.append(wire.Grant(list(digests[part]), lent, barred=frozenset()))
        self.order(partial(wire.Promote, grants=grants))
        self.renew(3600)

    def demote(self, digests: Sequence[Digest]) -> None:
        self.order(partial(wire.Demote, digests=list(digests)))

    def renew(self, seconds: float) -> None:
        self.order(partial(wire.Renew, hello_sent_at=time.monotonic(), lease_seconds=seconds))

    def order(self, make: Callable[..., Any]) -> None:
        mailbox = self._hook.mailbox
        if mailbox.epoch != self._epoch:
            self._epoch, self._sequence = mailbox.epoch, count()
        mailbox.deliver(make(mailbox.boot, mailbox.epoch, "script", next(self._sequence)), 0)


def check_isolation(serve: Serve, block_size: int, lookahead: int) -> None:
    salts = (derive_salt(bytes(16), "owner"), derive_salt(bytes(16), "stranger"), None, None)
    prompt = [1] * (3 * block_size + lookahead + 1)
    if any(serve(prompt, salt).num_cached_tokens for salt in salts):
        raise RefusedError("in its self-check, this vLLM served one tenant another's blocks.")


def check_lending(serve: Serve, hook: Hook, block_size: int) -> None:
    prompt = [2] * (3 * block_size + hook.model.lookahead + 1)

    def expect(tenant: str, token_ids: list[int], num_blocks: int, moment: str) -> Sequence[Key]:
        cached, keys = serve(token_ids, derive_salt(bytes(16), tenant))
        if cached != num_blocks * block_size:
            raise SelfCheckError(f"the {tenant} found {cached} tokens {moment}")
        return keys

    # Windows and Mamba layers keep their state only where a prompt ends.
    keys = expect("owner", prompt[block_size:], 0, "in an empty cache")
    expect("owner", prompt, 2, "of its own two blocks")
    detector = ScriptedDetector(hook)
    digests = detector.promote(prompt, "owner", keys[: 2 * block_size // hook.model.block_size])
    expect("borrower", prompt, 2, "of two promoted blocks")
    expect("borrower", prompt, 3, "on its repeat")
    detector.demote(digests)
    expect("stranger", prompt, 0, "after the demotion")
    expect("owner", prompt, 3, "on its repeat")
    if hook.counters["hook_faults"] or not hook.counters["borrowed_tokens"]:
        raise SelfCheckError("the hook had a fault, or counted no loan")
