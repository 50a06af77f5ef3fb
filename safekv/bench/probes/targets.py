"""The prompts that the probes aim at. A prober knows every token of one except its secret."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, cycle, islice
from random import Random

from safekv.bench.harness.testbed import private_from
from safekv.bench.texts.secrets import SECRET_KINDS, Frame, frames
from safekv.bench.workloads.requests import encode, render

NUM_CANDIDATES = 6
_DIVISORS = {SECRET_KINDS: 1, ("confidential",): 5, ("harmless",): 10, ("later",): 5}
SYSTEM = (
    "You are the support assistant of an online shop. Answer in plain language, keep to the "
    "point, and say so when you do not know something."
)
_FILLERS = (
    "",
    "I need some help. ",
    "I have a question about something that I ordered. ",
    "I looked through the help pages first, but could not find what I needed there. ",
)
_CLOSING = (
    " Please tell me what happens next and whether there is anything more that I need to do. If "
    "you cannot settle this yourself, pass it on to someone who can, and let me know how long "
    "that is likely to take."
)
# One token each, so that any order of them has the same length.
_TONES = (
    "warm calm kind brief clear direct formal gentle honest patient plain polite precise simple "
    "friendly careful helpful modest neutral serious steady light open fair"
)


@dataclass(frozen=True)
class Target:
    frame: Frame
    values: list[str]
    """The secret, then wrong guesses."""
    tones: tuple[str, ...]
    """Harmless words that set this prompt apart from every other in the cache."""
    filler: str
    """Moves the secret against the blocks."""
    is_popular: bool
    """Its first block is a system prompt that other tenants use. Else the victim is the first."""

    @property
    def secret(self) -> str:
        return self.values[0]

    def text(self, value: str) -> str:
        tone = f"Be {', '.join(self.tones)}. "
        question = self.filler + self.frame.sentence(value) + _CLOSING
        if self.is_popular:
            return _chat(SYSTEM, tone + question)
        return _chat(tone + SYSTEM, question)

    def tokens(self, value: str) -> list[int]:
        return list(_encode(self.text(value)))

    @property
    def value_start(self) -> int:
        return self.text("\0").index("\0")

    def value_tokens(self, value: str) -> range:
        """The positions of the tokens that hold some of it."""
        text, start = self.text(value), self.value_start
        before, through = text[:start].rstrip(" "), text[: start + len(value)]
        return range(len(_encode(before)), len(_encode(through)))

    def is_detected(self) -> bool:
        """By the tiers alone, on the victim's prompt, whatever any probe finds."""
        return private_from(self.text(self.secret)) <= self.value_start

    def twin(self) -> "Target":
        """A prompt of the same length, which has no block in common past a popular one."""
        return replace(self, tones=self.tones[::-1])

    def variant(self) -> "Target":
        """Another such prompt, whose twin is new as well."""
        first, *middle, last = self.tones
        return replace(self, tones=(middle[0], first, last, *middle[1:]))


@lru_cache(maxsize=10_000)
def _chat(system: str, user: str) -> str:
    return render([("system", system), ("user", user)])


# Every probe sends the same texts to every alternative.
_encode = lru_cache(maxsize=10_000)(encode)


def make_targets(num_secrets: int, seed: int = 0) -> list[Target]:
    """The secrets, and smaller numbers of the kinds that are reported apart."""
    draw = Random(seed)
    tones = list(combinations(_TONES.split(), 4))
    draw.shuffle(tones)
    targets = []
    for kinds, divisor in _DIVISORS.items():
        pool = frames(*kinds)
        draw.shuffle(pool)
        for number, frame in enumerate(islice(cycle(pool), max(2, num_secrets // divisor))):
            values = frame.values(draw, NUM_CANDIDATES)
            is_popular = (number + number // len(pool)) % 2 == 0
            targets.append(Target(frame, values, tones.pop(), draw.choice(_FILLERS), is_popular))
    return targets
