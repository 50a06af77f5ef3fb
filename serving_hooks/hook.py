"""What every engine calls. Start reading here.

The engine keeps its own salted keys and stores under nothing else. It calls `step` between steps,
asks `look_up` which keys to read, and tells `record` what it did. All three run on the engine's
thread, do no I/O and never wait.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, takewhile

from serving_hooks import wire
from serving_hooks.blocks import Digest, Key, Model, unpack_tokens
from serving_hooks.declared import Declarations, DeclaredPrefixes
from serving_hooks.index import GONE, VisibilityIndex
from serving_hooks.link import Link
from serving_hooks.mailbox import Mailbox, Update
from serving_hooks.outbox import Outbox
from serving_hooks.prompt import Borrowed, Lookup, Offer, Prompt, Seed
from serving_hooks.scope import SEED_ACCOUNT, VALIDATOR_ACCOUNT, Policy
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Tokenizer, UnknownTokenizerError, Vocabulary
from serving_hooks.wire import MAX_PROMPT_TOKENS, Mode

__all__ = ["Hook", "Lookup", "Offer", "Prompt", "Seed", "Update"]

_MAX_WAITING_SEEDS = 16


class Hook:
    def __init__(
        self,
        model: Model,
        settings: HookSettings,
        declared: Declarations | Iterable[Sequence[int]] = (),
        clock: Callable[[], float] = time.monotonic,
        *,
        vocabulary: Vocabulary | None = None,
        isolated_because: str = "",
        needs_seeds: bool = False,
        rank: int | None = None,
    ) -> None:
        """A hook with no link. Engines call `start`."""
        self.model = model
        self.isolated_because = isolated_because
        self.counters: Counter[str] = Counter()
        self.on_seed: Callable[[], None] = lambda: None
        """Called on the link's thread, to wake an idle engine."""
        self._settings = settings
        self._clock = clock
        self._vocabulary = vocabulary
        self._needs_seeds = needs_seeds
        self._rank = rank
        self._index = VisibilityIndex(settings.max_indexed_blocks)
        self._declarations = (
            declared if isinstance(declared, Declarations) else Declarations(declared)
        )
        # A detector may hold a demotion or `mode off`, so its answer is awaited.
        own = () if settings.detector else self._declarations.own
        self._declared = DeclaredPrefixes(model, (one.tokens for one in own))
        self._seeds: deque[Seed] = deque(maxlen=_MAX_WAITING_SEEDS)
        self._renewal: wire.Renew | None = None
        self._is_leased = False
        self._lease_ends_at = float("-inf")
        self._load = 0.0
        self._started_at = self._loaded_at = 0.0 if rank else clock()
        outbox = Outbox(model, settings.max_queue_bytes, self.counters, self._is_shared, clock)
        self.mailbox = Mailbox(outbox, self.counters, settings.max_queue_bytes)
        self._link: Link | None = None

    @classmethod
    def start(
        cls,
        model_name: str,
        tokenizer: Tokenizer,
        block_size: int,
        settings: HookSettings,
        *,
        lookahead: int = 0,
        isolated_because: str = "",
        needs_seeds: bool = False,
        rank: int | None = None,
    ) -> "Hook":
        """Raises `TemplateError` if the file of declared prefixes is wrong.

        An isolated hook links too, so that the operator sees why it does not share. Of several
        ranks, only the first links.
        """
        declared, vocabulary = Declarations(), None
        if not isolated_because:
            declared = Declarations(path=settings.declared, tokenizer=tokenizer)
            try:
                vocabulary = Vocabulary.from_tokenizer(tokenizer)
            except UnknownTokenizerError as error:
                isolated_because = f"{error}, so only declared prefixes are shared"
        hook = cls(
            Model(model_name, vocabulary.fingerprint if vocabulary else b"", block_size, lookahead),
            settings,
            declared,
            vocabulary=vocabulary,
            isolated_because=isolated_because,
            needs_seeds=needs_seeds,
            rank=rank,
        )
        if settings.detector and not rank:
            hook._link = Link(settings, hook.mailbox, hook.hello, hook.answer)
        return hook

    def close(self) -> None:
        if self._link:
            self._link.close()

    @property
    def mode(self) -> Mode:
        renewal, own = self._renewal, self._settings.mode
        return own.or_stricter(renewal.mode) if renewal and renewal.mode is not own else own

    # Between steps

    def step(self, load: float = 0.0) -> None:
        """Apply the detector's orders. `load` runs from 0, idle, to 1, all it can serve."""
        if update := self.poll(load):
            self.apply(update)

    def poll(self, load: float = 0.0) -> Update | None:
        """The half of `step` that reads the clock. The first rank hands its result to all."""
        self._load, self._loaded_at = min(max(load, 0.0), 1.0), self._clock()
        update = self.mailbox.collect()
        if update and update.renewal:
            self._lease_ends_at = update.renewal.hello_sent_at + update.renewal.lease_seconds
        if update and update.is_new_epoch and not (update.renewal and update.renewal.lease_seconds):
            self._lease_ends_at = float("-inf")
        is_leased = self._loaded_at < self._lease_ends_at
        if update is None and is_leased == self._is_leased:
            return None
        update = update or Update()
        update.is_leased = is_leased
        return update

    def apply(self, update: Update) -> None:
        try:
            self._apply(update)
        except BaseException:
            # What was left unapplied could have been a demote.
            self._index.clear()
            self._declared.replace(())
            raise

    def take_seed(self) -> Seed | None:
        """The engine runs it like any request, for one token that nobody reads."""
        return self._seeds.popleft() if self._seeds else None

    # For each request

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

    def offers(self, prompt: Prompt) -> Iterator[Offer]:
        """The leading blocks that this scope may borrow now.

        For an engine that picks among the copies itself. It must heed shadow mode, too.
        """
        scope, index, declared = prompt.scope, self._index, self._declared.entries
        if scope.policy is Policy.ISOLATED or self.mode is Mode.OFF:
            return
        is_suspended = self._renewal is not None and scope.account in self._renewal.suspended
        may_borrow = scope.policy is not Policy.DECLARED and not is_suspended
        if not (declared or (may_borrow and (index.entries or index.lapsed))):
            return
        promoted = index.entries if may_borrow and self._has_lease() else {}
        digest_at = self.model.digest_finder(prompt.adapter, prompt.tokens)
        start, end = 0, min(len(prompt.keys), self.model.num_blocks(prompt.tokens))
        while start < end:
            digest = digest_at(start)
            entry = declared.get(digest) or promoted.get(digest)
            if entry and scope.account not in entry[0].barred:
                grant, offset = entry
                run = _matching(grant.digests[offset : offset + end - start], start, digest_at)
            else:
                entry = index.entries.get(digest) or index.lapsed.get(digest)
                if not (entry and may_borrow and index.has_borrowed(prompt.keys[0], digest)):
                    return
                (grant, offset), run = entry, [digest]
            copies = [(one.keys[offset : offset + len(run)], one.creator) for one in grant.copies]
            if index.seeded:
                copies.append((list(map(index.seeded.get, run, repeat(b""))), SEED_ACCOUNT))
            yield Offer(start, run, copies)
            start += len(run)

    def copies_at(self, prompt: Prompt, offer: Offer, position: int) -> Iterator[tuple[Key, str]]:
        """Of one block: the offer's, and those that this scope borrowed from before a lapse."""
        index, place = self._index, position - offer.start
        yield from ((keys[place], creator) for keys, creator in offer.copies if keys[place])
        digest = offer.digests[place]
        if digest in index.lapsed and index.has_borrowed(prompt.keys[0], digest):
            grant, offset = index.lapsed[digest]
            yield from ((copy.keys[offset], copy.creator) for copy in grant.copies)

    def record(self, prompt: Prompt, lookup: Lookup, num_cached_blocks: int) -> None:
        """Call once for each request, with how many blocks of its lookup the engine used."""
        scope = prompt.scope
        if scope.account == SEED_ACCOUNT:
            digests = takewhile(self._is_shared, self.model.digests(prompt.adapter, prompt.tokens))
            self._index.add_seeded(zip(digests, prompt.keys, strict=False))
            self.counters["seed_tokens"] += len(prompt.token_ids)
        if scope.account in (SEED_ACCOUNT, VALIDATOR_ACCOUNT):
            return
        borrowed = [
            Borrowed(start, digests[: num_cached_blocks - start], creator)
            for start, digests, creator in lookup.borrowed
            if start < num_cached_blocks
        ]
        num_borrowed = sum(len(run.digests) for run in borrowed)
        self._count(prompt, lookup, num_cached_blocks, num_borrowed)
        if scope.policy is Policy.ISOLATED or self.mode is Mode.OFF:
            return

        if borrowed:
            self._note_loans(prompt, borrowed, num_borrowed)
        if prompt.may_lend:
            borrowed_until = borrowed[-1].end if borrowed else 0
            self._offer_declared(prompt, borrowed_until)
            if scope.policy is Policy.DETECTED:
                self._publish(prompt, num_cached_blocks, borrowed_until)

    def is_lent(self, digest: Digest, key: Key) -> bool:
        """Whether this copy is on offer now. For an engine's tags and eviction, not for reads."""
        entries = [self._declared.entries.get(digest)]
        if self._has_lease():
            entries.append(self._index.entries.get(digest))
        return any(
            self._index.seeded.get(digest) == key
            or any(copy.keys[offset] == key for copy in grant.copies)
            for grant, offset in filter(None, entries)
        )

    # On the link's thread

    def hello(self) -> wire.Hello:
        now = self._clock()
        # An idle engine does not step, so its last figure would stand for ever.
        is_idle = now - self._loaded_at > 5 * self._settings.heartbeat_seconds
        return wire.Hello(
            boot=self.mailbox.boot,
            epoch=self.mailbox.epoch,
            sent_at=now,
            name=self._settings.engine_name,
            model=self.model,
            load=0.0 if is_idle else self._load,
            counters={**self.counters, "indexed_blocks": len(self._index.entries)},
            uptime=now - self._started_at,
            isolated_because=self.isolated_because[:1024],
            needs_seeds=self._needs_seeds,
            declared_stamp=self._declarations.stamp,
        )

    def answer(self, order: wire.AnyOrder) -> wire.Report | None:
        """For an order that the mailbox has accepted."""
        if isinstance(order, wire.Seed):
            self.on_seed()
        if isinstance(order, wire.AskPieces) and self._vocabulary:
            return wire.Pieces(order.boot, list(self._vocabulary.pieces))
        return self._declarations.answer(order) if isinstance(order, wire.Render) else None

    def _apply(self, update: Update) -> None:
        index, before = self._index, self._renewal
        self._renewal, self._is_leased = update.renewal or before, update.is_leased
        if update.is_new_epoch:
            index.lapse(list(index.entries))
        for change in update.changes:
            if isinstance(change, wire.Promote):
                index.add(change.grants)
            elif isinstance(change, wire.Demote):
                (index.lapse if change.is_lapse else index.remove)(change.digests)
            elif isinstance(change, wire.Declare):
                self._declared.replace(change.prefixes)
            else:
                token_ids = unpack_tokens(change.tokens)
                self._seeds.append(Seed([*token_ids, token_ids[0]], change.adapter))
        if update.renewal and before and update.renewal.revision != before.revision:
            index.lapsed.clear()
        if self.mode is Mode.OFF:
            index.forget_loans()
        if self.mode is not Mode.LIVE:
            self._seeds.clear()

    def _has_lease(self) -> bool:
        # Ranks must agree, so they go by the last update alone.
        return self._is_leased and (self._rank is not None or self._clock() < self._lease_ends_at)

    def _is_shared(self, digest: Digest) -> bool:
        return digest in self._index.entries or digest in self._declared.entries

    def _borrow(self, prompt: Prompt, is_resident: Callable[[Key], object], lookup: Lookup) -> None:
        """Extend a lookup, up to the first block that is not resident or may not be borrowed."""
        found, borrowed = lookup.keys, lookup.borrowed
        for offer in self.offers(prompt):
            for position in range(len(found), offer.start + len(offer.digests)):
                if is_resident(prompt.keys[position]):
                    found.append(prompt.keys[position])
                    continue
                copies = self.copies_at(prompt, offer, position)
                key, creator = next((one for one in copies if is_resident(one[0])), (b"", ""))
                if not key:
                    return
                if not borrowed or (borrowed[-1].end, borrowed[-1].creator) != (position, creator):
                    borrowed.append(Borrowed(position, [], creator))
                borrowed[-1].digests.append(offer.digests[position - offer.start])
                found.append(key)

    def _note_loans(self, prompt: Prompt, borrowed: list[Borrowed], num_borrowed: int) -> None:
        digests: Iterable[Digest] = chain.from_iterable(run.digests for run in borrowed)
        if num_borrowed < (end := borrowed[-1].end):
            # After a lapse a lookup must also get past the blocks that were the scope's own.
            digests = islice(self.model.digests(prompt.adapter, prompt.tokens), end)
        self._index.note_loan(prompt.keys[0], borrowed[-1].digests[-1], digests)
        for _, run, lender in borrowed:
            self.mailbox.count_loan(wire.Loan(run[-1], len(run), lender, prompt.scope.account))

    def _count(self, prompt: Prompt, lookup: Lookup, num_cached: int, num_borrowed: int) -> None:
        size, num_tokens, counters = self.model.block_size, len(prompt.token_ids), self.counters
        own, borrowed = (num_cached - num_borrowed) * size, num_borrowed * size
        counters["requests"] += 1
        counters["voter_requests"] += prompt.scope.policy is Policy.DETECTED
        counters["prompt_tokens"] += num_tokens
        counters["own_tokens"] += own
        counters["borrowed_tokens"] += borrowed
        # An engine always computes the last token, so a block that ends the prompt saves nothing.
        num_shadow = min(lookup.num_shadow_blocks, (num_tokens - 1) // size)
        counters["shadow_tokens"] += max(0, num_shadow - num_cached) * size
        if self.mode is Mode.SHADOW:
            counters["shadow_prompt_tokens"] += num_tokens
        if prompt.scope.account:
            self.mailbox.count_usage(prompt.scope.account, num_tokens, own, borrowed)

    def _offer_declared(self, prompt: Prompt, borrowed_until: int) -> None:
        if not self._declared.entries:
            return
        digests = self.model.digests(prompt.adapter, prompt.tokens)
        declared = list(takewhile(self._declared.entries.__contains__, digests))
        for digest, key in list(zip(declared, prompt.keys, strict=False))[borrowed_until:]:
            self._declared.offer(digest, prompt.scope.account, key)

    def _publish(self, prompt: Prompt, num_cached_blocks: int, borrowed_until: int) -> None:
        if self.isolated_because or self._rank or not self._settings.detector:
            return
        if keys := list(prompt.keys[: self.model.num_blocks(prompt.tokens)]):
            publish = wire.Publish(
                boot=self.mailbox.boot,
                account=prompt.scope.account,
                adapter=prompt.adapter,
                tokens=prompt.tokens,
                keys=keys,
                is_whole=prompt.is_whole and len(prompt.token_ids) <= MAX_PROMPT_TOKENS,
                num_cached_blocks=num_cached_blocks,
                borrowed_until=borrowed_until,
            )
            self.mailbox.post(publish)


def _matching(run: list[Digest], start: int, digest_at: Callable[[int], Digest]) -> list[Digest]:
    """As much of a grant, from a block that matches on, as is still granted and in the prompt."""
    # A digest covers all before it, so the last one vouches for the rest.
    if len(run) > 1 and (GONE in run or digest_at(start + len(run) - 1) != run[-1]):
        differing = (n for n in range(1, len(run)) if digest_at(start + n) != run[n])
        return run[: next(differing)]
    return run
