"""The estimate's JSON, set out for a terminal."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from safekv.terminal import printable

Json = dict[str, Any]

_ROWS = 10
_TEXT_CHARS = 600


def sections(result: Json, *, is_full: bool) -> Iterator[RenderableType]:
    limit = None if is_full else _ROWS
    yield Text("\n".join(_summary(result)))
    yield _heading("Cached tokens", len(result["tenants"]), limit, "tenants")
    yield _table(result, limit)
    yield _heading("Would be promoted", len(result["promoted"]), limit, "prefixes")
    yield from _promoted(result["promoted"], limit)
    yield _heading("Cut short", len(result["cuts"]), limit, "cuts")
    for cut in result["cuts"][:limit]:
        yield Text(printable(_cut(cut, result["min_tenants"])))
    if not result["cuts"]:
        yield Text("No popular prefix is cut short.")


def _heading(title: str, count: int, limit: int | None, things: str) -> Text:
    is_cut = limit is not None and count > limit
    rest = f" ({limit} of {count:,} {things}; --full shows all)" if is_cut else ""
    return Text.assemble("\n", (title, "bold"), rest)


def _summary(result: Json) -> Iterator[str]:
    cached, size = result["cached_tokens"], result["cache_tokens"]
    yield (
        f"Replayed {result['requests']:,} requests from {len(result['tenants']):,} tenants, of "
        f"which {result['voters']:,} vote, with blocks of {result['block_size']} tokens and "
        f"{f'a cache of {size:,} tokens' if size else 'an unlimited cache'}."
    )
    if result["share_of_gain"] is None:
        yield "A global cache would save no more than isolation, so sharing has nothing to gain."
    else:
        computed = result["prompt_tokens"] - cached["isolated"]
        yield (
            f"SafeKV computes {(cached['safekv'] - cached['isolated']) / computed:.1%} fewer prompt"
            f" tokens than isolation. That is {result['share_of_gain']:.1%} of what a global cache"
            " would gain."
        )
    if alarms := result["safeguard_alarms"]:
        yield f"The safeguard raised {alarms:,} alarms, each of which paused some sharing."


def _table(result: Json, limit: int | None) -> Table:
    titles = ("Requests", "Prompt tokens", "Isolated", "SafeKV", "Global")
    columns = (Column(title, justify="right", overflow="fold") for title in titles)
    table = Table(Column("Tenant", overflow="fold"), *columns, box=None, pad_edge=False)
    total = result["cached_tokens"].values()
    table.add_row("All", *_cells(result)[:2], *(f"{count:,}" for count in total), style="bold")
    table.add_row("", "", "", *_cells(result)[2:], style="bold")
    for tenant, figures in islice(result["tenants"].items(), limit):
        table.add_row(Text(printable(tenant)), *_cells(figures))
    return table


def _cells(figures: Json) -> list[str]:
    total = figures["prompt_tokens"]
    shares = (f"{count / (total or 1):.1%}" for count in figures["cached_tokens"].values())
    return [f"{figures['requests']:,}", f"{total:,}", *shares]


def _promoted(runs: list[Json], limit: int | None) -> Iterator[RenderableType]:
    yield Text("Any tenant could confirm a guess at this text." if runs else "Nothing.")
    # A run has at least the tenants of those that continue it, so it is shown with them.
    for index in sorted(sorted(range(len(runs)), key=lambda n: -runs[n]["tenants"])[:limit]):
        run, text = runs[index], printable(runs[index]["text"])
        origin = "" if run["continues"] is None else f"Continues {run['continues'] + 1}. "
        size = f"Up to token {run['tokens']:,}, sent by {run['tenants']:,} tenants:"
        yield Text(f"{index + 1}. {origin}{size}")
        shown = Text(text, "green")
        if limit and len(text) > _TEXT_CHARS:
            half = _TEXT_CHARS // 2
            gap = f"\n[{len(text) - 2 * half:,} more characters; --full shows them]\n"
            shown = Text.assemble((text[:half], "green"), (gap, "dim"), (text[-half:], "green"))
        yield shown


def _cut(cut: Json, min_tenants: int) -> str:
    if cut["cause"] == "detected":
        cause = f"Tier {cut['tier']} ({cut['reason']}) flags {cut['value']!r}"
        advice = "If it is public, put it on an allow-list. If not, move it later in the prompt."
    elif cut["cause"] == "changing_value":
        cause = f"A changing {cut['reason']}, such as {cut['value']!r}, parts equal prompts"
        advice = "No cache gets past it, so move it later in the prompt."
    else:
        cause = f"Fewer than {min_tenants} voters had it cleared within one `hold_seconds`"
        advice = "If it is public, declare it."
    where = f"at token {cut['at_token']:,}, after {cut['after']!r}"
    return (
        f"{cut['lost_tokens']:,} tokens lost. {cause}.\n"
        f"   Sharing stops {where if cut['at_token'] else 'at the first token'}, for "
        f"{cut['tenants']:,} tenants, as in row {cut['example']!r}.\n   {advice}"
    )
