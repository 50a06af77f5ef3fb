"""Serves the traffic from each kind of cache, on an engine that has a real hook and no model."""

import asyncio
import math
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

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
from tiers.base import Finding, Passage, Reading, Spans
from tiers.cascade import Cascade, apply_rules


@dataclass(frozen=True)
class Setup:
    block_size: int
    cache_tokens: int | None = None
    """None for a cache that never fills."""
    voters: Collection[str] | None = None
    """None if all tenants vote."""
    declared: Sequence[Sequence[int]] = ()

    @property
    def max_blocks(self) -> float:
        return math.inf if self.cache_tokens is None else self.cache_tokens // self.block_size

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
        self,
        settings: DetectorSettings,
        cascade: Cascade,
        runner: asyncio.Runner,
        vocabulary: Vocabulary,
        setup: Setup,
    ) -> None:
        """`runner` has the loop on which the cascade was entered."""
        self.promoted: set[Digest] = set()
        """Every block that was on offer at any time."""
        self._cascade, self._runner, self._setup = cascade, runner, setup
        self._tier3_salt = secrets.token_hex(16)
        live = settings.model_copy(update={"mode": wire.Mode.LIVE})
        super().__init__(live, setup.block_size, vocabulary, num_engines=0)
        self.engines.append(self.new_engine(setup.max_blocks, declared=setup.declared))
        self.run()

    def replay(self, arrivals: Sequence[Arrival]) -> Iterator[int]:
        """The cached tokens of each request."""
        secret, time = secrets.token_bytes(), arrivals[0].time
        for arrival in arrivals:
            self.run(arrival.time - time)
            time = arrival.time
            policy = Policy.DETECTED if self._setup.votes(arrival.tenant) else Policy.BORROWS
            salt = derive_salt(secret, arrival.tenant, policy=policy)
            yield _serve(self.engines[0], salt, arrival)
            if policy is Policy.DETECTED:
                self.run()

    def to_engine(self, order: wire.Order) -> None:
        if isinstance(order, wire.Promote):
            self.promoted.update(digest for grant in order.grants for digest in grant.digests)
        super().to_engine(order)

    def scan(self, text: str, rules: str) -> tuple[Finding | None, Spans]:
        return apply_rules(self._cascade.rules, text)

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        return self._cascade.classifier.read(passages)

    def settle(self, text: str, doubts: tuple[Finding, ...]) -> Finding | None:
        return self._runner.run(self._cascade.validator.settle(text, doubts, self._tier3_salt))


def _serve(engine: ModellessEngine, salt: str, arrival: Arrival) -> int:
    token_ids = arrival.node.prefix().tolist()
    image_at = len(token_ids) if arrival.ends_in_media else None
    return len(engine.serve(salt, token_ids, image_at=image_at)) * engine.hook.model.block_size
