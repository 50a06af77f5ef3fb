"""What every engine calls. Start reading here.

The engine keeps its own salted keys and stores under nothing else. It asks `look_up` which keys to
read, tells `record` what it did, and calls `step` between steps. All three run on the engine's
thread, do no I/O and never wait.
"""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby, takewhile
from operator import itemgetter

from serving_hooks.blocks import BYTES_PER_TOKEN, Digest, Key, Model, pack_tokens
from serving_hooks.declared import DeclaredPrefixes
from serving_hooks.index import Entry, VisibilityIndex
from serving_hooks.link import Link
from serving_hooks.mailbox import Mailbox
from serving_hooks.scope import Policy, Scope
from serving_hooks.settings import HookSettings
from serving_hooks.templates import read_declared
from serving_hooks.vocabulary import Tokenizer, UnknownTokenizerError, Vocabulary
from serving_hooks.wire import MAX_PROMPT_TOKENS, Hello, Loan, Mode, Publish

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Prompt:
    scope: Scope
    token_ids: Sequence[int] = field(repr=False)
    """The prompt up to its first image, audio or embedding, and no generated token."""
    keys: Sequence[Key] = field(repr=False)
    """The engine's own key for each whole block. Keys past `token_ids` are never lent."""
    adapter: str = ""
    is_whole: bool = True
    """False if `token_ids` stops short of the prompt's end."""
    may_lend: bool = True
    """False if generated tokens may be among `token_ids`. The request then only borrows."""
    _tokens: bytes | None = field(default=None, repr=False)

    @property
    def tokens(self) -> bytes:
        if self._tokens is None:
            self._tokens = pack_tokens(self.token_ids)[: MAX_PROMPT_TOKENS * BYTES_PER_TOKEN]
        return self._tokens


@dataclass(slots=True)
class Lookup:
    keys: list[Key] = field(default_factory=list, repr=False)
    """A resident key for each leading block: the request's own, or else a lent one."""
    borrowed: list[tuple[int, Digest, str]] = field(default_factory=list)
    """The position, digest and creator of each block that is lent."""
    num_shadow_blocks: int = 0
    """In shadow mode, how long `keys` would have been with borrowing."""


class Hook:
    def __init__(
        self,
        model: Model,
        settings: HookSettings,
        declared: Iterable[Sequence[int]] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A hook with no link, given the tokens of each public prefix. Engines call `start`."""
        self.model = model
        self.mailbox = Mailbox(settings.max_queue_bytes)
        self.counters = self.mailbox.counters
        self._settings = settings
        self._clock = clock
        self._index = VisibilityIndex(settings.max_indexed_blocks)
        self._declared = DeclaredPrefixes(model, declared)
        self._load = 0.0
        self._loaded_at = clock()
        self._link: Link | None = None

    @classmethod
    def start(
        cls, model_name: str, tokenizer: Tokenizer, block_size: int, settings: HookSettings
    ) -> "Hook":
        """Raises `TemplateError` if the file of declared prefixes is wrong."""
        declared = read_declared(settings.declared, tokenizer) if settings.declared else []
        try:
            vocabulary = Vocabulary.from_tokenizer(tokenizer)
        except UnknownTokenizerError as error:
            logger.warning("SafeKV shares only declared prefixes, because %s", error)
            unlinked = HookSettings(mode=settings.mode)
            return cls(Model(model_name, b"", block_size), unlinked, declared)
        hook = cls(Model(model_name, vocabulary.fingerprint, block_size), settings, declared)
        if settings.detector:
            hook._link = Link(settings, hook.mailbox, vocabulary, hook.hello)
        return hook

    def close(self) -> None:
        if self._link:
            self._link.close()

    @property
    def mode(self) -> Mode:
        renewal, own = self.mailbox.last_renewal, self._settings.mode
        return own.or_stricter(renewal.mode) if renewal and renewal.mode is not own else own

    def step(self, load: float = 0.0) -> None:
        """Apply the detector's orders. `load` runs from 0, idle, to 1, all it can serve."""
        self._load, self._loaded_at = min(max(load, 0.0), 1.0), self._clock()
        if delivery := self.mailbox.collect():
            self._index.apply(delivery)

    def look_up(self, prompt: Prompt, is_resident: Callable[[Key], object]) -> Lookup:
        """Changes nothing, so it may be repeated."""
        found = list(takewhile(is_resident, prompt.keys))
        lookup, num_own = Lookup(found), len(found)
        # Hashing waits for the first miss: a request that is all its own needs none.
        if num_own < len(prompt.keys):
            self._borrow(prompt, is_resident, lookup)
        if not lookup.borrowed:
            return lookup
        found += takewhile(is_resident, prompt.keys[len(found) :])
        if self.mode is Mode.SHADOW:
            return Lookup(found[:num_own], num_shadow_blocks=len(found))
        return lookup

    def record(self, prompt: Prompt, lookup: Lookup, num_cached_blocks: int) -> None:
        """Call once for each request, with how many blocks of its lookup the engine used."""
        scope, block_size = prompt.scope, self.model.block_size
        borrowed = lookup.borrowed[: bisect_left(lookup.borrowed, (num_cached_blocks,))]
        self.counters["requests"] += 1
        self.counters["prompt_tokens"] += len(prompt.token_ids)
        self.counters["own_tokens"] += (num_cached_blocks - len(borrowed)) * block_size
        self.counters["borrowed_tokens"] += len(borrowed) * block_size
        # An engine always computes the last token, so a block that ends the prompt saves nothing.
        num_shadow_blocks = min(lookup.num_shadow_blocks, (len(prompt.token_ids) - 1) // block_size)
        self.counters["shadow_tokens"] += max(0, num_shadow_blocks - num_cached_blocks) * block_size
        if scope.policy is Policy.ISOLATED or self.mode is Mode.OFF:
            return

        for lender, blocks in groupby(borrowed, key=itemgetter(2)):
            run = list(blocks)
            self.mailbox.count_loan(Loan(run[-1][1], len(run), lender, scope.account))
        if not prompt.may_lend:
            return
        borrowed_until = borrowed[-1][0] + 1 if borrowed else 0
        self._offer_declared(prompt, borrowed_until)

        num_blocks = min(len(prompt.token_ids), MAX_PROMPT_TOKENS) // block_size
        if scope.policy is Policy.DETECTED and self._settings.detector and num_blocks:
            self.mailbox.post(
                Publish(
                    boot=self.mailbox.boot,
                    account=scope.account,
                    adapter=prompt.adapter,
                    tokens=prompt.tokens,
                    keys=list(prompt.keys[:num_blocks]),
                    is_whole=prompt.is_whole and len(prompt.token_ids) <= MAX_PROMPT_TOKENS,
                    num_cached_blocks=num_cached_blocks,
                    borrowed_until=borrowed_until,
                )
            )

    def is_lent(self, digest: Digest, key: Key) -> bool:
        """Whether this copy is on offer now. For an engine's tags and eviction, not for reads."""
        entries = [self._declared.entries.get(digest)]
        if self._index.is_leased(self._clock()):
            entries.append(self._index.entries.get(digest))
        return any(
            copy.keys[offset] == key
            for grant, offset in filter(None, entries)
            for copy in grant.copies
        )

    def hello(self) -> Hello:
        """The one method that the link's thread calls."""
        now, renewal = self._clock(), self.mailbox.last_renewal
        # An idle engine does not step, so its last figure would stand for ever.
        is_idle = now - self._loaded_at > 5 * self._settings.heartbeat_seconds
        return Hello(
            boot=self.mailbox.boot,
            epoch=self.mailbox.epoch,
            sent_at=now,
            name=self._settings.engine_name,
            model=self.model,
            load=0.0 if is_idle else self._load,
            counters={**self.counters, "indexed_blocks": len(self._index.entries)},
            switched_to=renewal.mode if renewal and renewal.is_switched else None,
        )

    def _borrow(self, prompt: Prompt, is_resident: Callable[[Key], object], lookup: Lookup) -> None:
        """Extend a lookup, up to the first block that is not resident or may not be borrowed."""
        account, found, borrowed = prompt.scope.account, lookup.keys, lookup.borrowed
        declared, promoted = self._on_offer(prompt.scope)
        if not (declared or promoted):
            return
        num_own = len(found)
        run: list[Digest] = []
        offset = 0
        digests = self.model.digests(prompt.adapter, prompt.tokens)
        for position, own_key, digest in zip(count(), prompt.keys, digests):
            # Reading on within a grant spares a probe of the index, which slows as that grows.
            offset += 1
            if offset >= len(run) or run[offset] != digest:
                entry = declared.get(digest) or promoted.get(digest)
                if entry is None or account in entry[0].barred:
                    return
                grant, offset = entry
                run, copies = grant.digests, grant.copies
            if position < num_own:
                continue
            if is_resident(own_key):
                found.append(own_key)
                continue
            for copy in copies:
                if is_resident(key := copy.keys[offset]):
                    found.append(key)
                    borrowed.append((position, digest, copy.creator))
                    break
            else:
                return

    def _on_offer(self, scope: Scope) -> tuple[Mapping[Digest, Entry], Mapping[Digest, Entry]]:
        """The declared and the promoted blocks that are open to this scope now."""
        if scope.policy is Policy.ISOLATED or self.mode is Mode.OFF:
            return {}, {}
        renewal = self.mailbox.last_renewal
        is_leased = scope.policy is not Policy.DECLARED and self._index.is_leased(self._clock())
        is_suspended = renewal is not None and scope.account in renewal.suspended
        return self._declared.entries, self._index.entries if is_leased and not is_suspended else {}

    def _offer_declared(self, prompt: Prompt, borrowed_until: int) -> None:
        if not self._declared.entries:
            return
        digests = self.model.digests(prompt.adapter, prompt.tokens)
        declared = list(takewhile(self._declared.entries.__contains__, digests))
        for digest, key in list(zip(declared, prompt.keys, strict=False))[borrowed_until:]:
            self._declared.offer(digest, prompt.scope.account, key)
