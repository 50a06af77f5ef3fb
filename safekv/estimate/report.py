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
_CAUSES = {
    "tool_order": (
        "Send the tools in one order",
        "Requests have the same tools in a changing order",
    ),
    "key_order": (
        "Send the keys of each tool's schema in one order",
        "Requests have the same tool with its keys in a changing order",
    ),
    "system_before_tools": (
        "Serve with a chat template that prints the tools first, and check the model's answers",
        "This one prints the system prompt first, so any change in it costs the tools too",
    ),
    "dropped_thinking": (
        "Serve with a chat template, or an option of it, that keeps earlier thinking",
        "This one drops earlier thinking at each question, so all after it is computed again",
    ),
    "changing_value": (
        "Move the changing {reason} later in the prompt, behind the tools and all fixed text",
        "No cache gets past it. One spelling is {value!r}",
    ),
    "detected": (
        "If it is public, declare this prefix, or put the flagged value on an allow-list",
        "Tier {tier} ({reason}) flags {value!r}. If that is private, move it later in the prompt",
    ),
    "too_few_voters": (
        "If it is public, declare this prefix",
        "Fewer than {min_tenants} voters had it cleared before their votes lapsed",
    ),
}
"""For each cause of a cut: what to do, and why."""


def sections(result: Json, *, is_full: bool) -> Iterator[RenderableType]:
    limit = None if is_full else _ROWS
    yield Text("\n".join(_summary(result)))
    yield _heading("Cached tokens", len(result["tenants"]), limit, "tenants")
    yield _table(result, limit)
    yield _heading("What to do", len(result["cuts"]), limit, "cuts")
    for cut in result["cuts"][:limit]:
        yield Text(printable(_cut(cut, result["min_tenants"])))
    if not result["cuts"]:
        yield Text("No popular prefix is cut short.")
    yield _heading("Would be promoted", len(result["promoted"]), limit, "prefixes")
    yield from _promoted(result["promoted"], limit)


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
    if routes := ", ".join(result["engine_routes"]):
        yield printable(f"The engine made the tokens, at {routes}.")
    else:
        yield printable(f"SafeKV made the tokens, with the files of {result['model']}.")
    if result["share_of_gain"] is None:
        yield "A global cache would save no more than isolation, so sharing has nothing to gain."
    else:
        computed = result["prompt_tokens"] - cached["isolated"]
        yield (
            f"SafeKV computes {(cached['safekv'] - cached['isolated']) / computed:.1%} fewer prompt"
            f" tokens than isolation. That is {result['share_of_gain']:.1%} of what a global cache"
            " would gain."
        )
    if result["seed_tokens"]:
        yield f"Seeds compute {result['seed_tokens']:,} tokens{_net(result)}."
    if result["unpinned_tokens"]:
        count = len(result["unpinned_declarations"])
        yield (
            f"Up to {result['unpinned_tokens']:,} shared tokens did not fit in the pins' reserve,"
            f" and were not lent. At the end, {count:,} declarations did not fit whole."
        )
    if (draft := result.get("draft")) and draft["share_of_gain"] is not None:
        yield (
            f"With the draft declared from the start, this log gives {draft['share_of_gain']:.1%}"
            f" of that gain. Seeds then compute {draft['seed_tokens']:,} tokens{_net(draft)}."
        )


def _net(figures: Json) -> str:
    share = figures["share_of_gain_net"]
    if share is not None and share < 0:
        return ", which is more than sharing saves"
    return "" if share is None else f", which leaves {share:.1%} of the gain"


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
    cure, cause = (text.format(**cut, min_tenants=min_tenants) for text in _CAUSES[cut["cause"]])
    if cut["cause"] == "too_few_voters" and cut["tier"]:
        cause += f". Further on, Tier {cut['tier']} ({cut['reason']}) flags {cut['value']!r}"
    gain = f"{cut['gained_tokens']:,} tokens gained"
    if cut["seed_tokens"] > 0:
        gain += f", for {cut['seed_tokens']:,} in seeds"
    if cut["lost_tokens"] > cut["gained_tokens"]:
        gain += f" ({cut['lost_tokens']:,} in a global cache)"
    where = f"token {cut['at_token']:,}, after {cut['after']!r}"
    return (
        f"{gain}. {cure}.\n   {cause}.\n   It affects {cut['tenants']:,} tenants, as in row "
        f"{cut['example']!r} from {where if cut['at_token'] else 'the first token'}."
    )
