"""The declared prefixes: the operator's list goes to each engine, and comes back as tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec

from scheduler.demotions import Demotions
from scheduler.engines import Engine, Engines
from scheduler.store import Store
from serving_hooks import wire
from serving_hooks.blocks import Digest, Model
from serving_hooks.templates import Template

_TABLE = "declared"


@dataclass(eq=False)
class Declared:
    """One prefix, as one model sees it."""

    name: str
    model: Model
    tokens: bytes = field(repr=False)
    first_seen_at: float
    last_seen_at: float
    borrowers: set[str] = field(default_factory=set)
    num_lent_blocks: int = 0


class Declarations:
    def __init__(self, engines: Engines, demotions: Demotions, store: Store) -> None:
        self._engines = engines
        self._demotions = demotions
        self._store = store
        self.added = {
            name: msgspec.json.decode(row, type=Template)
            for name, row in store.load(_TABLE).items()
        }
        """By `safekv declare`."""
        self.from_file: Sequence[Template] = ()
        self.by_digest: dict[Digest, Declared] = {}
        self._prefixes: dict[tuple[Model, bytes], Declared] = {}
        self._changed()

    def __iter__(self) -> Iterator[Declared]:
        return iter(self._prefixes.values())

    def add(self, template: Template) -> None:
        self.added[template.name] = template
        self._store.save(_TABLE, {template.name: msgspec.json.encode(template)})
        self._changed()

    def remove(self, name: str) -> None:
        del self.added[name]
        self._store.delete(_TABLE, [name])
        self._changed()

    def switch_file(self, templates: Sequence[Template]) -> None:
        self.from_file = templates
        self._changed()

    def is_current(self, engine: Engine) -> bool:
        return engine.rendered is not None and engine.rendered.version == self._version(engine)

    def ask(self, engine: Engine) -> None:
        """Have it render the list, if it has not."""
        if not self.is_current(engine):
            version = self._version(engine)
            self._engines.order(engine, wire.Render, version=version, templates=self._templates)

    def accept(self, engine: Engine, rendered: wire.Rendered, now: float) -> None:
        if rendered.version == self._version(engine):
            engine.rendered = rendered
            self.send(engine)
            self.collect(now)

    def send(self, engine: Engine) -> None:
        """Tell it which to lend. A demotion wins over a declaration."""
        if engine.rendered:
            model, prefixes = engine.hello.model, engine.rendered.prefixes
            lent = [self.less_demoted(model, prefix.tokens) for prefix in prefixes]
            self._engines.order(engine, wire.Declare, prefixes=lent)

    def less_demoted(self, model: Model, tokens: bytes) -> bytes:
        found = self._demotions.find(model, tokens)
        return tokens[: model.num_bytes(found[0])] if found else tokens

    def lent_digests(self) -> set[Digest]:
        lent = ((one.model, self.less_demoted(one.model, one.tokens)) for one in self)
        return {digest for model, tokens in lent for digest in model.digests("", tokens)}

    def collect(self, now: float) -> None:
        """After engines have answered, or have gone."""
        names = {
            (engine.hello.model, prefix.tokens): prefix.name
            for engine in self._engines
            for prefix in (engine.rendered.prefixes if engine.rendered else ())
        }
        if names == {key: declared.name for key, declared in self._prefixes.items()}:
            return
        self._prefixes = {
            key: self._prefixes.get(key) or Declared(name, *key, now, now)
            for key, name in names.items()
        }
        self.by_digest = {}
        # Of two that begin alike, the shorter gets the credit for what they have in common.
        for key, declared in sorted(self._prefixes.items(), key=lambda item: -len(item[0][1])):
            declared.name = names[key]
            self.by_digest |= dict.fromkeys(declared.model.digests("", declared.tokens), declared)

    def _version(self, engine: Engine) -> str:
        return f"{self._list_version} {engine.hello.declared_stamp}"[:128]

    def _changed(self) -> None:
        self._templates = [*self.from_file, *self.added.values()]
        self._list_version = sha256(msgspec.json.encode(self._templates)).hexdigest()[:16]
        for engine in self._engines:
            self.ask(engine)
