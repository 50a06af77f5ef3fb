"""What a request may read, and which blocks of a namespace are copies made under a loan.

A copy lies among its borrower's own blocks, where SGLang cannot tell it apart. Here it goes on
counting as borrowed, so a demotion ends its use, until the borrower computes it itself.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from typing import NamedTuple

from serving_hooks.blocks import Digest, Key, Model, pack_tokens
from serving_hooks.borrower import Borrower, RequestState
from serving_hooks.hook import Prompt
from serving_hooks.scope import SEED_ACCOUNT, Policy, Scope

_NAME_BYTES = 16
_MAX_LENDERS = 100_000


class Namespace(NamedTuple):
    salt: str
    adapter: str | None

    def __repr__(self) -> str:
        return "Namespace()"


@dataclass(repr=False, kw_only=True)
class RadixRequest(RequestState):
    """One request, from its first match on."""

    namespace: Namespace
    name: bytes
    """Names its namespace and first block. A block's key is this name and a position."""
    model: Model
    is_matched: bool = False
    """It has been matched since it was last admitted."""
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


class LoanTracker:
    def __init__(
        self,
        borrower: Borrower,
        pool_tokens: int,
        match_length: Callable[[Namespace, Sequence[int]], int],
    ) -> None:
        """`match_length` says how many leading tokens a namespace holds."""
        self._borrower = borrower
        self._model = borrower.hook.model
        self._block_size = self._model.block_size
        self._match_length = match_length
        self._lenders: OrderedDict[bytes, Namespace] = OrderedDict()
        self._copies: dict[Namespace, dict[Digest, tuple[Sequence[int], int]]] = {}
        """For each copied block, a prompt that leads to it and its position."""
        self._sweep_every = self._until_sweep = max(pool_tokens // self._block_size, 1)

    def new_request(self, namespace: Namespace, token_ids: Sequence[int]) -> RadixRequest:
        scope, size = Scope.from_salt(namespace.salt), self._block_size
        named = repr(tuple(namespace)).encode() + pack_tokens(token_ids[:size])
        name = sha256(named).digest()[:_NAME_BYTES]
        may_share = scope.policy is not Policy.ISOLATED or scope.account == SEED_ACCOUNT
        num_blocks = len(token_ids) // size if may_share else 0
        keys = [name + position.to_bytes(4) for position in range(num_blocks)]
        prompt = Prompt(scope, token_ids, keys, namespace.adapter or "")
        return RadixRequest(prompt, namespace=namespace, name=name, model=self._model)

    def match(self, request: RadixRequest, num_own_tokens: int, max_tokens: int) -> Match:
        size, num_own = self._block_size, num_own_tokens // self._block_size
        copies = self._copies.get(request.namespace, {})
        copied = {n for n, block in enumerate(request.digests) if block in copies} if copies else ()

        @cache
        def blocks_held_by(name: bytes) -> int:
            lender = self._lenders.get(name)
            return self._match_length(lender, request.prompt.token_ids) // size if lender else 0

        def is_resident(key: Key) -> bool:
            name, position = key[:_NAME_BYTES], int.from_bytes(key[_NAME_BYTES:])
            if name == request.name:
                return position < num_own and position not in copied
            # An earlier copy serves for as long as the loan lasts, even if its source has gone.
            return position < num_own or position < blocks_held_by(name)

        request.is_matched = True
        keys = self._borrower.look_up(request, is_resident).keys[: max_tokens // size]
        if len(keys) > num_own:
            lender = self._lenders[keys[-1][:_NAME_BYTES]]
            return Match(num_own * size, (len(keys) - num_own) * size, lender)
        if not copies:
            return Match(num_own_tokens)
        # Whole blocks only: the first tokens of a block that differs later may be a copy's.
        return Match(size * (num_own if len(keys) == len(request.prompt.keys) else len(keys)))

    def admit(self, request: RadixRequest, num_cached_tokens: int) -> None:
        """May be repeated for each chunk of a prefill, and after a retraction."""
        if not request.is_matched:
            return
        request.is_matched = False
        request.computes_from = -(-num_cached_tokens // self._block_size)
        if request.prompt.keys:
            self._lenders[request.name] = request.namespace
            self._lenders.move_to_end(request.name)
            if len(self._lenders) > _MAX_LENDERS:
                self._lenders.popitem(last=False)
        self._borrower.admit(request, num_cached_tokens)

    def has_copies(self, namespace: Namespace) -> bool:
        return namespace in self._copies

    def note_copied(self, request: RadixRequest, start_token: int, end_token: int) -> None:
        positions = range(start_token // self._block_size, end_token // self._block_size)
        token_ids = request.prompt.token_ids[:end_token]
        copies = self._copies.setdefault(request.namespace, {})
        copies.update((request.digests[position], (token_ids, position)) for position in positions)
        self._until_sweep -= len(positions)
        if self._until_sweep <= 0:
            self._sweep()

    def note_computed(self, request: RadixRequest, end_token: int) -> None:
        copies = self._copies[request.namespace]
        for digest in request.digests[request.computes_from : end_token // self._block_size]:
            copies.pop(digest, None)
        if not copies:
            del self._copies[request.namespace]

    def _sweep(self) -> None:
        """Forget the copies that SGLang has evicted. It tells nobody when it does."""
        self._until_sweep = self._sweep_every
        for namespace, copies in list(self._copies.items()):
            prompts = {id(token_ids): token_ids for token_ids, _ in copies.values()}
            held = {n: self._match_length(namespace, prompt) for n, prompt in prompts.items()}
            for digest, (token_ids, position) in list(copies.items()):
                if held[id(token_ids)] <= position * self._block_size:
                    del copies[digest]
            if not copies:
                del self._copies[namespace]
