"""`GET /v1/prefixes`: the list of prefixes, sorted, filtered and cut to a page."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest
from operator import attrgetter, itemgetter
from typing import Annotated, Any

from pydantic import Field

from configs.section import Section
from scheduler.views.obstacles import State
from scheduler.views.prefixes import PrefixList
from scheduler.views.rows import Row, SortKey

_NUM_LOSSES = 5
_REUSE_FACTOR = 20
"""A list is reused for this many times as long as it took to make, which bounds its cost."""


class Query(Section):
    state: State | None = None
    """`stopped` also finds the rows that are shared up to a stop."""
    search: str = ""
    """Part of an id, a name, a model or a stop's reason, or the word `declared`."""
    sort: SortKey = "tenants"
    ascending: bool = False
    folded: str = ""
    """The ids of the rows whose branches are left out, with commas between them."""
    offset: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1)] | None = None


class PrefixPages:
    def __init__(self, prefixes: PrefixList) -> None:
        self._prefixes = prefixes
        self._rows: list[Row] = []
        self._stale_at = 0.0

    def forget(self) -> None:
        """So that an operator sees a change of their own at once."""
        self._stale_at = 0.0

    def page(self, query: Query) -> dict[str, Any]:
        rows = self._current_rows()
        if query.state or query.search.strip():
            found = list(_matching(rows, query))
            found.sort(key=attrgetter(query.sort), reverse=not query.ascending)
        else:
            found = list(_as_tree(rows, query))
        stopped = [row for row in rows if row.stopped_by]
        losses = [row for row in rows if row.lost_savings]
        return {
            "prefixes": found[query.offset :][: query.limit],
            "total": len(found),
            "states": {**Counter(map(attrgetter("state"), rows)), "stopped": len(stopped)},
            "most_lost": nlargest(_NUM_LOSSES, losses, key=attrgetter("lost_savings")),
        }

    def _current_rows(self) -> list[Row]:
        if time.monotonic() >= self._stale_at:
            started_at = time.thread_time()
            self._rows = self._prefixes.rows()
            self._stale_at = time.monotonic() + _REUSE_FACTOR * (time.thread_time() - started_at)
        return self._rows


def _matching(rows: list[Row], query: Query) -> Iterator[Row]:
    text = query.search.strip().casefold()
    for row in rows:
        if query.state in (None, row.state) or (query.state == "stopped" and row.stopped_by):
            words = f"{row.prefix}\n{row.name or ''}\n{row.model}\n{row.stopped_by or ''}"
            if text in words.casefold() or (row.declared and text == "declared"):
                yield row


def _as_tree(rows: list[Row], query: Query) -> Iterator[Row]:
    """Each row before its branches. A row is placed by the foremost value in it or under it."""
    sign, folded = -1 if query.ascending else 1, set(query.folded.split(","))
    branches: defaultdict[str | None, list[tuple[float, Row]]] = defaultdict(list)
    by_value = itemgetter(0)
    for row in reversed(rows):
        value = sign * getattr(row, query.sort)
        if row.branches:
            value = max(value, max(branches[row.prefix], key=by_value)[0])
        branches[row.parent].append((value, row))
    stack = sorted(branches[None], key=by_value)
    while stack:
        yield (row := stack.pop()[1])
        if row.branches and row.prefix not in folded:
            stack += sorted(branches[row.prefix], key=by_value)
