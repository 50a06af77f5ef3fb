"""Runs the safeguards once a second, and gathers what they ask for."""

import logging
from collections import Counter
from dataclasses import dataclass

from scheduler.core import Core
from scheduler.events import Event, Finished
from scheduler.request import Request
from scheduler.safeguards.audit_budget import draw_second_looks
from scheduler.safeguards.rdr import Rdr, Suspect
from scheduler.safeguards.threshold import Threshold
from scheduler.tree import Node, head
from serving_hooks.blocks import Model

logger = logging.getLogger(__name__)

_LOOK_PERIOD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Orders:
    low: float
    """Tier 2's threshold for the prompts that arrive from now on."""
    suspended: frozenset[str]
    is_halted: bool
    """Whether all sharing is to stop."""
    demotions: list[Suspect]
    second_looks: list[tuple[Model, list[Node]]]
    num_alarms: int


class Monitor:
    def __init__(self, core: Core) -> None:
        settings = core.settings
        self.threshold = Threshold(settings.tier2.low, settings.threshold, core.clock)
        self.probing_share = 0.0
        self.is_past_tipping_point = False
        self._core = core
        self._rdr = Rdr(core)
        self._looked_at = core.clock()
        self._failed_looks: list[Suspect] = []

    def note(self, event: Event) -> None:
        self._rdr.note(event)
        if isinstance(event, Finished) and self._is_failed_look(request := event.request):
            ids = head(request.ids, request.num_cleared + 1)
            self._failed_looks.append(
                Suspect(request.model, ids, request.num_cleared, "second_look")
            )

    def review(self) -> Orders:
        core, alarms = self._core, self._rdr.alarms()
        queues, loads = core.prompts.dispatcher.queues, [one.hello.load for one in core.engines]
        backlog = Counter(queues[1].backlog()) + Counter(queues[2].backlog())
        self.threshold.update(backlog, sum(loads) / max(1, len(loads)), self._rdr.flagged)
        self._review_tipping_point()
        suspects = [*filter(None, alarms), *self._failed_looks]
        self._failed_looks = []
        return Orders(
            low=self.threshold.low,
            suspended=self._rdr.suspended,
            is_halted=core.settings.isolate_past_tipping_point and self.is_past_tipping_point,
            demotions=[one for one in suspects if not self._is_header(one)],
            second_looks=self._draw_second_looks(),
            num_alarms=len(alarms),
        )

    def _is_failed_look(self, request: Request) -> bool:
        is_second_look = not request.account and request.is_whole
        return is_second_look and request.stop is not None

    def _is_header(self, suspect: Suspect) -> bool:
        """Demoting a chat template's header would end all sharing on its model."""
        tokens = self._core.tree.promoted_text(suspect.model, suspect.ids)
        return self._core.targets.is_header(suspect.model, tokens)

    def _review_tipping_point(self) -> None:
        flagged = self._rdr.flagged
        num_tenants = len(flagged.union(self._core.prompts.held.accounts))
        self.probing_share = len(flagged) / max(1, num_tenants)
        is_past = self._core.settings.payoffs.favours_isolation(len(flagged), num_tenants)
        if is_past and not self.is_past_tipping_point:
            logger.warning("Probing is past the tipping point", extra={"share": self.probing_share})
        self.is_past_tipping_point = is_past

    def _draw_second_looks(self) -> list[tuple[Model, list[Node]]]:
        now, budget = self._core.clock(), self._core.settings.second_looks_per_minute
        if not budget or now - self._looked_at < _LOOK_PERIOD_SECONDS:
            return []
        self._looked_at = now
        return list(draw_second_looks(self._core.tree, budget))
