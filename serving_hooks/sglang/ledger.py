"""What a request may read, and which blocks of a namespace are copies made under a loan.

A copy lies among its borrower's own blocks, where SGLang cannot tell it apart. Here it goes on
counting as borrowed, so its use ends with the promotion, until the borrower computes it itself.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from typing import NamedTuple

from serving_hooks.blocks import Digest, Key, Model
from serving_hooks.hook import Hook, Lookup, Prompt
from serving_hooks.scope import Policy, Scope

logger = logging.getLogger(__name__)

_NAME_BYTES = 16
_MAX_LENDERS = 100_000


class Namespace(NamedTuple):
    salt: str
    adapter: str | None

    def __repr__(self) -> str:
        return "Namespace()"


@dataclass(repr=False)
class Visit:
    """One request, from its first match on. A key is its namespace's name and a position."""

    namespace: Namespace
    name: bytes
    prompt: Prompt
    model: Model
    lookup: Lookup | None = None
    """The latest, until the request is admitted."""
    is_recorded: bool = False
    computes_from: int = 0
    """The first block that it computes whole."""

    @cached_property
    def digests(self) -> list[Digest]:
        return list(self.model.digests(self.prompt.adapter, self.prompt.tokens))


class Match(NamedTuple):
    num_resident_tokens: int
    """What may be read from the request's own namespace."""
    num_lent_tokens: int = 0
    """What may be copied to follow those."""
    lender: Namespace | None = None


class Ledger:
    def __init__(
        self, hook: Hook, pool_tokens: int, reach: Callable[[Namespace, Sequence[int]], int]
    ) -> None:
        """`reach` says how many leading tokens a namespace holds."""
        self.hook = hook
        self._block_size = hook.model.block_size
        self._reach = reach
        self._lenders: OrderedDict[bytes, Namespace] = OrderedDict()
        self._copies: dict[Namespace, dict[Digest, tuple[Sequence[int], int]]] = {}
        """For each copied block, a prompt that leads to it and its position."""
        self._sweep_every = self._until_sweep = max(pool_tokens // self._block_size, 1)

    def visit(self, namespace: Namespace, token_ids: Sequence[int]) -> Visit:
        scope = Scope.from_salt(namespace.salt)
        name = sha256(repr(tuple(namespace)).encode()).digest()[:_NAME_BYTES]
        num_blocks = 0 if scope.policy is Policy.ISOLATED else len(token_ids) // self._block_size
        keys = [name + position.to_bytes(4) for position in range(num_blocks)]
        prompt = Prompt(scope, token_ids, keys, namespace.adapter or "")
        return Visit(namespace, name, prompt, self.hook.model)

    def match(self, visit: Visit, num_own_tokens: int, max_tokens: int, load: float) -> Match:
        size, num_own = self._block_size, num_own_tokens // self._block_size
        copies = self._copies.get(visit.namespace, {})
        copied = {n for n, digest in enumerate(visit.digests) if digest in copies} if copies else ()

        @cache
        def blocks_held_by(name: bytes) -> int:
            lender = self._lenders.get(name)
            return self._reach(lender, visit.prompt.token_ids) // size if lender else 0

        def is_resident(key: Key) -> bool:
            name, position = key[:_NAME_BYTES], int.from_bytes(key[_NAME_BYTES:])
            if name == visit.name:
                return position < num_own and position not in copied
            # An earlier copy serves for as long as the grant lasts, even if its source has gone.
            return position < num_own or position < blocks_held_by(name)

        try:
            self.hook.step(load)
            visit.lookup = self.hook.look_up(visit.prompt, is_resident)
        except Exception as error:
            self._note_fault(error)
            visit.lookup = Lookup(list(visit.prompt.keys[: min([num_own, *copied])]))

        keys = visit.lookup.keys[: max_tokens // size]
        if len(keys) > num_own:
            lender = self._lenders[keys[-1][:_NAME_BYTES]]
            return Match(num_own * size, (len(keys) - num_own) * size, lender)
        if not copies:
            return Match(num_own_tokens)
        # Whole blocks only: the first tokens of a block that differs later may be a copy's.
        return Match(size * (num_own if len(keys) == len(visit.prompt.keys) else len(keys)))

    def admit(self, visit: Visit, num_cached_tokens: int) -> None:
        """May be repeated for each chunk of a prefill, and after a retraction."""
        lookup, visit.lookup = visit.lookup, None
        if lookup is None:
            return
        visit.computes_from = -(-num_cached_tokens // self._block_size)
        if visit.is_recorded:
            return
        visit.is_recorded = True
        if visit.prompt.keys:
            self._lenders[visit.name] = visit.namespace
            self._lenders.move_to_end(visit.name)
            if len(self._lenders) > _MAX_LENDERS:
                self._lenders.popitem(last=False)
        try:
            self.hook.record(visit.prompt, lookup, num_cached_tokens // self._block_size)
        except Exception as error:
            self._note_fault(error)

    def has_copies(self, namespace: Namespace) -> bool:
        return namespace in self._copies

    def note_copied(self, visit: Visit, start_token: int, end_token: int) -> None:
        positions = range(start_token // self._block_size, end_token // self._block_size)
        token_ids = visit.prompt.token_ids[:end_token]
        copies = self._copies.setdefault(visit.namespace, {})
        copies.update((visit.digests[position], (token_ids, position)) for position in positions)
        self._until_sweep -= len(positions)
        if self._until_sweep <= 0:
            self.sweep()

    def note_computed(self, visit: Visit, end_token: int) -> None:
        copies = self._copies[visit.namespace]
        for digest in visit.digests[visit.computes_from : end_token // self._block_size]:
            copies.pop(digest, None)
        if not copies:
            del self._copies[visit.namespace]

    def sweep(self) -> None:
        """Forget the copies that SGLang has evicted. It tells nobody when it does."""
        self._until_sweep = self._sweep_every
        for namespace, copies in list(self._copies.items()):
            prompts = {id(token_ids): token_ids for token_ids, _ in copies.values()}
            reach = {number: self._reach(namespace, prompt) for number, prompt in prompts.items()}
            for digest, (token_ids, position) in list(copies.items()):
                if reach[id(token_ids)] <= position * self._block_size:
                    del copies[digest]
            if not copies:
                del self._copies[namespace]

    def _note_fault(self, error: Exception) -> None:
        self.hook.counters["hook_faults"] += 1
        if self.hook.counters["hook_faults"] == 1:
            logger.warning("SafeKV caches per tenant after a %s in its hook", type(error).__name__)
