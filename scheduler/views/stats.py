"""Counts and timings, for the status, the dashboard and the metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from scheduler.core import Core
from scheduler.events import (
    Arrived,
    Counted,
    Event,
    Finished,
    Judged,
    Noted,
    Promoted,
    Served,
    Withdrawn,
)
from scheduler.request import Request
from scheduler.views.rows import is_listed

PERIOD_SECONDS = 5
NUM_PERIODS = 180
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
RESULTS = ("cleared", "shared", "stopped", "demoted", "too_few_voters", "waiting", "shed")
"""What became of a voter's prompt. If nothing was found in it, it was `cleared` and promoted some
text, or most of what it has in common with others was `shared` already, or that has
`too_few_voters`. `shed` means dropped while `waiting` for a tier."""
OUTCOMES = ("tier1", "tier2", "tier3", "shared", "demoted", "unwanted", "waiting", "shed")
"""The same prompts, by the last tier that read or stopped each. One that repeats its scope's
earlier prompt is not read, and is `shared` or else `unwanted`."""
TIER_COUNTERS = ("verdicts", "prompts", "chars", "stops")
"""A prompt counts once for a tier. Tier 1 counts it even if it has read all its text before."""
ENGINE_COUNTERS = (
    "requests",
    "voter_requests",
    "prompt_tokens",
    "own_tokens",
    "borrowed_tokens",
    "shadow_tokens",
    "shadow_prompt_tokens",
    "seed_tokens",
)


class Timings:
    def __init__(self) -> None:
        self.bucket_counts = [0] * (len(BUCKETS) + 1)
        self.total_seconds = 0.0
        self._recent: deque[float] = deque(maxlen=512)

    def add(self, seconds: float) -> None:
        self.bucket_counts[bisect_left(BUCKETS, seconds)] += 1
        self.total_seconds += seconds
        self._recent.append(seconds)

    def summary(self) -> dict[str, float | None]:
        """In seconds, over the most recent ones."""
        ordered = sorted(self._recent)
        shares = {"p50": 0.5, "p95": 0.95}
        return {k: ordered[int(len(ordered) * q)] if ordered else None for k, q in shares.items()}


class Counts:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.results: Counter[str] = Counter()
        self.tiers: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self.served: Counter[str] = Counter()


class Period(Counts):
    """A prompt counts in the period of its arrival, whenever a tier takes it up."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.low: float | None = None


@dataclass(slots=True)
class _Open:
    """A prompt that is still with the tiers."""

    counts: tuple[Counts, ...] = field(repr=False)
    """The totals, and the period of its arrival."""
    arrived_at: float
    read_by: set[int] = field(default_factory=set)
    has_promoted: bool = False

    def add_work(self, tier: int, **work: int) -> None:
        for counts in self.counts:
            counts.tiers[tier].update(work, prompts=int(tier not in self.read_by))
        self.read_by.add(tier)

    def count_as(self, outcome: str, result: str, change: int = 1) -> None:
        for counts in self.counts:
            counts.outcomes[outcome] += change
            counts.results[result] += change


class Stats(Counts):
    """Since the detector started. Text that is read again after its verdict is not counted."""

    def __init__(self, core: Core) -> None:
        super().__init__()
        self.started_at = core.clock()
        self.events: Counter[str] = Counter()
        self.rule_matches: Counter[str] = Counter()
        self.demotions: Counter[str] = Counter()
        self.batch_seconds = {tier: Timings() for tier in (1, 2, 3)}
        self.promotion_seconds = Timings()
        self.periods = deque([Period(int(core.clock() // PERIOD_SECONDS))], maxlen=NUM_PERIODS)
        self._core = core
        self._open: dict[Request, _Open] = {}

    def period(self) -> Period:
        number = int(self._core.clock() // PERIOD_SECONDS)
        first_missing = max(self.periods[-1].number + 1, number - NUM_PERIODS)
        self.periods.extend(map(Period, range(first_missing, number + 1)))
        return self.periods[-1]

    def note(self, event: Event) -> None:
        match event:
            case Arrived(request):
                self.events["prompts"] += 1
                self._open[request] = _Open((self, self.period()), self._core.clock())
                self._open[request].count_as("waiting", "waiting")
            case Judged(request, tier, num_chars) if request in self._open:
                prompt = self._open[request]
                is_rescan = tier == 1 and tier in prompt.read_by
                prompt.add_work(tier, verdicts=1, chars=0 if is_rescan else num_chars)
            case Promoted(request=request) if request in self._open:
                self._open[request].has_promoted = True
                self.promotion_seconds.add(self._core.clock() - self._open[request].arrived_at)
            case Finished(request, is_shed) if request in self._open:
                self._finish(request, self._open.pop(request), is_shed)
            case Finished(request) if not request.account and request.is_whole:
                self.events["second_looks"] += 1
            case Withdrawn(reason="expired" | "rules" | "verdict" | "failure" as reason):
                self.demotions[reason] += 1
            case Noted("demotion", fields):
                self.demotions[str(fields["reason"])] += 1
            case Served(growth):
                counted = {name: growth.get(name, 0) for name in ENGINE_COUNTERS}
                self.served.update(counted)
                self.period().served.update(counted)
            case Counted(name):
                self.events[name] += 1

    def _finish(self, request: Request, prompt: _Open, is_shed: bool) -> None:
        prompt.count_as("waiting", "waiting", -1)
        if is_shed:
            prompt.count_as("shed", "shed")
            return
        prompt.add_work(1)
        stop = request.stop
        if stop and stop.tier in prompt.read_by:
            prompt.add_work(stop.tier, stops=1)
            self.rule_matches.update([stop.reason] if stop.tier == 1 else [])
        if request.demoted_from is not None or stop:
            result = "stopped" if request.demoted_from is None else "demoted"
        else:
            result = "cleared" if prompt.has_promoted else self._result_of_its_text(request)
        tier = max((stop.tier if stop else 0, *(prompt.read_by - {1})))
        unread = result if result in OUTCOMES else "unwanted"
        prompt.count_as(f"tier{tier}" if tier else unread, result)

    def _result_of_its_text(self, request: Request) -> str:
        """By what holds for most of the text that it has in common with other voters."""
        path = list(self._core.tree.match(request.model, request.ids))
        promoted = max((stop for node, stop in path if node.is_promoted), default=0)
        common = max((stop for node, stop in path if is_listed(node)), default=0)
        return "shared" if promoted and 2 * promoted >= common else "too_few_voters"
