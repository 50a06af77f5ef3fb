"""Names what keeps prompts from being shared, and prices the cure of each cause by a replay."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from safekv.estimate import rewrites, tree
from safekv.estimate.changing import find_changing_text, moved
from safekv.estimate.pins import Declared
from safekv.estimate.prefixes import Popular, shared_length
from safekv.estimate.replay import Replay, Setup, with_safekv, without_safekv
from safekv.estimate.stops import Stops
from safekv.estimate.traffic import Arrival, Traffic, with_prompts
from safekv.estimate.tree import Node

_CONTEXT_TOKENS = 16
_MAX_OF_A_KIND = 6
"""Each cut costs a replay, so only the likeliest are priced."""
_LEAST_SHARE = 0.002
"""A cure that saves less of the prefill is not worth an operator's time."""


@dataclass(frozen=True)
class Cut:
    cause: str
    """`detected`, `too_few_voters`, `changing_value`, or one of `rewrites`' causes."""
    gained_tokens: int
    """The prefill that the cure saves under SafeKV as it is set up."""
    seed_tokens: int
    """What seeds compute besides, because of it."""
    lost_tokens: int
    """What the cause costs where all common text is shared, as in a global cache."""
    tenants: int
    example: object
    """The id of a row that shows it."""
    at_token: int
    after: str
    """The last words before the cut."""
    reason: str | None = None
    """The rule's id, the classifier's label, or the kind of text that changes."""
    tier: int | None = None
    value: str | None = None

    def is_worth(self, tokens: float) -> bool:
        net = self.gained_tokens - self.seed_tokens
        return self.gained_tokens >= 0 and max(net, self.lost_tokens) >= tokens


class CutFinder:
    def __init__(
        self, traffic: Traffic, setup: Setup, stops: Stops, safekv: Replay, shared_all: Replay
    ) -> None:
        """`safekv` and `shared_all` are the log's replays under SafeKV and under a global cache."""
        self._traffic, self._setup, self._stops = traffic, setup, stops
        self._arrivals, self._safekv, self._global = traffic.arrivals, safekv, shared_all

    def find(self, popular: list[Popular]) -> list[Cut]:
        """The largest gain first. What is lost while votes come in is no cut."""
        named, rewritten = [], self._traffic.rewritten
        for cause in filter(rewritten.__contains__, rewrites.ORDERS):
            arrivals, safekv, shared_all = self._replayed(rewritten[cause])
            named.append(self._priced(cause, rewritten[cause], safekv, shared_all))
            self._arrivals, self._safekv, self._global = arrivals, safekv, shared_all
        others = [
            self._priced(cause, rewritten[cause], *self._replayed(rewritten[cause])[1:])
            for cause in filter(rewritten.__contains__, rewrites.TEMPLATES)
        ]
        others += [*self._changing(), *self._unshared(popular)]
        least = max(self._setup.block_size, _LEAST_SHARE * self._global.computed_tokens)
        # A changing order is named at any price, as another cause may hide it.
        named += [cut for cut in others if cut.is_worth(least)]
        return sorted(named, key=lambda cut: (-cut.gained_tokens, -cut.lost_tokens))

    def _replayed(self, prompts: Mapping[int, Node]) -> tuple[list[Arrival], Replay, Replay]:
        arrivals = with_prompts(self._arrivals, prompts)
        shared_all = without_safekv(arrivals, self._setup, is_global=True)
        return arrivals, with_safekv(arrivals, self._setup, self._stops), shared_all

    def _priced(
        self, cause: str, prompts: Mapping[int, Node], safekv: Replay, shared_all: Replay
    ) -> Cut:
        changed = [a for a in self._arrivals if prompts.get(a.number, a.node) is not a.node]
        first = (changed or self._arrivals)[0]
        cured = prompts.get(first.number, first.node)
        return Cut(
            cause,
            *_gain(self._safekv, safekv),
            self._global.computed_tokens - shared_all.computed_tokens,
            len({arrival.tenant for arrival in changed}),
            self._traffic.ids[first.number],
            *self._place(first.node, tree.common_length(first.node.prefix(), cured.prefix())),
        )

    def _changing(self) -> Iterator[Cut]:
        root = self._traffic.root
        for texts in find_changing_text(root, self._arrivals)[:_MAX_OF_A_KIND]:
            prompts = {n: tree.insert(root, tokens) for n, tokens in moved(texts, self._arrivals)}
            cut = self._priced("changing_value", prompts, *self._replayed(prompts)[1:])
            kind, value = texts[0].describe(self._traffic.tokenizer)
            at_token, after = self._place(texts[0].node, texts[0].start)
            yield replace(cut, reason=kind, value=value, at_token=at_token, after=after)

    def _unshared(self, popular: Sequence[Popular]) -> Iterator[Cut]:
        """Popular prefixes that end being shared at one place are one cut, cured by declaring."""
        size, setup = self._setup.block_size, self._setup
        shared = {block for one in setup.declared for block in one.node.blocks(size).tolist()}
        shared.update(self._safekv.promoted)
        groups: defaultdict[tuple[Node, int], list[Popular]] = defaultdict(list)
        sent = {node for arrival in self._arrivals for node in arrival.node.upwards()}
        for one in (one for one in popular if one.node in sent):  # Others were orders of tools.
            if (start := shared_length(one.node, shared, size)) + size <= one.node.end:
                groups[one.node.holding(start + size - 1), start].append(one)
        for (top, start), group in list(groups.items())[:_MAX_OF_A_KIND]:
            # The part that is shared already is declared in both, so that it adds no gain.
            head = tree.insert(self._traffic.root, top.prefix()[:start])
            before = self._declaring([head]) if start else self._safekv
            gain, seeds = _gain(before, self._declaring([one.node for one in group]))
            figures = gain, seeds, gain - seeds, len(top.tenants), top.example
            cut = Cut("too_few_voters", *figures, *self._place(top, start))
            # Other voters' prompts may have been cleared where the one that was judged was not.
            if (stop := group[0].stop) and stop.clear < start + size and start <= stop.start:
                cut = replace(
                    cut, cause="detected", reason=stop.reason, tier=stop.tier, value=stop.value
                )
            elif stop:  # It lacks votes as well, but is not to be declared unread.
                cut = replace(cut, reason=stop.reason, tier=stop.tier, value=stop.value)
            yield cut

    def _declaring(self, nodes: list[Node]) -> Replay:
        added = [Declared(f"cut {number}", node) for number, node in enumerate(nodes)]
        setup = replace(self._setup, declared=[*self._setup.declared, *added])
        return with_safekv(self._arrivals, setup, self._stops)

    def _place(self, node: Node, position: int) -> tuple[int, str]:
        before = node.prefix()[max(0, position - _CONTEXT_TOKENS) : position]
        return position, self._traffic.tokenizer.text(before)


def _gain(before: Replay, after: Replay) -> tuple[int, int]:
    """The requests' prefill that is saved, and the seeds' that is added."""
    return before.computed_tokens - after.computed_tokens, after.seed_tokens - before.seed_tokens
