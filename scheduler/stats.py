"""Counts and timings, for the status, the dashboard and the metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scheduler.request import Request, Status

PERIOD_SECONDS = 5
NUM_PERIODS = 180
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
OUTCOMES = ("tier1", "tier2", "tier3", "shared", "demoted", "unwanted", "waiting", "shed")
"""What became of a voter's prompt. `tier1` means that a rule stopped it, and `tier2` and `tier3`
that this was the last tier to read it. The rest were not read past Tier 1, because their head was
`shared` already, was `demoted`, or had been sent by too few accounts."""
ENGINE_COUNTERS = (
    "requests",
    "voter_requests",
    "prompt_tokens",
    "own_tokens",
    "borrowed_tokens",
    "shadow_tokens",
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


@dataclass
class Period:
    number: int
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of the prompts that arrived in it. A prompt moves on when a later tier takes it up."""
    tokens: Counter[str] = field(default_factory=Counter)
    low: float | None = None


class Stats:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.events: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.tiers: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """Each tier's `verdicts`, the `prompts` and `chars` that it read, and its `stops`."""
        self.rule_matches: Counter[str] = Counter()
        self.demotions: Counter[str] = Counter()
        self.served: Counter[str] = Counter()
        self.batch_seconds = {tier: Timings() for tier in (1, 2, 3)}
        self.promotion_seconds = Timings()
        self.periods = deque([Period(int(clock() // PERIOD_SECONDS))], maxlen=NUM_PERIODS)
        self._clock = clock

    def period(self) -> Period:
        number = int(self._clock() // PERIOD_SECONDS)
        first_missing = max(self.periods[-1].number + 1, number - NUM_PERIODS)
        self.periods.extend(map(Period, range(first_missing, number + 1)))
        return self.periods[-1]

    def note_arrival(self, request: Request) -> None:
        """Each turn counts as a prompt."""
        if request.outcome == "waiting":
            self._move(request, _outcome_at_rest(request))
        self.events["prompts"] += 1
        request.outcome, request.tiers_read, request.period = "", (), self.period().outcomes
        if request.stop:
            self.note_stop(request)
        self.note_status(request)

    def note_result(self, request: Request, tier: int, num_chars: int) -> None:
        self.tiers[tier].update(verdicts=1, chars=num_chars, prompts=tier not in request.tiers_read)
        request.tiers_read = (*{*request.tiers_read, tier},)

    def note_stop(self, request: Request) -> None:
        if stop := request.stop:
            self.tiers[stop.tier]["stops"] += 1
            self.rule_matches.update([stop.reason] if stop.tier == 1 else [])

    def note_status(self, request: Request) -> None:
        if request.status is Status.RELEASED:
            outcome = "shed" if request.outcome == "waiting" else request.outcome
        elif request.status is Status.IDLE or max(request.tiers_read, default=1) > 1:
            outcome = _outcome_at_rest(request)
        else:
            outcome = "waiting"
        self._move(request, outcome)

    def note_served(self, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        """From two heartbeats of one engine."""
        growth = {
            name: max(0, after.get(name, 0) - before.get(name, 0)) for name in ENGINE_COUNTERS
        }
        self.served.update(growth)
        self.period().tokens.update(growth)

    def _move(self, request: Request, outcome: str) -> None:
        if outcome != request.outcome:
            for counter in (self.outcomes, request.period):
                counter.subtract([request.outcome] if request.outcome else [])
                counter[outcome] += 1
            request.outcome = outcome


def _outcome_at_rest(request: Request) -> str:
    tier = max(
        request.stop.tier if request.stop else 0, *(t for t in request.tiers_read if t > 1), 0
    )
    if tier:
        return f"tier{tier}"
    if request.demoted_from is not None:
        return "demoted"
    path = request.tip.path()
    return "shared" if request.borrowed_until or (path and path[0].is_promoted) else "unwanted"
