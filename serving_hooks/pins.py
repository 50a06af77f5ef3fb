"""Which seeds an engine has pinned, and which of them a request may borrow.

What is pinned follows from the list of shared prefixes and the clock alone. No request changes it,
so what one tenant is lent says nothing of what another has sent.
"""

from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from serving_hooks.blocks import Model
from serving_hooks.prefix_set import PrefixSet
from serving_hooks.prompt import Prompt
from serving_hooks.seeds import Reserve, Seed, plan_seeds
from serving_hooks.wire import Pinned, Shared

RETIRED_SECONDS = 900
"""How long a seed stays pinned after its prefix has lapsed or been replaced, if there is room."""
_RETRY_SECONDS = 10
_MAX_SCOPES = 50_000
_MAX_LOANS_PER_SCOPE = 4


class Loan(NamedTuple):
    """The leading blocks of a seed that one request may read."""

    seed: Seed
    num_blocks: int


class Pins:
    def __init__(self, model: Model, reserve: Reserve) -> None:
        self._model = model
        self._reserve = reserve
        self._now = 0.0
        self._seeds: dict[bytes, Seed] = {}
        """By their tokens. Those that are planned come first, in the order of pinning."""
        self._seeds_by_prefix: dict[bytes, list[Seed]] = {}
        self._waiting: deque[Seed] = deque()
        self._running: Seed | None = None
        self._pinned = self._declared = self._shared = PrefixSet(model)
        self._loans: OrderedDict[str, tuple[Loan, ...]] = OrderedDict()
        """By salt, each scope's latest loans."""

    # What is pinned

    def plan(self, shared: Sequence[Shared], *, keep_retired: bool) -> None:
        """Take a new list. With `keep_retired`, pinned seeds that it leaves out stay a while."""
        model, old = self._model, self._seeds
        plans, room = plan_seeds(model, self._reserve, [one.tokens for one in shared])
        seeds: dict[bytes, Seed] = {}
        for prefix, plan in zip(shared, plans, strict=True):
            for tokens in plan:
                if tokens not in seeds:
                    seed = seeds[tokens] = old.get(tokens) or Seed(tokens, model.num_blocks(tokens))
                    seed.prefix_id, seed.retired_at = prefix.id, None
        fitted = [(one, plan) for one, plan in zip(shared, plans, strict=True) if plan]
        # The shorter of two prefixes that begin alike gets the credit for what they share.
        for prefix, plan in reversed(fitted):
            seeds[plan[-1]].prefix_id = prefix.id
        self._seeds_by_prefix = {one.id: [seeds[each] for each in plan] for one, plan in fitted}
        self._shared = PrefixSet(model, (plan[-1] for _, plan in fitted))
        self._declared = PrefixSet(model, (plan[-1] for one, plan in fitted if one.is_declared))
        self._keep(seeds | self._retire(seeds, room) if keep_retired else seeds)

    def advance(self, now: float) -> None:
        """Let time pass, and unpin the retired seeds whose time is up."""
        self._now, cutoff = now, now - RETIRED_SECONDS
        kept = {
            tokens: seed
            for tokens, seed in self._seeds.items()
            if seed.retired_at is None or seed.retired_at > cutoff
        }
        if len(kept) < len(self._seeds):
            self._keep(kept)

    def unpin_all(self) -> None:
        """The seeds that are still planned then wait to be computed again."""
        planned = {tokens: seed for tokens, seed in self._seeds.items() if seed.retired_at is None}
        self._running = None
        self._keep({})
        self._keep(planned)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting and not self._running and self._waiting[0].retry_at <= self._now)

    def take_seed(self) -> Seed | None:
        """One at a time, so that each finds the blocks of the one before it in the cache."""
        if not self.has_waiting:
            return None
        self._running = self._waiting.popleft()
        return self._running

    def finish_seed(self, seed: Seed, pin: Any) -> None:
        is_wanted = seed is self._running and self._seeds.get(seed.tokens) is seed
        if seed is self._running:
            self._running = None
        if is_wanted and pin is not None:
            seed.pin = pin
            self._pinned.add(seed.tokens)
        elif is_wanted:
            seed.retry_at = self._now + _RETRY_SECONDS
            self._waiting.append(seed)
        elif pin is not None:
            self._reserve.unpin(pin)

    def report(self) -> dict[bytes, Pinned]:
        """For each prefix with room in the reserve. Safe to call from another thread."""
        size = self._model.block_size
        return {
            prefix_id: Pinned(
                tokens=size * max((s.num_blocks for s in seeds if s.pin is not None), default=0),
                planned_tokens=size * seeds[-1].num_blocks,
            )
            for prefix_id, seeds in self._seeds_by_prefix.items()
        }

    # What is lent

    def find_loan(self, prompt: Prompt, *, declared_only: bool) -> Loan | None:
        """The longest head of the prompt that is pinned, and is listed or was lent to it before."""
        tokens = prompt.head(self._pinned.max_tokens)
        if not (num_pinned := self._pinned.match(tokens)):
            return None
        num_allowed = (self._declared if declared_only else self._shared).match(tokens)
        if num_allowed < num_pinned and not declared_only:
            for seed, num_lent in self._loans.get(prompt.salt, ()):
                num_common = self._model.num_common_blocks(seed.tokens, tokens)
                num_allowed = max(num_allowed, min(num_lent, num_common))
        if not (num_blocks := min(num_pinned, num_allowed)):
            return None
        head = self._model.head(tokens, num_blocks)
        return Loan(self._seeds[self._pinned.first_from(head)], num_blocks)

    def predict_loan(self, prompt: Prompt, *, declared_only: bool) -> int:
        """How many blocks the prompt would borrow if all planned seeds were pinned."""
        listed = self._declared if declared_only else self._shared
        num_blocks = listed.match(tokens := prompt.head(listed.max_tokens))
        if not num_blocks or (head := self._model.head(tokens, num_blocks)) in self._seeds:
            return num_blocks
        interval = self._reserve.interval_for(self._model.num_blocks(listed.first_from(head)))
        return num_blocks - num_blocks % (interval or self._reserve.alignment)

    def note_request(self, salt: str, loan: Loan | None) -> None:
        """Remember a scope's loan, so that it keeps those blocks after a lapse.

        A request that borrowed nothing takes a place too. Otherwise, which scope is forgotten
        first would show who has borrowed.
        """
        loans = self._loans.pop(salt, ())
        if loan:
            loans = (loan, *(one for one in loans if one != loan))[:_MAX_LOANS_PER_SCOPE]
        self._loans[salt] = loans
        if len(self._loans) > _MAX_SCOPES:
            self._loans.popitem(last=False)

    def forget_loans(self) -> None:
        self._loans.clear()

    def _retire(self, planned: dict[bytes, Seed], room: int) -> dict[bytes, Seed]:
        """The pinned seeds that the plan leaves out, as far as they fit: the latest first."""
        left_out = [
            s for s in self._seeds.values() if s.pin is not None and s.tokens not in planned
        ]
        for seed in left_out:
            seed.retired_at = self._now if seed.retired_at is None else seed.retired_at
        held, retired = PrefixSet(self._model, planned), {}
        for seed in sorted(left_out, key=lambda seed: (-(seed.retired_at or 0), seed.num_blocks)):
            if (cost := self._reserve.cost(held.match(seed.tokens), seed.num_blocks)) <= room:
                room -= cost
                held.add(seed.tokens)
                retired[seed.tokens] = seed
        return retired

    def _keep(self, seeds: dict[bytes, Seed]) -> None:
        """Make these the only seeds, and unpin the others."""
        dropped = [seed for tokens, seed in self._seeds.items() if tokens not in seeds]
        self._seeds = seeds
        self._pinned = PrefixSet(self._model, (t for t, s in seeds.items() if s.pin is not None))
        unpinned = (s for s in seeds.values() if s.pin is None and s is not self._running)
        self._waiting = deque(sorted(unpinned, key=lambda seed: max(seed.retry_at, self._now)))
        for seed in dropped:
            pin, seed.pin = seed.pin, None
            if pin is not None:
                self._reserve.unpin(pin)
