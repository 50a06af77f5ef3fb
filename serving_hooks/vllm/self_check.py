"""A short story of lending, played on a spare scheduler before an untested vLLM may share."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from serving_hooks import wire
from serving_hooks.blocks import Digest, Key
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.vllm.support import RefusedError

Serve = Callable[[Sequence[int], str | None], int]
"""Runs a prompt under a salt to its end, and returns how many of its tokens were cached."""


class SelfCheckError(Exception):
    pass


class ScriptedDetector:
    """Gives a hook the orders that a detector would, with no socket and no judgement."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._epoch = hook.mailbox.epoch
        self._sequence = count()

    def promote(self, publish: wire.Publish, num_blocks: int) -> list[Digest]:
        digests = list(self._hook.model.digests(publish.adapter, publish.tokens))[:num_blocks]
        self.grant(digests, {publish.account: publish.keys})
        return digests

    def grant(self, digests: Sequence[Digest], copies: dict[str, Sequence[Key]]) -> None:
        grants = []
        for start in range(0, len(digests), wire.MAX_BLOCKS_PER_GRANT):
            part = slice(start, min(start + wire.MAX_BLOCKS_PER_GRANT, len(digests)))
            lent = [wire.Copy(creator, list(keys[part])) for creator, keys in copies.items()]
            grants.append(wire.Grant(list(digests[part]), lent, barred=frozenset()))
        self._order(partial(wire.Promote, grants=grants))
        self.renew(3600)

    def demote(self, digests: Sequence[Digest]) -> None:
        self._order(partial(wire.Demote, digests=list(digests)))

    def renew(self, seconds: float) -> None:
        self._order(partial(wire.Renew, hello_sent_at=time.monotonic(), lease_seconds=seconds))

    def _order(self, make: Callable[..., Any]) -> None:
        mailbox = self._hook.mailbox
        if mailbox.epoch != self._epoch:
            self._epoch, self._sequence = mailbox.epoch, count()
        mailbox.deliver(make(mailbox.boot, mailbox.epoch, "script", next(self._sequence)), 0)


def check_isolation(serve: Serve, block_size: int) -> None:
    salts = (derive_salt(bytes(16), "owner"), derive_salt(bytes(16), "stranger"), None, None)
    if any(serve([1] * (3 * block_size + 1), salt) for salt in salts):
        raise RefusedError("in its self-check, this vLLM served one tenant another's blocks.")


def check_lending(serve: Serve, hook: Hook) -> None:
    size = hook.model.block_size

    def expect(tenant: str, num_blocks: int, moment: str) -> None:
        cached = serve([2] * (3 * size + 1), derive_salt(bytes(16), tenant, policy=Policy.DETECTED))
        if cached != num_blocks * size:
            raise SelfCheckError(f"the {tenant} found {cached} tokens {moment}")

    expect("owner", 0, "in an empty cache")
    if not (publishes := list(iter(hook.mailbox.take_publish, None))):
        raise SelfCheckError("no prompt reached the hook")
    detector = ScriptedDetector(hook)
    digests = detector.promote(publishes[-1], 2)
    expect("borrower", 2, "of two promoted blocks")
    expect("borrower", 3, "on its repeat")
    detector.demote(digests)
    expect("stranger", 0, "after the demotion")
    expect("borrower", 0, "after the demotion")
    expect("owner", 3, "on its repeat")
    if hook.counters["hook_faults"]:
        raise SelfCheckError("the hook had a fault")
