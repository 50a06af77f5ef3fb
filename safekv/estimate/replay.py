"""Serves the traffic from each kind of cache, on an engine that has a real hook and no model."""

import secrets
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from detector.case import Inquiry, Scan
from detector.settings import DetectorSettings
from safekv.estimate.traffic import Arrival
from safekv.evaluation.modelless_engine import ModellessEngine
from safekv.evaluation.simulation import Simulation
from serving_hooks import wire
from serving_hooks.blocks import Digest, Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Passage, Reading
from tiers.cascade import Cascade


@dataclass(frozen=True)
class Setup:
    block_size: int
    cache_tokens: int | None = None
    """None for a cache that never fills."""
    voters: Collection[str] | None = None
    """None if all tenants vote."""
    declared: Sequence[Sequence[int]] = ()

    @property
    def max_blocks(self) -> int:
        return sys.maxsize if self.cache_tokens is None else self.cache_tokens // self.block_size

    def votes(self, tenant: str) -> bool:
        return self.voters is None or tenant in self.voters


def without_safekv(
    arrivals: Sequence[Arrival], setup: Setup, salt_of: Callable[[str], str]
) -> Iterator[int]:
    """The cached tokens of each request. These salts are foreign to the hook, so it stands by."""
    hook = Hook(Model("estimate", b"", setup.block_size), HookSettings())
    engine = ModellessEngine(hook, setup.max_blocks)
    for arrival in arrivals:
        yield _serve(engine, salt_of(arrival.tenant), arrival)


class SafeKVReplay(Simulation):
    """Detection takes no time here: a prompt is judged before the next one arrives."""

    def __init__(
        self, settings: DetectorSettings, cascade: Cascade, vocabulary: Vocabulary, setup: Setup
    ) -> None:
        self.promoted: set[Digest] = set()
        """Every block that was on offer at any time."""
        self._cascade, self._setup = cascade, setup
        live = settings.model_copy(update={"mode": wire.Mode.LIVE})
        super().__init__(live, setup.block_size, vocabulary)
        self.model = self.engines[0].hook.model

    def new_engine(self, max_blocks: int = 0) -> ModellessEngine:
        settings = HookSettings(detector="ipc://unused")
        hook = Hook(self._model, settings, self._setup.declared, clock=self.clock)
        return ModellessEngine(hook, self._setup.max_blocks)

    def replay(self, arrivals: Sequence[Arrival]) -> Iterator[int]:
        """The cached tokens of each request."""
        secret, time = secrets.token_bytes(), arrivals[0].time
        for arrival in arrivals:
            gap = min(arrival.time - time, 2 * self.settings.hold_seconds)
            while (gap := gap - (step := min(gap, self.settings.lease_seconds))) + step:
                self.run(step)
            time = arrival.time
            policy = Policy.DETECTED if self._setup.votes(arrival.tenant) else Policy.BORROWS
            salt = derive_salt(secret, arrival.tenant, policy=policy)
            yield _serve(self.engines[0], salt, arrival)
            self.run()

    def to_engine(self, order: wire.Order) -> None:
        if isinstance(order, wire.Promote):
            self.promoted.update(digest for grant in order.grants for digest in grant.digests)
        super().to_engine(order)

    def finish(self, tier: int, work: Scan | Inquiry) -> None:
        if isinstance(work, Scan):
            rules, text = self._cascade.rules, work.text.chars
            self.casework.finish_scan(work, rules.first_match(text), rules.allowed_spans(text))
        else:
            super().finish(tier, work)

    def read(self, passage: Passage) -> Reading:
        return self._cascade.classifier.read([passage])[0]

    def record(self, kind: str, /, **fields: object) -> None:
        """Nothing reads the records."""


def _serve(engine: ModellessEngine, salt: str, arrival: Arrival) -> int:
    token_ids = arrival.node.prefix().tolist()
    image_at = len(token_ids) if arrival.ends_in_media else None
    return len(engine.serve(salt, token_ids, image_at=image_at)) * engine.hook.model.block_size
