"""Watches how promoted prefixes are borrowed, for the ones that the tiers got wrong.

RDR is a prefix's distinct borrowers over its borrowed hits, in one window. Two patterns alarm:
*dispersion*, when strangers each ask once for what one tenant alone had been sending, and
*hammering*, when RDR stays low because one tenant asks over and over.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from scheduler.prefix_tree import Digest, PrefixTree, Run
from scheduler.settings import SafeguardSettings


@dataclass(frozen=True, slots=True)
class Alarm:
    reason: str
    demote: Run | None
    suspend: str | None


class Safeguard:
    def __init__(
        self, settings: SafeguardSettings, tree: PrefixTree, clock: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._tree = tree
        self._clock = clock
        self._opened_at = clock()
        self._hits: defaultdict[Digest, Counter[str]] = defaultdict(Counter)
        self._streaks: dict[tuple[Run, str], int] = {}
        self._suspended_until: dict[str, float] = {}
        self._flagged_until: dict[str, float] = {}

    @property
    def suspended(self) -> frozenset[str]:
        return frozenset(self._suspended_until)

    @property
    def flagged(self) -> frozenset[str]:
        """The accounts behind recent alarms."""
        return frozenset(self._flagged_until)

    def count(self, digest: Digest, borrower: str, num_hits: int) -> None:
        """Loans of declared prefixes are not counted: they are never promoted."""
        if self._settings.enabled and num_hits and digest in self._tree.promoted:
            self._hits[digest][borrower] += num_hits

    def alarms(self) -> list[Alarm]:
        """Closes the window if it is due."""
        now = self._clock()
        if now - self._opened_at < self._settings.window_seconds:
            return []
        for deadlines in (self._suspended_until, self._flagged_until):
            for account in [account for account, until in deadlines.items() if until <= now]:
                del deadlines[account]

        by_run: defaultdict[Run, Counter[str]] = defaultdict(Counter)
        for digest, hits in self._hits.items():
            if run := self._tree.promoted.get(digest):
                by_run[run] += hits
        streaks, self._streaks = self._streaks, {}
        busiest_first = sorted(by_run.items(), key=lambda item: -item[1].total())
        found = [
            self._dispersion(run, hits) or self._hammering(run, hits, streaks)
            for run, hits in busiest_first
        ]
        self._hits.clear()
        self._opened_at = now
        return [alarm for alarm in found if alarm]

    def _dispersion(self, run: Run, hits: Counter[str]) -> Alarm | None:
        settings = self._settings
        if len(hits) < settings.newcomers or len(hits) / hits.total() < settings.high_rdr:
            return None
        # A launch has no past. The last window is left out too: the burst may have begun in it.
        past = self._active_windows(run, until=self._opened_at - settings.window_seconds)
        regulars = [account for account in past if len(past[account]) >= settings.windows]
        newcomers = hits.keys() - past.keys()
        is_broad = len(past) >= settings.broad_tenants
        if is_broad or len(regulars) != 1 or len(newcomers) < settings.newcomers:
            return None
        self._flagged_until |= dict.fromkeys(newcomers, self._clock() + settings.cooldown_seconds)
        return Alarm("dispersion", demote=run, suspend=None)

    def _active_windows(self, run: Run, until: float) -> dict[str, set[float]]:
        windows = defaultdict(set)
        for account, prompts in run.holders.items():
            for prompt in prompts:
                if prompt.arrived_at < until:
                    windows[account].add(prompt.arrived_at // self._settings.window_seconds)
        return windows

    def _hammering(
        self, run: Run, hits: Counter[str], streaks: dict[tuple[Run, str], int]
    ) -> Alarm | None:
        settings = self._settings
        ((account, num_hits),) = hits.most_common(1)
        if len(hits) / hits.total() > settings.low_rdr or num_hits * 2 <= hits.total():
            return None
        self._streaks[run, account] = streak = streaks.get((run, account), 0) + 1
        # Once suspended it does no more harm, so one account costs at most one prefix.
        if streak < settings.windows or account in self._suspended_until:
            return None
        until = self._clock() + settings.cooldown_seconds
        self._suspended_until[account] = self._flagged_until[account] = until
        is_broad = len(run.holders.keys() - {account}) >= settings.broad_tenants
        return Alarm("hammering", demote=None if is_broad else run, suspend=account)
