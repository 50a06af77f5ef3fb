"""The check of one route. The engine's counts decide it; the times only show what is at stake."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from safekv.verification.deployment import ProbeError, Reading
from safekv.verification.probes import Probe, fresh_prompt

BREACH_RATIO = 0.40
"""KVGov's line: a reply in under this share of the uncached time gives a hit away."""

_CONTROL_WORDS = 8
_SLACK_TOKENS = 8
"""Two fresh prompts may begin with a few equal digits."""

Send = Callable[[Probe, str], Awaitable[Reading]]
Outcome = Literal["passed", "leaks", "never hits", "no counter", "error", "not served"]

_REASONS: dict[Outcome, str] = {
    "leaks": "one tenant was served another's prompt from the cache. The engine ignores the salt,"
    " the gateway lets callers choose it, or the two keys belong to one tenant or group",
    "never hits": "a tenant did not hit its own prompt, so a miss proves nothing. Prefix caching is"
    " off, the salt changes between requests, or requests reach different engines",
    "no counter": "the replies do not count cached tokens. Start vLLM with"
    " --enable-prompt-tokens-details or SGLang with --enable-cache-report, or give --metrics",
}


@dataclass(frozen=True, slots=True)
class Round:
    uncached: Reading
    """The first tenant sends a new prompt,"""
    cached: Reading
    """and sends it again."""
    isolated: Reading
    """The second tenant sends that prompt,"""
    control: Reading
    """and then a new one. What it hits is the chat template's opening, which is no secret."""

    @property
    def leaks(self) -> bool:
        opening = max(_hits(self.uncached), _hits(self.control))
        return _hits(self.isolated) > opening + _SLACK_TOKENS

    @property
    def hits_own(self) -> bool:
        opening = _hits(self.uncached)
        return _hits(self.cached) - opening > (self.cached.prompt_tokens - opening) / 2


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    reason: str = ""
    prompt_tokens: int | None = None
    cached_tokens: dict[str, int] = field(default_factory=dict)
    ttft_ms: dict[str, float] = field(default_factory=dict)
    breach_ratio: float | None = None
    """The other tenant's time over the uncached time. Near 1, there is nothing to measure."""
    unprotected_ratio: float | None = None
    """The cached time over the uncached time: the breach ratio if all tenants shared one cache."""


async def check_route(
    probe: Probe, first: Send, second: Send, num_words: int, num_rounds: int
) -> Result:
    rounds = []
    try:
        # The first request to an engine is slow for reasons other than its cache.
        await first(probe, fresh_prompt(_CONTROL_WORDS))
    except ProbeError as error:
        return Result("not served" if error.status in probe.not_served else "error", str(error))
    try:
        for _ in range(num_rounds):
            prompt, other = fresh_prompt(num_words), fresh_prompt(_CONTROL_WORDS)
            steps = [(first, prompt), (first, prompt), (second, prompt), (second, other)]
            rounds.append(Round(*[await send(probe, text) for send, text in steps]))
    except ProbeError as error:
        return Result("error", str(error))
    return _summarise(rounds)


def _summarise(rounds: Sequence[Round]) -> Result:
    outcome: Outcome = "passed"
    if any(one.leaks for one in rounds):
        outcome = "leaks"
    elif all(one.cached.cached_tokens is None for one in rounds):
        outcome = "no counter"
    elif not all(one.hits_own for one in rounds):
        outcome = "never hits"
    arms = {
        arm: [getattr(one, arm) for one in rounds] for arm in ("uncached", "cached", "isolated")
    }
    times = {arm: median(one.milliseconds for one in readings) for arm, readings in arms.items()}
    return Result(
        outcome,
        _REASONS.get(outcome, ""),
        prompt_tokens=rounds[-1].uncached.prompt_tokens,
        cached_tokens={arm: max(map(_hits, readings)) for arm, readings in arms.items()},
        ttft_ms={arm: round(milliseconds, 1) for arm, milliseconds in times.items()},
        breach_ratio=round(times["isolated"] / times["uncached"], 2),
        unprotected_ratio=round(times["cached"] / times["uncached"], 2),
    )


def _hits(reading: Reading) -> int:
    return reading.cached_tokens or 0
