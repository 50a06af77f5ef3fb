"""Tier 2's `low` threshold, which tightens under pressure so that less is promoted."""

from collections.abc import Callable, Collection, Mapping

from scheduler.settings import ThresholdSettings

STEPS = 10
STEPS_PER_SOURCE = 2
"""The most that one account can add, and the most that the engines' load can."""


class Threshold:
    def __init__(self, low: float, settings: ThresholdSettings, clock: Callable[[], float]) -> None:
        self.relaxed = low
        self.strictest = low * settings.strictest
        self._settings = settings
        self._clock = clock
        self._step = 0
        self._pressed_at = clock()

    @property
    def low(self) -> float:
        return self.relaxed - (self.relaxed - self.strictest) * self._step / STEPS

    def update(self, backlog: Mapping[str, int], load: float, probing: Collection[str]) -> None:
        """Tightens at once. Relaxes only after a calm spell, so that it does not flap."""
        settings = self._settings
        shares = {name: min(1, size / settings.backlog_prompts) for name, size in backlog.items()}
        shares |= dict.fromkeys(probing, 1)
        pressure = sum(shares.values()) + (load > settings.engine_load)
        step = min(STEPS, int(pressure * STEPS_PER_SOURCE))
        if step >= self._step or self._clock() - self._pressed_at >= settings.calm_seconds:
            self._step, self._pressed_at = step, self._clock()
