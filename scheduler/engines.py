"""The engines that are connected, and the numbered orders that go to each."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from scheduler.votes import Offer, Withdrawal
from serving_hooks import wire
from serving_hooks.blocks import Model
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
    rendered: wire.Rendered | None = None
    """Its declared prefixes."""

    @property
    def boot(self) -> str:
        return self.hello.boot

    def has_lost_loans(self, hello: wire.Hello) -> bool:
        """Whether it made loans, before this next hello, of which no count arrived."""
        growth = Counter(hello.counters) - Counter(self.hello.counters)
        return growth["dropped_loans"] > 0 or growth["reuse_reports"] > self.num_reuse_reports


class Engines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.by_boot: dict[str, Engine] = {}
        self.vocabularies: dict[bytes, Vocabulary] = {}
        self._clock = clock
        self._outbox: list[tuple[bytes, wire.Order]] = []

    def __iter__(self) -> Iterator[Engine]:
        return iter(self.by_boot.values())

    def of_model(self, model: Model) -> list[Engine]:
        """Those that can lend its promoted blocks."""
        return [one for one in self if one.hello.model == model and not one.hello.isolated_because]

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

    def lacks_vocabulary(self, engine: Engine) -> bool:
        hello = engine.hello
        return not hello.isolated_because and hello.model.vocabulary not in self.vocabularies

    def learn(self, engine: Engine, vocabulary: Vocabulary) -> bool:
        """Refused unless it is the vocabulary that the engine's digests are chained from."""
        if is_true := vocabulary.fingerprint == engine.hello.model.vocabulary:
            self.vocabularies.setdefault(vocabulary.fingerprint, vocabulary)
        return is_true

    def drop_silent(self, in_use: Iterable[Model]) -> list[str]:
        """`in_use` are the models of held prompts, whose vocabularies are still needed."""
        cutoff = self._clock() - SILENT_SECONDS
        gone = [engine.boot for engine in self if engine.heard_at < cutoff]
        for boot in gone:
            del self.by_boot[boot]
        needed = {model.vocabulary for model in (*in_use, *(one.hello.model for one in self))}
        for fingerprint in self.vocabularies.keys() - needed:
            del self.vocabularies[fingerprint]
        return gone

    def order(self, engine: Engine, kind: type[wire.Order], **fields: Any) -> None:
        order = kind(engine.boot, engine.hello.epoch, engine.stream, engine.sequence, **fields)
        engine.sequence += 1
        self._outbox.append((engine.peer, order))

    def announce(self, changes: Iterable[Offer | Withdrawal]) -> None:
        """Changes of one kind in a row travel as one order, which the engine applies whole."""
        by_engine: dict[str, list[Offer | Withdrawal]] = {}
        for change in changes:
            boots = change.engines if isinstance(change, Offer) else None
            for boot in boots or [engine.boot for engine in self.of_model(change.model)]:
                by_engine.setdefault(boot, []).append(change)
        for boot, queued in by_engine.items():
            if engine := self.by_boot.get(boot):
                for (_, is_lapse), alike in groupby(queued, key=lambda c: (type(c), _is_lapse(c))):
                    self._announce_alike(engine, list(alike), is_lapse)

    def take_orders(self) -> list[tuple[bytes, wire.Order]]:
        orders, self._outbox = self._outbox, []
        return orders

    def _announce_alike(
        self, engine: Engine, changes: list[Offer | Withdrawal], is_lapse: bool
    ) -> None:
        grants = [g for c in changes if isinstance(c, Offer) for g in _grants(c, engine.boot)]
        for part in _parts(len(grants), _GRANTS_PER_ORDER):
            self.order(engine, wire.Promote, grants=grants[part])
        digests = [digest for c in changes if isinstance(c, Withdrawal) for digest in c.digests]
        for part in _parts(len(digests), _DIGESTS_PER_ORDER):
            self.order(engine, wire.Demote, digests=digests[part], is_lapse=is_lapse)


def _is_lapse(change: Offer | Withdrawal) -> bool:
    return isinstance(change, Withdrawal) and change.reason == "expired"


def _grants(offer: Offer, boot: str) -> Iterator[wire.Grant]:
    for part in _parts(len(offer.digests), wire.MAX_BLOCKS_PER_GRANT):
        copies = [wire.Copy(copy.creator, copy.keys[part]) for copy in offer.copies.get(boot, ())]
        yield wire.Grant(list(offer.digests[part]), copies, offer.barred)


def _parts(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
