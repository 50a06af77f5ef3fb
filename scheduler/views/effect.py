"""What an order, such as a demotion, has taken out of sharing."""

from typing import NamedTuple

from scheduler.core import Core
from scheduler.tree import head, num_common
from scheduler.views.pins import num_distinct
from scheduler.views.prefixes import Place


class Effect(NamedTuple):
    num_blocks: int
    ended: list[dict[str, object]]
    """Each row that is shared less than it was, with the tokens that it lost and has kept."""


def effect_on(core: Core, before: list[Place]) -> Effect:
    """`before` are the rows as they stood before the order."""
    declared = list(core.listings.declared(core.engines.declared))
    were, are, ended = [], [], list[dict[str, object]]()
    for row, model, ids, start in before:
        if not row.shared_tokens:
            continue
        was = start + row.shared_tokens // model.block_size
        num_promoted = model.num_blocks(core.tree.promoted_text(model, ids))
        now = min(was, max((num_promoted, *(num_common(one.ids, ids) for one in declared))))
        were.append(head(ids, was))
        are.append(head(ids, now))
        if now < was:
            kept = max(0, now - start) * model.block_size
            tokens = {"tokens": row.shared_tokens - kept, "kept_tokens": kept}
            ended.append({"prefix": row.prefix, "name": row.name, "model": row.model, **tokens})
    return Effect(num_distinct(were) - num_distinct(are), ended)
