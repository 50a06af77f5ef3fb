"""The engines that are connected, and the numbered orders that go to each."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from scheduler.ledger import Demotion, Offer
from serving_hooks import wire
from serving_hooks.vocabulary import Vocabulary

MAX_ENGINES = 4096
SILENT_SECONDS = 120
_GRANTS_PER_ORDER = 256
_DIGESTS_PER_ORDER = 100_000


@dataclass
class Engine:
    peer: bytes
    """The socket's name for its connection."""
    hello: wire.Hello
    heard_at: float
    leased_from: float = 0.0
    """The time, on its clock, of the last hello for which its lease was extended."""
    stream: str = field(default_factory=lambda: secrets.token_hex(8))
    sequence: int = 0
    num_reuse_reports: int = 0
    """Since its last hello."""

    def has_lost_loans(self, hello: wire.Hello) -> bool:
        """Whether it made loans, before this next hello, of which no count arrived."""
        growth = Counter(hello.counters) - Counter(self.hello.counters)
        return growth["dropped_loans"] > 0 or growth["reuse_reports"] > self.num_reuse_reports


class Engines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.by_boot: dict[str, Engine] = {}
        self._clock = clock
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self._outbox: list[tuple[bytes, wire.Order]] = []

    def greet(self, peer: bytes, hello: wire.Hello) -> Engine | None:
        """None if the hello is out of date, or there is no room for another engine."""
        known = self.by_boot.get(hello.boot)
        if known is None and len(self.by_boot) >= MAX_ENGINES:
            return None
        if known and (hello.epoch, hello.sent_at) < (known.hello.epoch, known.hello.sent_at):
            return None
        if known and hello.epoch == known.hello.epoch:
            known.peer, known.hello, known.heard_at = peer, hello, self._clock()
            known.num_reuse_reports = 0
        else:
            self.by_boot[hello.boot] = Engine(peer, hello, self._clock())
        return self.by_boot[hello.boot]

    def vocabulary_of(self, engine: Engine) -> Vocabulary | None:
        return self._vocabularies.get(engine.hello.model.vocabulary)

    def learn(self, engine: Engine, vocabulary: Vocabulary) -> bool:
        """Refused unless it is the vocabulary that the engine's digests are chained from."""
        if is_true := vocabulary.fingerprint == engine.hello.model.vocabulary:
            self._vocabularies.setdefault(vocabulary.fingerprint, vocabulary)
        return is_true

    def drop_silent(self) -> list[str]:
        cutoff = self._clock() - SILENT_SECONDS
        gone = [boot for boot, engine in self.by_boot.items() if engine.heard_at < cutoff]
        for boot in gone:
            del self.by_boot[boot]
        in_use = {engine.hello.model.vocabulary for engine in self.by_boot.values()}
        for fingerprint in self._vocabularies.keys() - in_use:
            del self._vocabularies[fingerprint]
        return gone

    def order(self, engine: Engine, kind: type[wire.Order], **fields: Any) -> None:
        order = kind(
            engine.hello.boot, engine.hello.epoch, engine.stream, engine.sequence, **fields
        )
        engine.sequence += 1
        self._outbox.append((engine.peer, order))

    def announce(self, changes: Iterable[Offer | Demotion]) -> None:
        """Changes of one kind in a row travel as one order, which the engine applies whole."""
        by_engine: dict[str, list[Offer | Demotion]] = {}
        for change in changes:
            for boot in [change.engine] if isinstance(change, Offer) else change.engines:
                by_engine.setdefault(boot, []).append(change)
        for boot, queued in by_engine.items():
            if engine := self.by_boot.get(boot):
                for _, alike in groupby(queued, key=type):
                    self._announce_alike(engine, list(alike))

    def take_orders(self) -> list[tuple[bytes, wire.Order]]:
        orders, self._outbox = self._outbox, []
        return orders

    def _announce_alike(self, engine: Engine, changes: list[Offer | Demotion]) -> None:
        grants = [grant for c in changes if isinstance(c, Offer) for grant in _grants(c)]
        for part in _parts(len(grants), _GRANTS_PER_ORDER):
            self.order(engine, wire.Promote, grants=grants[part])
        digests = [digest for c in changes if isinstance(c, Demotion) for digest in c.digests]
        for part in _parts(len(digests), _DIGESTS_PER_ORDER):
            self.order(engine, wire.Demote, digests=digests[part])


def _grants(offer: Offer) -> Iterator[wire.Grant]:
    for part in _parts(len(offer.digests), wire.MAX_BLOCKS_PER_GRANT):
        copies = [wire.Copy(copy.creator, list(copy.keys[part])) for copy in offer.copies]
        yield wire.Grant(list(offer.digests[part]), copies, offer.barred)


def _parts(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
