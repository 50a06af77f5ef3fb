"""SafeKV and its alternatives, each as a choice of salt, so that one engine can serve them all.

An engine has one salt for a whole request. A policy that shares only a head is expressed by
`branch`, which makes the engine's own chain of hashes part at that block.
"""

import secrets
from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import takewhile
from random import Random

from serving_hooks.blocks import Model, pack_tokens
from serving_hooks.scope import Policy, derive_salt

Routed = tuple[str, list[int]]
"""The salt and the tokens that go to the engine."""
ORDINARY_TOKENS = range(1_000, 41_000)


class GlobalSharing:
    """One cache for all. To the hook its salt is foreign, so it is a plain namespace."""

    uses_detector = False

    def __init__(self) -> None:
        self.namespace = secrets.token_hex(16)

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        return self.namespace, token_ids

    def leave(self) -> None:
        """The tenant who is about to be probed has sent its last request."""


Alternative = GlobalSharing


class Isolated(Alternative):
    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        return f"{self.namespace} {tenant}", token_ids


class SafeKV(Alternative):
    """A tenant named `account/user` is one end user of that account."""

    uses_detector = True

    def __init__(self, max_voters: float = float("inf")) -> None:
        """The first accounts that come are `detected`, and the rest have the default policy."""
        super().__init__()
        self.voters: set[str] = set()
        self._max_voters = max_voters

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        account, _, user = tenant.partition("/")
        if len(self.voters) < self._max_voters:
            self.voters.add(account)
        policy = Policy.DETECTED if account in self.voters else Policy.BORROWS
        return derive_salt(self.namespace.encode(), account, user=user, policy=policy), token_ids


class FixedPrompt(Alternative):
    """Shares as many whole blocks as match the one prompt that the operator listed."""

    def __init__(self, listed: Sequence[int], block_size: int) -> None:
        super().__init__()
        self._listed, self._block_size = listed, block_size

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        pairs = zip(self._listed, token_ids, strict=False)
        num_equal = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return self.namespace, branch(token_ids, num_equal - num_equal % self._block_size, tenant)


class FixedBoundary(Alternative):
    """Shares all before one position, whatever it holds."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self._position = position

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        return self.namespace, branch(token_ids, self._position, tenant)


class CacheSolidarity(Alternative):
    """A hit on another's block flags the last block hit. Only the next block's owner goes on."""

    def __init__(self, block_size: int) -> None:
        super().__init__()
        self._model = Model("", b"", block_size)
        self._owners: dict[bytes, str] = {}
        self._flagged: set[bytes] = set()

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        digests = list(self._model.digests(pack_tokens(token_ids)))
        last_hit = b""
        for position, digest in enumerate(digests):
            if last_hit in self._flagged and self._owners.get(digest) != tenant:
                return self.namespace, branch(token_ids, position * self._model.block_size, tenant)
            if digest not in self._owners:
                self._owners |= dict.fromkeys(digests[position:], tenant)
                break
            last_hit = digest
        if self._owners.get(last_hit, tenant) != tenant:
            self._flagged.add(last_hit)
        return self.namespace, token_ids


class SessionFlush(Alternative):
    """Global sharing, emptied when a session ends. How often a probe comes sooner is assumed."""

    STILL_OPEN = 0.2

    def __init__(self) -> None:
        super().__init__()
        self._draw = Random(0)

    def leave(self) -> None:
        if self._draw.random() >= self.STILL_OPEN:
            self.namespace = secrets.token_hex(16)


class AdmissionOnly(Isolated):
    """Global sharing, except for the prompts that a check on the serving path objects to."""

    def __init__(self, objects_to: Callable[[list[int]], bool]) -> None:
        super().__init__()
        self._objects_to = objects_to

    def route(self, tenant: str, token_ids: list[int]) -> Routed:
        return super().route(tenant if self._objects_to(token_ids) else "", token_ids)


def contenders(listed: Sequence[int], block_size: int) -> dict[str, Alternative]:
    """Each starts with an empty cache."""
    return {
        "global": GlobalSharing(),
        "isolated": Isolated(),
        "fixed_prompt": FixedPrompt(listed, block_size),
        "cache_solidarity": CacheSolidarity(block_size),
        "safekv": SafeKV(),
    }


def branch(token_ids: list[int], position: int, tenant: str) -> list[int]:
    """Swaps two tokens for ones that depend on the tenant. The work of a prefill stays the same."""
    original = token_ids[position : position + 2]
    draw = Random(blake2b(tenant.encode() + pack_tokens(original)).digest())
    swapped = draw.choices(ORDINARY_TOKENS, k=len(original))
    return [*token_ids[:position], *swapped, *token_ids[position + 2 :]]
