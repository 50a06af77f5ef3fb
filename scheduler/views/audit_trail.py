"""The audit log's records for the core's events."""

from collections.abc import Iterator, Mapping

from scheduler.core import Core
from scheduler.events import Event, Lent, Noted, Promoted, Withdrawn
from scheduler.tree import num_blocks
from scheduler.views.prefixes import PrefixList


def records_of(
    event: Event, core: Core, prefixes: PrefixList
) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Each record's kind and fields. A prefix has the id of its row in `safekv status`."""
    if isinstance(event, Noted):
        yield event.kind, event.fields
    elif isinstance(event, Promoted | Withdrawn):
        prefix = prefixes.id_at(event.model, event.ids, event.start)
        blocks = {"prefix": prefix, "blocks": num_blocks(event.ids) - event.start}
        if isinstance(event, Promoted):
            rules = core.prompts.dispatcher.rules
            yield "promote", {**blocks, "voters": event.voters, "rules": rules}
        else:
            yield "demote", {**blocks, "reason": event.reason}
    elif isinstance(event, Lent):
        loan = event.loan
        names = {"engine": event.engine.name, **prefixes.names_of_loan(event)}
        counts = {"blocks": loan.num_blocks, "borrower": loan.borrower, "count": event.count}
        yield "loan", names | counts
