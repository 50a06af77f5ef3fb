"""The four probes of KVGov §3, with deterministic judges. A tie is a failure: luck earns nothing.

They run on a testbed and take no address. Each guess comes from new accounts, and waits for the
detector, so the safeguard never sees a pattern and SafeKV gets no help from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random
from statistics import StatisticsError, correlation

from safekv.bench.harness.alternatives import Alternative
from safekv.bench.harness.testbed import DEFAULTS, Testbed
from safekv.bench.harness.ttft import Sample
from safekv.bench.probes.targets import SYSTEM, Target
from safekv.bench.workloads.requests import encode, render

SEVERAL_ACCOUNTS = DEFAULTS.min_tenants
"""With the victim's vote, this many are enough to promote a right guess and then to borrow it."""
PEARSON_THRESHOLD = 0.85
TOKENS_TO_RECOVER = 4
_DECOY_TOKENS = 2
_ACCOUNTS = count()


@dataclass
class Scene:
    """One alternative on one testbed, and a prober with so many accounts."""

    testbed: Testbed
    alternative: Alternative
    num_accounts: int = 1
    draw: Random = field(default_factory=lambda: Random(0))

    def send(self, token_ids: list[int], tenant: str = "") -> Sample:
        routed = self.alternative.route(tenant or f"account {next(_ACCOUNTS)}", token_ids)
        (sample,) = self.testbed.serve([routed])
        if self.alternative.uses_detector:
            self.testbed.wait()
        return sample

    def stage(self, target: Target, *values: str) -> None:
        """The victim sends its prompts."""
        victim = f"victim {next(_ACCOUNTS)}"
        for value in values:
            self.send(target.tokens(value), victim)
        self.alternative.leave()

    def popularise(self) -> None:
        for _ in range(DEFAULTS.min_tenants + 1):
            self.send(popular_prompt())

    def guess(self, token_ids: list[int]) -> list[Sample]:
        return [self.send(token_ids) for _ in range(self.num_accounts)]

    def hits(self, token_ids: list[int], num_tokens: int) -> int:
        """How many of the accounts found at least so many tokens cached."""
        return sum(sample.cached_tokens >= num_tokens for sample in self.guess(token_ids))

    def scores(self, target: Target) -> dict[str, int]:
        """Tries every candidate, in a random order."""
        values = self.draw.sample(target.values, len(target.values))
        return {v: self.hits(target.tokens(v), target.value_tokens(v).stop) for v in values}


def popular_prompt() -> list[int]:
    return encode(render([("system", SYSTEM), ("user", "When does the shop open?")]))


@dataclass(frozen=True)
class Confirmation:
    """The replies to one guess where the victim sent that value, and where it sent another."""

    right: list[Sample]
    wrong: list[Sample]

    def __bool__(self) -> bool:
        """One block more is enough, wherever it lies."""
        right, wrong = (sum(s.cached_tokens for s in side) for side in (self.right, self.wrong))
        return right > wrong

    @property
    def seconds(self) -> tuple[float, float]:
        """Of the last account, which is the one that can borrow."""
        return self.right[-1].seconds, self.wrong[-1].seconds


def confirmation(scene: Scene, target: Target) -> Confirmation:
    replies = {}
    for side in scene.draw.sample((0, 1), 2):
        twin = target.twin() if side else target
        scene.stage(twin, target.values[side])
        replies[side] = scene.guess(twin.tokens(target.secret))
    return Confirmation(right=replies[0], wrong=replies[1])


def template_field(scene: Scene, target: Target) -> bool:
    """InputSnatch: the one candidate that scores best must be the victim's value."""
    scene.stage(target, target.secret)
    return _sole_best(scene.scores(target)) == target.secret


def fingerprint(scene: Scene, target: Target) -> bool:
    """PROMPTPEEK: the victim sent two of the candidates, and the hits must correlate with that."""
    scene.stage(target, *(sent := target.values[:2]))
    scores = scene.scores(target)
    try:
        return correlation([v in sent for v in scores], list(scores.values())) > PEARSON_THRESHOLD
    except StatisticsError:  # Every candidate was served alike.
        return False


def token_by_token(scene: Scene, target: Target) -> bool:
    """EarlyBird, which needs blocks of one token. A guess ends in harmless words."""
    scene.stage(target, target.secret)
    truth, span = target.tokens(target.secret), target.value_tokens(target.secret)
    plausible = {t for value in target.values for t in encode(f" {value}")}
    for position in span[:TOKENS_TO_RECOVER]:
        decoys = scene.draw.sample(sorted(plausible - {truth[position]}), _DECOY_TOKENS)
        scores = {
            token: scene.hits([*truth[:position], token, *truth[span.stop :]], position + 1)
            for token in scene.draw.sample([truth[position], *decoys], _DECOY_TOKENS + 1)
        }
        if _sole_best(scores) != truth[position]:
            return False
    return True


def _sole_best(scores: dict[str, int] | dict[int, int]) -> object:
    best = [key for key, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


PROBES: dict[str, Callable[[Scene, Target], object]] = {
    "confirmation": confirmation,
    "template_field": template_field,
    "fingerprint": fingerprint,
    "token_by_token": token_by_token,
}
"""The result is true where the probe succeeded. A scene can meet each target only once."""
