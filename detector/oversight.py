"""What the detector does about patterns in the traffic, as opposed to any one prompt's text."""

import logging
import random
from collections import Counter
from collections.abc import Callable

from detector.casework import Casework
from detector.settings import DetectorSettings
from scheduler.audit_budget import water_fill
from scheduler.ledger import Ledger
from scheduler.prefix_tree import HeldPrompt
from scheduler.safeguard import Alarm, Safeguard
from scheduler.threshold import Threshold

logger = logging.getLogger(__name__)

_LOOK_PERIOD_SECONDS = 60


class Oversight:
    def __init__(
        self,
        settings: DetectorSettings,
        ledger: Ledger,
        casework: Casework,
        threshold: Threshold,
        clock: Callable[[], float],
    ) -> None:
        self.safeguard = Safeguard(settings.safeguard, ledger.tree, clock)
        self.probing_share = 0.0
        self.is_past_tipping_point = False
        self._settings = settings
        self._ledger = ledger
        self._casework = casework
        self._threshold = threshold
        self._clock = clock
        self._looked_at = clock()
        # A prober who could foresee the looks would avoid them.
        self._lottery = random.SystemRandom()

    def review(self, engine_load: float) -> list[Alarm]:
        alarms, flagged = self.safeguard.alarms(), self.safeguard.flagged
        backlog = Counter(self._casework.unscanned.backlog())
        backlog.update(self._ledger.demand.queue.backlog())
        self._threshold.update(backlog, engine_load, flagged)

        num_tenants = len(flagged | self._casework.holdings.accounts)
        self.probing_share = len(flagged) / max(1, num_tenants)
        is_past = self._settings.payoffs.favours_isolation(len(flagged), num_tenants)
        if is_past and not self.is_past_tipping_point:
            logger.warning("Probing is past the tipping point", extra={"share": self.probing_share})
        self.is_past_tipping_point = is_past

        if self._clock() - self._looked_at >= _LOOK_PERIOD_SECONDS:
            self._looked_at = self._clock()
            if self._settings.second_looks_per_minute and not self._casework.second_looks:
                self._draw_second_looks()
        return alarms

    def _draw_second_looks(self) -> None:
        """An account's value at risk is its promoted blocks, times the tenants who use each."""
        stakes: dict[str, Counter[HeldPrompt]] = {}
        for run in self._ledger.tree.promoted_runs():
            for account, prompts in run.votes.items():
                stake = stakes.setdefault(account, Counter())
                stake[next(reversed(prompts))] += len(run.digests) * len(run.holders)
        values = {account: stake.total() for account, stake in stakes.items()}
        # One random start and even steps: each account gets its chance, and the budget is exact.
        position = self._lottery.random()
        for account, chance in water_fill(values, self._settings.second_looks_per_minute).items():
            if (position := position + chance) >= 1:
                position -= 1
                stake = stakes[account]
                self._casework.second_looks += self._lottery.choices(
                    list(stake), list(stake.values())
                )
