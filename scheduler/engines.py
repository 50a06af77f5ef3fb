"""The engines that are connected, and the numbered orders that go to each."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any

from scheduler.declarations import Declared
from scheduler.listing import Listed
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.vocabulary import Vocabulary

MAX_ENGINES = 4096
SILENT_SECONDS = 120
_MAX_UNLISTED = 64
_MAX_NEW_BYTES_PER_ORDER = wire.MAX_FRAME_BYTES // 2


@dataclass(eq=False)
class Engine:
    """One engine in one epoch."""

    peer: bytes
    """The socket's name for its connection."""
    hello: wire.Hello
    heard_at: float
    stream: str = field(default_factory=lambda: secrets.token_hex(8))
    sequence: int = 0
    num_reuse_reports: int = 0
    """Since its last hello."""
    asked: tuple[str, float] | None = None
    """The version of the declarations, and the time of the hello, when it was last asked."""
    rendered: wire.Rendered | None = None
    declared: list[Declared] = field(default_factory=list)
    listed: dict[bytes, Listed] = field(default_factory=dict)
    """The shared prefixes that it was last sent, by id."""
    unlisted: dict[bytes, Listed] = field(default_factory=dict)
    """The latest to have left that list. Their loans may still be reported."""
    listing: wire.Listing | None = None
    """The last one that it was sent, less the tokens."""

    @property
    def model(self) -> Model:
        return self.hello.model

    @property
    def has_planned(self) -> bool:
        """Whether the pins in its last hello follow the last listing that it was sent."""
        return self.listing is not None and self.hello.planned == self.listing.serial

    def has_lost_loans(self, hello: wire.Hello) -> bool:
        """Whether it made loans, before this next hello, of which no count arrived."""
        growth = Counter(hello.counters) - Counter(self.hello.counters)
        return growth["dropped_loans"] > 0 or growth["reuse_reports"] > self.num_reuse_reports

    def order(self, kind: type[wire.Order], **fields: Any) -> wire.Order:
        self.sequence += 1
        return kind(self.hello.boot, self.hello.epoch, self.stream, self.sequence - 1, **fields)

    def share(self, prefixes: Iterable[Listed], revision: str) -> Iterator[wire.Order]:
        """The order that gives it this list, if it has another. New text may take several."""
        wanted: dict[bytes, Listed] = {}
        for one in prefixes:
            wanted.setdefault(one.id, one)
        listed = list(islice(wanted.values(), wire.MAX_SHARED_PREFIXES))
        shared = [wire.Shared(one.id, one.declared is not None) for one in listed]
        while not self.listing or (self.listing.shared, self.listing.revision) != (
            shared,
            revision,
        ):
            new = [one for one in listed if one.id not in self.listed]
            sizes = accumulate(len(one.tokens) for one in new)
            tokens = {
                one.id: one.tokens
                for one, size in zip(new, sizes, strict=True)
                if size <= _MAX_NEW_BYTES_PER_ORDER
            }
            sent = [one for one in shared if one.id in self.listed or one.id in tokens]
            self.listing = wire.Listing(sent, secrets.randbits(62), revision)
            gone = [*self.unlisted.items(), *(i for i in self.listed.items() if i[0] not in wanted)]
            self.unlisted = dict(gone[-_MAX_UNLISTED:])
            self.listed = {one.id: wanted[one.id] for one in sent}
            with_text = [wire.Shared(s.id, s.is_declared, tokens.get(s.id, b"")) for s in sent]
            yield self.order(
                wire.Share, listing=wire.Listing(with_text, self.listing.serial, revision)
            )
        self.listed = {one.id: one for one in listed}


class Engines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.by_boot: dict[str, Engine] = {}
        self.vocabularies: dict[bytes, Vocabulary] = {}
        self._clock = clock

    def __iter__(self) -> Iterator[Engine]:
        return iter(self.by_boot.values())

    @property
    def declared(self) -> list[Declared]:
        """The declared prefixes of all engines, each once."""
        return list(dict.fromkeys(one for engine in self for one in engine.declared))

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
        return (
            not engine.hello.isolated_because and engine.model.vocabulary not in self.vocabularies
        )

    def learn(self, engine: Engine, vocabulary: Vocabulary) -> bool:
        """Take a vocabulary if it is the one that the engine's model names, and say whether."""
        if is_true := vocabulary.fingerprint == engine.model.vocabulary:
            self.vocabularies.setdefault(vocabulary.fingerprint, vocabulary)
        return is_true

    def drop_silent(self, in_use: Iterable[Model]) -> None:
        """Forget silent engines, and the vocabularies that no engine or model `in_use` needs."""
        cutoff = self._clock() - SILENT_SECONDS
        self.by_boot = {boot: one for boot, one in self.by_boot.items() if one.heard_at >= cutoff}
        needed = {model.vocabulary for model in (*in_use, *(one.model for one in self))}
        for fingerprint in self.vocabularies.keys() - needed:
            del self.vocabularies[fingerprint]
