"""Counts and timings, for the status, the dashboard and the metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scheduler.prefix_state import commonest_stop
from scheduler.request import Request, Status

PERIOD_SECONDS = 5
NUM_PERIODS = 180
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
RESULTS = ("cleared", "shared", "stopped", "demoted", "too_few_voters", "waiting", "shed")
"""What became of a voter's prompt. It was read and `cleared`; or needed no reading, as most of what
it has in common with others is `shared`; or was `stopped` by a tier, in itself or in another
voter's copy of its text. `shed` means dropped while `waiting` for a tier."""
OUTCOMES = ("tier1", "tier2", "tier3", "shared", "demoted", "unwanted", "waiting", "shed")
"""The same prompts, by the last tier that read or stopped each. `unwanted` is any other that was
not read past Tier 1."""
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
class Turn:
    """How a request's last turn has been counted."""

    counts: tuple[Counts, ...] = field(repr=False)
    outcome: str = ""
    result: str = ""
    at_rest: tuple[str, str] | None = None
    read_by: tuple[int, ...] = ()
    stopped_by: tuple[int, ...] = ()

    def add_work(self, tier: int, **work: int) -> None:
        for counts in self.counts:
            counts.tiers[tier].update(work, prompts=int(tier not in self.read_by))
        self.read_by = (*{*self.read_by, tier},)

    def move(self, outcome: str, result: str) -> None:
        if (outcome, result) == (self.outcome, self.result):
            return
        for counts in self.counts:
            if self.outcome:
                counts.outcomes[self.outcome] -= 1
                counts.results[self.result] -= 1
            counts.outcomes[outcome] += 1
            counts.results[result] += 1
        self.outcome, self.result = outcome, result


class Stats(Counts):
    """Since the detector started."""

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__()
        self.events: Counter[str] = Counter()
        self.rule_matches: Counter[str] = Counter()
        self.demotions: Counter[str] = Counter()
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
        if (before := request.turn) and before.outcome == "waiting":
            # The new turn holds all its text, and is read in its place.
            before.add_work(1)
            before.move(*_at_rest(request, before))
        self.events["prompts"] += 1
        request.turn = Turn((self, self.period()))
        if request.unscanned_from is None:
            request.turn.add_work(1)
        # Tiers 2 and 3 are costly, so only what they really read counts as their work.
        if request.stop and request.stop.tier == 1:
            self.note_stop(request)
        self.note_status(request)

    def note_result(self, request: Request, tier: int, num_chars: int) -> None:
        if request.turn:
            request.turn.add_work(tier, verdicts=1, chars=num_chars)

    def note_stop(self, request: Request) -> None:
        if (stop := request.stop) and (turn := request.turn) and stop.tier not in turn.stopped_by:
            turn.stopped_by += (stop.tier,)
            turn.add_work(stop.tier, stops=1)
            self.rule_matches.update([stop.reason] if stop.tier == 1 else [])

    def note_status(self, request: Request) -> None:
        if (turn := request.turn) is None:
            return
        if request.status is Status.RELEASED:
            if turn.outcome == "waiting":
                turn.move("shed", "shed")
        elif request.status is Status.IDLE or max(turn.read_by, default=1) > 1:
            # A demotion does not change what became of the prompts before it.
            if turn.at_rest is None or request.demoted_from is None:
                turn.at_rest = _at_rest(request, turn)
            turn.move(*turn.at_rest)
        else:
            turn.move("waiting", "waiting")

    def note_served(self, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        """From two heartbeats of one engine."""
        growth = {
            name: max(0, after.get(name, 0) - before.get(name, 0)) for name in ENGINE_COUNTERS
        }
        self.served.update(growth)
        self.period().served.update(growth)


def _at_rest(request: Request, turn: Turn) -> tuple[str, str]:
    """Its outcome and its result."""
    stop = request.stop
    tier = max((stop.tier if stop else 0, *(tier for tier in turn.read_by if tier > 1)))
    if request.demoted_from is not None:
        result = "demoted"
    else:
        result = "stopped" if stop else _result_of_its_text(request)
    if tier and result in ("shared", "too_few_voters"):
        result = "cleared"
    if tier:
        return f"tier{tier}", result
    return result if result in OUTCOMES else "unwanted", result


def _result_of_its_text(request: Request) -> str:
    """By what holds for most of the text that it has in common with other voters."""
    path = request.tip.path()
    lent = max((request.borrowed_until, *(node.stop for node in path if node.is_promoted)))
    common = [node for node in path if node.stop > lent and len(node.senders) > 1]
    if lent and not (common and common[-1].stop > 2 * lent):
        return "shared"
    barrier = next((node for node in common if not node.is_wanted), None)
    return "stopped" if barrier and commonest_stop(barrier) else "too_few_voters"
