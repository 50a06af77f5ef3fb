"""Counts and timings, for the status, the dashboard and the metrics."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from detector.case import Case
from tiers.base import Finding

PERIOD_SECONDS = 5
NUM_PERIODS = 180
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
OUTCOMES = ("tier1", "tier2", "tier3", "unwanted", "waiting", "shed")
"""The last tier that worked on a prompt. Tier 1 sees all, so it counts only those it stopped."""
ENGINE_COUNTERS = ("requests", "prompt_tokens", "own_tokens", "borrowed_tokens", "shadow_tokens")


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


class Tally:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.events: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.verdicts: Counter[int] = Counter()
        self.rule_matches: Counter[str] = Counter()
        self.demotions: Counter[str] = Counter()
        self.served: Counter[str] = Counter()
        self.batch_seconds = {tier: Timings() for tier in (1, 2, 3)}
        self.promotion_seconds = Timings()
        self.periods = deque([Period(int(clock() // PERIOD_SECONDS))], maxlen=NUM_PERIODS)
        self._clock = clock
        self._queued: set[Case] = set()

    def period(self) -> Period:
        number = int(self._clock() // PERIOD_SECONDS)
        first_missing = max(self.periods[-1].number + 1, number - NUM_PERIODS)
        self.periods.extend(map(Period, range(first_missing, number + 1)))
        return self.periods[-1]

    def note_arrival(self) -> Counter[str]:
        outcomes = self.period().outcomes
        self.events["prompts"] += 1
        for counter in (self.outcomes, outcomes):
            counter["waiting"] += 1
        return outcomes

    def note_scan(self, case: Case, match: Finding | None) -> None:
        self.verdicts[1] += 1
        self._move(case, "tier1" if match else "unwanted")
        if match:
            self.rule_matches[match.reason] += 1

    def note_tier(self, case: Case, tier: int) -> None:
        self.verdicts[tier] += 1
        if case.outcome != "tier3":
            self._move(case, f"tier{tier}")

    def note_queued(self, cases: set[Case]) -> None:
        """These wait for Tier 2 now. A backlog must not pass for text that nobody wants."""
        for case in self._queued - cases:
            if case.outcome == "waiting":
                self._move(case, "unwanted")
        self._queued = {case for case in cases if case.outcome in ("unwanted", "waiting")}
        for case in self._queued:
            self._move(case, "waiting")

    def note_release(self, case: Case) -> None:
        if case.outcome == "waiting":
            self._move(case, "shed")

    def note_served(self, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        """From two heartbeats of one engine."""
        growth = {
            name: max(0, after.get(name, 0) - before.get(name, 0)) for name in ENGINE_COUNTERS
        }
        self.served.update(growth)
        self.period().tokens.update(growth)

    def _move(self, case: Case, outcome: str) -> None:
        for counter in (self.outcomes, case.period):
            counter[case.outcome] -= 1
            counter[outcome] += 1
        case.outcome = outcome
