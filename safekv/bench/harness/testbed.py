"""What the workloads and the probes run on, and a simulation of it with the real tiers."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Protocol

from detector.settings import DetectorSettings
from safekv.bench.harness.alternatives import Routed
from safekv.bench.harness.detector import tokenizer
from safekv.bench.harness.simulation import Simulation
from safekv.bench.harness.ttft import Sample
from safekv.bench.vllm.server import BLOCK_SIZE
from safekv.request_log.request import Json
from scheduler.settings import SafeguardSettings
from serving_hooks.declared import Declarations
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import Template
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Passage, Reading, Spans
from tiers.cascade import apply_rules
from tiers.classifier.reader import Classifier, load_classifier
from tiers.guard import Guard
from tiers.rules.rule_set import RuleSet

DEFAULTS = DetectorSettings()
# KVGov's A100 answers in 32.8 ms with 2,119 tokens cached, and in 149.6 ms with none.
_SECONDS_PER_REQUEST, _SECONDS_PER_TOKEN = 0.0328, (0.1496 - 0.0328) / 2119

Log = list[tuple[Sequence[Routed], Sequence[Sample]]]


class Testbed(Protocol):
    block_size: int

    def serve(self, requests: Sequence[Routed]) -> list[Sample]:
        """Sends them all at once."""

    def wait(self) -> float:
        """Until all is judged, and all that is shared is pinned. Returns the seconds it took."""

    def declare(self, name: str, token_ids: Sequence[int], requests: Sequence[Json] = ()) -> None:
        """As the operator would. It returns once the prefix is pinned.

        Given the `requests` that have these tokens in common, a real engine makes its own of them.
        """

    def stop_pinning(self) -> None:
        """For a control: later seeds are lent from the cache, and evicted like any block."""

    def clock(self) -> float: ...

    def restart(self, *, safeguard: bool) -> None:
        """A new detector, which knows nothing."""


class SimulatedTestbed(Simulation):
    """The real hook, scheduler and tiers, with no model. Its counts are exact and its times are a
    formula. Detection and seeds take no time, and by default the cache never fills."""

    def __init__(self, block_size: int = BLOCK_SIZE, max_blocks: int = 10**8) -> None:
        super().__init__(DEFAULTS, block_size, _vocabulary())
        self.block_size, self._max_blocks = block_size, max_blocks
        self.restart(safeguard=True)

    def scan(self, text: str, rules: str) -> tuple[Finding | None, Spans]:
        return scan(text)

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        return list(map(_read, passages))

    def serve(self, requests: Sequence[Routed]) -> list[Sample]:
        samples, seconds = [], _SECONDS_PER_REQUEST
        for salt, token_ids in requests:
            cached = self.engines[0].cached_tokens(salt, token_ids)
            seconds += (len(token_ids) - cached) * _SECONDS_PER_TOKEN
            samples.append(Sample(seconds, len(token_ids), cached))
        if any(Scope.from_salt(salt).policy is Policy.DETECTED for salt, _ in requests):
            self.run(seconds)
        return samples

    def wait(self) -> float:
        self.run(1)
        return 0

    def declare(self, name: str, token_ids: Sequence[int], requests: Sequence[Json] = ()) -> None:
        self.core.declare(Template(name, text=tokenizer().decode(token_ids)))
        self.wait()

    def stop_pinning(self) -> None:
        self.engines[0].is_pinning = False

    def restart(self, *, safeguard: bool) -> None:
        switch = {"safeguard": SafeguardSettings(enabled=safeguard)}
        self.settings = DEFAULTS.model_copy(update=switch)
        engine = self.new_engine(self._max_blocks, declared=Declarations(tokenizer=tokenizer()))
        self.store, self.engines = self.open_store(), [engine]
        self.restart_detector()
        self.run()


def agreement(log: Log, block_size: int) -> dict[str, float]:
    """The share of a real engine's requests for which the simulation gives the same count.

    Requests that were sent together are compared in any order, as the engine may take any first.
    """
    twin, num_equal = SimulatedTestbed(block_size), 0
    for requests, samples in log:
        expected = Counter(sample.cached_tokens for sample in twin.serve(requests))
        num_equal += (expected & Counter(sample.cached_tokens for sample in samples)).total()
    num_requests = sum(len(samples) for _, samples in log)
    return {"share": num_equal / num_requests, "requests": num_requests}


def private_from(text: str) -> int:
    """Where the tiers end sharing in this text, before any rounding to blocks."""
    match, allowed = scan(text)
    stop = match.start if match else len(text)
    reading = _read(Passage(text, 0, stop, DEFAULTS.tier2.low, allowed))
    starts = [found.start for found in (match, reading.private, *reading.doubts) if found]
    guard = Guard(text, DEFAULTS.guard_chars, DEFAULTS.guard_sentence_chars)
    return guard.shared_chars(min(starts)) if starts else len(text)


@lru_cache(maxsize=20_000)
def scan(text: str) -> tuple[Finding | None, Spans]:
    return apply_rules(_rules(), text)


@lru_cache(maxsize=20_000)
def _read(passage: Passage) -> Reading:
    """A prober's accounts send the same text. With no real clock, a memo gives nothing away."""
    return _classifier().read([passage])[0]


@cache
def _rules() -> RuleSet:
    return RuleSet.load(DEFAULTS.tier1)


@cache
def _classifier() -> Classifier:
    return load_classifier(DEFAULTS.tier2)


@cache
def _vocabulary() -> Vocabulary:
    return Vocabulary.from_tokenizer(tokenizer())
