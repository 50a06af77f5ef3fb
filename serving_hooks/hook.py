"""What every engine calls. Start reading here.

The engine stores each block under its request's own salt, as it would without SafeKV. Between
steps it calls `step`, and runs the seed that `take_seed` returns. For each request it asks
`look_up` which pinned blocks may be read, and tells `record` what it used. All of these run on the
engine's thread. They do no I/O, never wait and never raise.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.declared import Declarations
from serving_hooks.faults import FaultGuard
from serving_hooks.link import Link
from serving_hooks.mailbox import Mailbox, Update
from serving_hooks.outbox import Turn
from serving_hooks.pins import Loan, Pins
from serving_hooks.prefix_set import PrefixSet
from serving_hooks.prompt import Prompt
from serving_hooks.scope import CHECK_ACCOUNT, DECLARING_ACCOUNT, VALIDATOR_ACCOUNT, Policy
from serving_hooks.seeds import Reserve, Seed
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Tokenizer, UnknownTokenizerError, Vocabulary
from serving_hooks.wire import MAX_PROMPT_TOKENS, MAX_UNSHARED_TOKENS, Mode

__all__ = ["Hook", "Loan", "Prompt", "Reserve", "Seed", "Update"]

_CLOCK_SECONDS = 1
"""How often the pins are told the time, while no order arrives."""


class Hook:
    def __init__(
        self,
        model: Model,
        settings: HookSettings,
        reserve: Reserve,
        declared: Declarations | Iterable[Sequence[int]] = (),
        clock: Callable[[], float] = time.monotonic,
        *,
        vocabulary: Vocabulary | None = None,
        isolated_because: str = "",
        is_follower: bool = False,
    ) -> None:
        """A hook with no link. Engines call `start`."""
        self.model = model
        self.isolated_because = isolated_because
        self.counters: Counter[str] = Counter()
        self.guard = FaultGuard(self.counters)
        """Also for whatever else an engine does on the hook's behalf."""
        self.mailbox = Mailbox(model, settings.max_queue_bytes, self.counters, clock)
        self.wake: Callable[[], None] = lambda: None
        """Called on the link's thread when an order arrives, so that an idle engine steps."""
        self.mode = settings.mode
        self._settings = settings
        self._clock = clock
        self._vocabulary = vocabulary
        self._reports = bool(settings.detector and not is_follower)
        self._publishes = self._reports and not isolated_because
        self._declarations = (
            declared if isinstance(declared, Declarations) else Declarations(declared)
        )
        self._pins = Pins(model, reserve)
        # A detector may hold a demotion or `mode off`, so its list is awaited.
        self._listing = wire.Listing([] if settings.detector else self._declarations.as_shared())
        self._listed = PrefixSet(model)
        self._suspended: frozenset[str] = frozenset()
        self._is_leased = False
        self._lease_ends_at = self._applied_at = float("-inf")
        self._load = 0.0
        self._started_at = self._polled_at = clock()
        self._link: Link | None = None
        self._plan(keep_retired=False)

    @classmethod
    def start(
        cls,
        model_name: str,
        tokenizer: Tokenizer,
        block_size: int,
        settings: HookSettings,
        reserve: Reserve,
        *,
        lookahead: int = 0,
        isolated_because: str = "",
        is_follower: bool = False,
    ) -> "Hook":
        """A linked hook. Raises `TemplateError` if the file of declared prefixes is wrong.

        An isolated hook links too, so that the operator sees why it does not share. A follower is
        a rank that gets its updates from the engine's first rank, and has no link of its own.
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
            reserve,
            declared,
            vocabulary=vocabulary,
            isolated_because=isolated_because,
            is_follower=is_follower,
        )
        if settings.detector and not is_follower:
            hook._link = Link(settings, hook.mailbox, hook.hello, hook.answer)
        return hook

    def close(self) -> None:
        if self._link:
            self._link.close()

    # Between steps

    @property
    def has_work(self) -> bool:
        """Whether an idle engine should take a step, to apply an order or to run a seed."""
        return self.mailbox.has_update or (self.mode is Mode.LIVE and self._pins.has_waiting)

    def step(self, load: float = 0.0) -> None:
        """Apply the detector's orders and the lease. Call it before each round of lookups.

        `load` runs from 0, idle, to 1, all that the engine can serve.
        """
        if update := self.poll(load):
            self.apply(update)

    def poll(self, load: float = 0.0) -> Update | None:
        """The half of `step` that reads the link and the clock. Only the first rank does."""
        self._load, self._polled_at = min(max(load, 0.0), 1.0), self._clock()
        update = self.mailbox.collect()
        if update and update.lease_ends_at is not None:
            self._lease_ends_at = update.lease_ends_at
        is_leased = self._polled_at < self._lease_ends_at
        is_due = self._polled_at - self._applied_at >= _CLOCK_SECONDS
        if not (update or is_due or is_leased != self._is_leased):
            return None
        update = update or Update()
        update.now, update.is_leased = self._polled_at, is_leased
        return update

    def apply(self, update: Update) -> None:
        """The half of `step` that changes what is lent. Every rank does this, at the same step."""
        with self.guard:
            try:
                self._apply(update)
            except Exception:
                # What was left unapplied could have been a demotion.
                self._listing = wire.Listing([])
                self.mailbox.start_new_epoch()
                self._plan(keep_retired=False)
                raise

    def take_seed(self) -> Seed | None:
        """The next seed, to run under `SEED_SALT`. No other comes before its `finish_seed`."""
        return self._pins.take_seed() if self.mode is Mode.LIVE else None

    def finish_seed(self, seed: Seed, pin: Any, num_computed_tokens: int = 0) -> None:
        """The seed's blocks are computed and held. With no `pin` it failed, and is tried later."""
        self.counters["seed_tokens"] += num_computed_tokens
        self.counters["seed_faults"] += pin is None
        with self.guard:
            self._pins.finish_seed(seed, pin)

    def unpin_all(self) -> None:
        """Release every seed, so that the cache can be reset. They are then computed again."""
        with self.guard:
            self._pins.unpin_all()

    # For each request

    def look_up(self, prompt: Prompt) -> Loan | None:
        """The pinned blocks that this request may read wherever it has no block of its own."""
        if self.mode is Mode.LIVE and prompt.policy is not Policy.ISOLATED:
            with self.guard:
                return self._pins.find_loan(prompt, declared_only=self._is_declared_only(prompt))
        return None

    def record(
        self, prompt: Prompt, loan: Loan | None, num_cached_tokens: int, num_borrowed_tokens: int
    ) -> None:
        """The request runs, on so many cached tokens, of which so many are the loan's.

        Only the first call for a prompt counts, so an engine may repeat it after a preemption.
        """
        if prompt.scope.account in (VALIDATOR_ACCOUNT, CHECK_ACCOUNT):
            return
        with self.guard:
            # A loan counts here even if it went unused. That depends on what the cache has
            # evicted, and so on other tenants.
            if prompt.policy is not Policy.ISOLATED:
                self._pins.note_request(prompt.salt, loan)
            if prompt.is_recorded:
                return
            prompt.is_recorded = True
            if prompt.scope.account == DECLARING_ACCOUNT:
                self._report_tokens(prompt)
                return
            self._count(prompt, num_cached_tokens, num_borrowed_tokens)
            if loan and num_borrowed_tokens:
                num_blocks = num_borrowed_tokens // self.model.block_size
                self.mailbox.count_loan(
                    wire.Loan(
                        loan.seed.prefix_id, loan.num_blocks, num_blocks, prompt.scope.account
                    )
                )
            if self._publishes and prompt.policy is Policy.DETECTED and prompt.may_vote:
                self._publish(prompt, loan)
            if self._reports and prompt.policy is not Policy.ISOLATED and prompt.may_vote:
                self._count_opening(prompt, loan, num_cached_tokens)

    # On the link's thread

    def hello(self) -> wire.Hello:
        now = self._clock()
        # An idle engine may not step, so its last figure would stand for ever.
        is_idle = now - self._polled_at > 5 * self._settings.heartbeat_seconds
        return wire.Hello(
            boot=self.mailbox.boot,
            epoch=self.mailbox.epoch,
            sent_at=now,
            name=self._settings.engine_name,
            model=self.model,
            load=0.0 if is_idle else self._load,
            counters=dict(self.counters),
            uptime=now - self._started_at,
            isolated_because=self.isolated_because[:1024],
            mode=self._settings.mode,
            store=self.mailbox.store,
            pins=self._pins.report(),
            planned=self._listing.serial,
            declared_stamp=self._declarations.stamp,
        )

    def answer(self, order: wire.AnyOrder) -> wire.Report | None:
        """The reply to an order that the mailbox has accepted, if it needs one."""
        if isinstance(order, wire.Share | wire.Renew):
            self.wake()
        if isinstance(order, wire.AskPieces) and self._vocabulary:
            return wire.Pieces(order.boot, list(self._vocabulary.pieces))
        if isinstance(order, wire.AskTokens):
            return self._declarations.tokenize(order)
        return self._declarations.answer(order) if isinstance(order, wire.Render) else None

    def _apply(self, update: Update) -> None:
        before = self.mode, self._is_leased
        self._applied_at, self._is_leased = update.now, update.is_leased
        self._pins.advance(update.now)
        if renewal := update.renewal:
            self.mode = self._settings.mode.or_stricter(renewal.mode)
            self._suspended = renewal.suspended
        listing = update.listing or self._listing
        is_revised, self._listing = listing.revision != self._listing.revision, listing
        if update.listing or before != (self.mode, self._is_leased):
            self._plan(keep_retired=not is_revised)

    def _plan(self, *, keep_retired: bool) -> None:
        shared = [one for one in self._listing.shared if one.is_declared or self._is_leased]
        if self.mode is not Mode.LIVE:
            self._pins.unpin_all()
            self._pins.forget_loans()
        self._pins.plan([] if self.mode is Mode.OFF else shared, keep_retired=keep_retired)
        self._listed = PrefixSet(self.model, (one.tokens for one in self._listing.shared))

    def _is_declared_only(self, prompt: Prompt) -> bool:
        return prompt.policy is Policy.DECLARED or prompt.scope.account in self._suspended

    def _count(self, prompt: Prompt, num_cached: int, num_borrowed: int) -> None:
        num_tokens, counters = len(prompt.token_ids), self.counters
        counters["requests"] += 1
        counters["voter_requests"] += prompt.policy is Policy.DETECTED
        counters["prompt_tokens"] += num_tokens
        counters["own_tokens"] += num_cached - num_borrowed
        counters["borrowed_tokens"] += num_borrowed
        if prompt.barrier:
            counters[prompt.barrier.counter] += 1
        if self.mode is Mode.SHADOW:
            counters["shadow_prompt_tokens"] += num_tokens
            counters["shadow_tokens"] += max(0, self._predict(prompt) - num_cached)
        if account := prompt.scope.account:
            self.mailbox.count_usage(account, num_tokens, num_cached - num_borrowed, num_borrowed)

    def _count_opening(self, prompt: Prompt, loan: Loan | None, num_cached: int) -> None:
        if self.mode is not Mode.OFF:
            num_lent = loan.num_blocks * self.model.block_size if loan else 0
            self.mailbox.openings.add(prompt.scope.account, prompt.token_ids, num_cached, num_lent)

    def _report_tokens(self, prompt: Prompt) -> None:
        """The detector has sent a declared request, to learn what the engine makes of it."""
        if self._reports:
            tokens = prompt.head(MAX_PROMPT_TOKENS)
            self.mailbox.tokenized.append(wire.Tokenized(self.mailbox.boot, prompt.salt, tokens))

    def _predict(self, prompt: Prompt) -> int:
        """The tokens that a request would borrow in live mode."""
        if prompt.policy is Policy.ISOLATED:
            return 0
        size = self.model.block_size
        num_blocks = self._pins.predict_loan(prompt, declared_only=self._is_declared_only(prompt))
        # An engine always computes the last token, so a block that ends the prompt saves nothing.
        return size * min(num_blocks, (len(prompt.token_ids) - 1) // size)

    def _publish(self, prompt: Prompt, loan: Loan | None) -> None:
        """Queue the head of a voter's prompt: what is shared already, and a bounded part after."""
        if self.mode is Mode.OFF:
            return
        num_shared = self._listed.match(prompt.head(self._listed.max_tokens))
        limit = min(num_shared * self.model.block_size + MAX_UNSHARED_TOKENS, MAX_PROMPT_TOKENS)
        if self.model.num_blocks(tokens := prompt.head(limit)):
            is_whole = prompt.is_whole and len(prompt.token_ids) <= limit
            num_lent = loan.num_blocks if loan else 0
            self.mailbox.post(Turn(prompt.salt, prompt.scope.account, tokens, is_whole, num_lent))
