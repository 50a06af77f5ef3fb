"""What the detector does about patterns in the traffic, as opposed to any one prompt's text."""

import logging
from collections import Counter
from collections.abc import Callable

from scheduler.audit_budget import draw_second_looks
from scheduler.dispatcher import Dispatcher
from scheduler.held_requests import HeldRequests
from scheduler.prefix_tree import PrefixTree
from scheduler.safeguard import Alarm, Safeguard
from scheduler.settings import SchedulerSettings
from scheduler.threshold import Threshold

logger = logging.getLogger(__name__)

_LOOK_PERIOD_SECONDS = 60


class Monitor:
    def __init__(
        self,
        settings: SchedulerSettings,
        tree: PrefixTree,
        dispatcher: Dispatcher,
        held: HeldRequests,
        clock: Callable[[], float],
    ) -> None:
        self.threshold = Threshold(settings.tier2.low, settings.threshold, clock)
        self.safeguard = Safeguard(settings.safeguard, clock)
        self.probing_share = 0.0
        self.is_past_tipping_point = False
        self._settings = settings
        self._tree = tree
        self._dispatcher = dispatcher
        self._held = held
        self._clock = clock
        self._looked_at = clock()

    def review(self, engine_load: float) -> list[Alarm]:
        alarms, flagged = self.safeguard.alarms(), self.safeguard.flagged
        queues = self._dispatcher.queues
        backlog = Counter(queues[1].backlog()) + Counter(queues[2].backlog())
        self.threshold.update(backlog, engine_load, flagged)

        num_tenants = self._held.num_accounts + sum(not self._held.of_account(a) for a in flagged)
        self.probing_share = len(flagged) / max(1, num_tenants)
        is_past = self._settings.payoffs.favours_isolation(len(flagged), num_tenants)
        if is_past and not self.is_past_tipping_point:
            logger.warning("Probing is past the tipping point", extra={"share": self.probing_share})
        self.is_past_tipping_point = is_past

        budget = self._settings.second_looks_per_minute
        if budget and self._clock() - self._looked_at >= _LOOK_PERIOD_SECONDS:
            self._looked_at = self._clock()
            for request in list(draw_second_looks(self._tree.promoted_nodes(), budget)):
                request.needs_second_look = True
                self._dispatcher.advance(request)
        return alarms
