"""What the replay promoted, and why other popular prefixes were not shared to their end."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from detector.settings import DetectorSettings
from safekv.estimate.changing import describe, find_changing_values
from safekv.estimate.traffic import Traffic
from safekv.estimate.tree import Node
from serving_hooks.blocks import Digest, Model
from serving_hooks.vocabulary import Vocabulary
from tiers.cascade import Verdict
from tiers.guard import Guard

_LEAST_SHARE = 0.01
"""A branch is looked into if it holds this share of all tokens that tenants have in common."""
_TOKENS_AFTER = 256
_CONTEXT_TOKENS = 16


@dataclass(frozen=True)
class Promoted:
    """A run of blocks that the same tenants sent."""

    tokens: int
    """From the start of the prompt to the end of the run."""
    tenants: int
    continues: int | None
    """The index of the run before it."""
    text: str


@dataclass(frozen=True)
class Cut:
    cause: str
    """`detected`, `too_few_voters` or `changing_value`."""
    reason: str | None
    """The rule's id, the classifier's label, or the kind of value that changes."""
    tier: int | None
    value: str | None
    at_token: int
    after: str
    """The last words before the cut."""
    lost_tokens: int
    tenants: int
    example: object
    """The id of a row that shows it."""


class Stop(NamedTuple):
    tier: int
    reason: str
    value: str
    position: int
    """The token at which the value starts."""


class Popular(NamedTuple):
    """A prefix that several tenants sent, which ends with `node`."""

    node: Node
    clear_tokens: int
    stop: Stop | None


class Losses:
    """The tokens that a global cache had and SafeKV had not, by their place in the tree."""

    def __init__(self) -> None:
        self._spans: defaultdict[Node, Counter[tuple[int, int]]] = defaultdict(Counter)

    def add(self, last: Node, start: int, end: int) -> None:
        for node in last.upwards():
            if node.end <= start:
                break
            if (span := (max(start, node.start), min(end, node.end)))[0] < span[1]:
                self._spans[node][span] += 1

    def take(self, nodes: Iterator[Node], start: int) -> int:
        """The loss in these nodes from `start` on. It is removed, so that it has one cause."""
        total = 0
        for node in nodes:
            for (first, end), count in self._spans.pop(node, Counter()).items():
                total += count * max(0, end - max(first, start))
                if first < start:
                    self._spans[node][first, min(end, start)] += count
        return total


def promoted_lengths(root: Node, model: Model, promoted: Collection[Digest]) -> dict[Node, int]:
    """For each node under promoted blocks alone, how many tokens up to its end they hold."""
    size, lengths = model.block_size, {root: 0}

    def enters(node: Node) -> bool:
        first = node.start // size
        if not node.parent or lengths[node.parent] < first * size:
            return False
        lengths[node] = first * size
        for digest in model.digests("", node.prefix().astype("<u4").tobytes(), first):
            if digest not in promoted:
                break
            lengths[node] += size
        return True

    return {node: lengths[node] for node in root.downwards(enters)}


def promoted_runs(traffic: Traffic, lengths: dict[Node, int]) -> list[Promoted]:
    """Each run comes before those that continue it."""
    # A node follows the nearest one above it in which a promoted block ends.
    follows: dict[Node, Node] = {}
    for node in lengths:
        if parent := node.parent:
            adds = parent in follows and lengths[parent] > lengths[follows[parent]]
            follows[node] = parent if adds else follows.get(parent, parent)
    follows = {node: above for node, above in follows.items() if lengths[node] > lengths[above]}
    num_followers = Counter(follows.values())

    runs: list[Promoted] = []
    indexes: dict[Node, int] = {}
    for node, above in follows.items():
        text = traffic.text(node.prefix()[lengths[above] : lengths[node]])
        run = Promoted(lengths[node], len(node.tenants), indexes.get(above), text)
        if above in indexes and num_followers[above] == 1 and above.tenants == node.tenants:
            before = runs.pop()
            run = replace(run, continues=before.continues, text=before.text + text)
        indexes[node] = len(runs)
        runs.append(run)
    return runs


def popular_prefixes(
    traffic: Traffic,
    vocabulary: Vocabulary,
    settings: DetectorSettings,
    judge: Callable[[str], Verdict],
    block_size: int,
) -> list[Popular]:
    """The longest ones, each judged whole, as `safekv explain` would judge it."""
    common = list(traffic.root.downwards(lambda node: len(node.tenants) > 1))
    worth = Counter[Node | None]()
    for node in reversed(common):
        worth[node] += len(node.tokens) * max(0, len(node.tenants) - 1)
        worth[node.parent] += worth[node]
    least = max(block_size, _LEAST_SHARE * worth[traffic.root])
    ends = [
        node
        for node in common
        if worth[node] >= least > max(map(worth.__getitem__, node.children.values()), default=0)
    ]
    found: list[Popular] = []
    for node in sorted(ends, key=lambda node: -node.end * len(node.tenants)):
        if node.end >= block_size:
            known = (p for p in found if p.stop and _run_together(p.node, node, p.stop.position))
            popular = next(known, None) or _judged(node, vocabulary, settings, judge)
            found.append(popular._replace(node=node))
    return found


def _run_together(one: Node, other: Node, position: int) -> bool:
    return position < min(one.end, other.end) and one.holding(position) is other.holding(position)


def _judged(
    node: Node, vocabulary: Vocabulary, settings: DetectorSettings, judge: Callable[[str], Verdict]
) -> Popular:
    """With what one tenant sent next, as a private value there also stops the sentence before."""
    last = node
    while last.children and last.end < node.end + _TOKENS_AFTER:
        last = max(last.children.values(), key=lambda child: len(child.tenants))
    decoded = vocabulary.decode(last.prefix()[: node.end + _TOKENS_AFTER].tolist(), block_size=1)
    text, ends, verdict = decoded.text, decoded.block_ends, judge(decoded.text)
    if found := verdict.finding:
        guard = Guard(text, settings.guard_chars, settings.guard_sentence_chars)
        if (clear := bisect_right(ends, guard.shared_chars(found.start))) < node.end:
            value, position = text[found.start : found.end], bisect_right(ends, found.start)
            return Popular(node, clear, Stop(found.tier, verdict.reason or "", value, position))
    return Popular(node, min(node.end, len(ends)), None)


def find_cuts(
    traffic: Traffic,
    popular: list[Popular],
    promoted: dict[Node, int],
    losses: Losses,
    block_size: int,
) -> list[Cut]:
    """The costliest first. What is lost while votes come in is no cut."""

    def after(node: Node, position: int) -> str:
        return traffic.text(node.prefix()[max(0, position - _CONTEXT_TOKENS) : position])

    def shared(node: Node) -> int:
        return max(promoted.get(above, 0) for above in node.upwards())

    def cost(top: Node, start: int) -> tuple[int, str, int, int, object]:
        lost = losses.take(top.downwards(), start) + losses.take(top.upwards(), start)
        return start, after(top, start), lost, len(top.tenants), top.example

    cuts = []
    for node, clear, stop in popular:
        # Other voters' prompts may have been cleared where the one that was judged was not.
        if stop and shared(node) <= stop.position:
            top, start = node.holding(stop.position), max(shared(node), clear - clear % block_size)
            cuts.append(Cut("detected", stop.reason, stop.tier, stop.value, *cost(top, start)))
    for node, _, _ in popular:
        if node.end >= (end := shared(node) + block_size):
            place = cost(node.holding(end - 1), shared(node))
            cuts.append(Cut("too_few_voters", None, None, None, *place))
    for value in find_changing_values(traffic):
        kind, text = describe(value, traffic)
        node, start = value.node, value.start
        place = (start, after(node, start), value.lost_tokens, len(value.tenants), node.example)
        cuts.append(Cut("changing_value", kind, None, text, *place))
    return sorted((cut for cut in cuts if cut.lost_tokens), key=lambda cut: -cut.lost_tokens)
