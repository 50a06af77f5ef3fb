"""What an engine has pinned, and why it lends nothing if it does not."""

from collections.abc import Iterable
from itertools import pairwise

from scheduler.core import Core
from scheduler.engines import Engine
from scheduler.listing import Listed
from scheduler.tree import head, num_blocks, num_common
from serving_hooks.wire import Barrier, Mode, Pinned

_BARRIERS = {
    Barrier.FOREIGN_SALT: "no salt of SafeKV's, so they bypass the gateway or a router changes it",
    Barrier.ADAPTER: "a LoRA adapter",
    Barrier.EXTRA_KEY: "an `extra_key`, or other input beside their tokens",
}


def pinned_of(engine: Engine, listed: Listed) -> Pinned:
    return engine.hello.pins.get(listed.id, Pinned(0, 0))


def num_pinned(engine: Engine, ids: bytes, *, declared_only: bool = False) -> int:
    """How many leading blocks of this text an engine has pinned."""
    size, best = engine.model.block_size, 0
    for one in engine.listed.values():
        if (one.declared or not declared_only) and ids.startswith(head(one.ids, best + 1)):
            best = max(best, min(pinned_of(engine, one).tokens // size, num_common(one.ids, ids)))
    return best


def pin_totals(core: Core, engine: Engine) -> dict[str, int]:
    """Tokens that are pinned, still to be seeded, and left out. A common head counts once."""
    size, listed = engine.model.block_size, core.listed_for(engine)
    pins = [(one.ids, pinned_of(engine, one)) for one in listed]
    pinned = num_distinct(head(ids, pin.tokens // size) for ids, pin in pins)
    planned = num_distinct(head(ids, pin.planned_tokens // size) for ids, pin in pins)
    wanted = num_distinct(one.ids for one in listed)
    if not engine.has_planned:
        planned = wanted
    if mode_of(core, engine) is not Mode.LIVE:
        planned = wanted = pinned
    return {
        "pinned_tokens": pinned * size,
        "seeding_tokens": (planned - pinned) * size,
        "unfit_tokens": (wanted - planned) * size,
    }


def mode_of(core: Core, engine: Engine) -> Mode:
    return core.mode.or_stricter(engine.hello.mode)


def why_not_lending(core: Core, engine: Engine) -> str | None:
    """What keeps this engine from lending promoted text, the detector's own mode aside."""
    hello = engine.hello
    if core.is_foreign(engine):
        return (
            "it has obeyed another state folder, whose demotions this one may lack. Restore that"
            " folder, or run `safekv mode live --adopt`"
        )
    if hello.isolated_because or hello.mode is not Mode.LIVE:
        return hello.isolated_because or f"its SAFEKV_MODE is {hello.mode}"
    counts = {barrier: hello.counters.get(barrier.counter, 0) for barrier in Barrier}
    if 0 < hello.counters.get("requests", 0) == sum(counts.values()):
        causes = (_BARRIERS[barrier] for barrier, count in counts.items() if count)
        return f"all its requests have {', or '.join(causes)}"
    return None


def num_distinct(texts: Iterable[bytes]) -> int:
    """How many blocks these texts have, if those that they have in common count once."""
    ordered = pairwise([b"", *sorted(texts)])
    return sum(num_blocks(ids) - num_common(before, ids) for before, ids in ordered)
