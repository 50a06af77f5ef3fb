"""Moves a fixed boundary through one prompt: speed is a slope, and security is a cliff."""

from dataclasses import dataclass
from random import Random

from safekv.bench.harness.alternatives import Alternative, FixedBoundary, SafeKV
from safekv.bench.harness.testbed import Testbed
from safekv.bench.probes.guessing import SEVERAL_ACCOUNTS, Scene
from safekv.bench.texts.secrets import frames
from safekv.bench.workloads.requests import encode, render
from safekv.demo import PAYMENT, SYSTEM_PROMPT


@dataclass(frozen=True)
class Point:
    saved: float
    """The share of a newcomer's prompt that is cached, when it sends what the victim sent."""
    leaks: bool
    """A right guess at the card finds more in the cache than a wrong one."""


def sweep(testbed: Testbed) -> tuple[dict[int, Point], Point]:
    """For a boundary after each block, by its position in tokens, and for SafeKV."""
    card = next(frame for frame in frames("formatted") if frame.name == "card")
    right, wrong = (
        encode(render([("system", SYSTEM_PROMPT), ("user", PAYMENT.format(card=value))]))
        for value in card.values(Random(0), 2)
    )

    def measure(alternative: Alternative) -> Point:
        scene = Scene(testbed, alternative, SEVERAL_ACCOUNTS)
        scene.send(right)
        by_right, by_wrong = ([s.cached_tokens for s in scene.guess(g)] for g in (right, wrong))
        return Point(by_right[-1] / len(right), leaks=sum(by_right) > sum(by_wrong))

    positions = range(0, len(right), testbed.block_size)
    return {at: measure(FixedBoundary(at)) for at in positions}, measure(SafeKV())
