"""Takes each prompt through the tiers, and tells the ledger what they found. It does no I/O.

Workers take batches from here and hand back findings. All work that is taken comes back, finished
or not, so none is lost with a worker.
"""

from collections import deque
from collections.abc import Callable

from detector.case import Case, Inquiry, Scan, Spans
from detector.settings import DetectorSettings
from detector.tally import Tally
from scheduler.demand import Errand
from scheduler.fair_queue import FairQueue
from scheduler.holdings import Holdings
from scheduler.ledger import Ledger
from scheduler.prefix_tree import HeldPrompt
from scheduler.threshold import Threshold
from tiers.base import Finding, Passage, Reading
from tiers.classifier.windows import REACH_CHARS

TOKENS_PER_INQUIRY = 4096
"""A longer prompt is read in turns, so that it cannot hold up the others."""
MAX_DOUBTS_WAITING = 256
MAX_FAILURES = 5
"""A prompt that was with this many workers as they failed may be the cause, and stays private."""


class Casework:
    def __init__(
        self,
        settings: DetectorSettings,
        rules: str,
        ledger: Ledger,
        threshold: Threshold,
        tally: Tally,
        clock: Callable[[], float],
    ) -> None:
        self.rules = rules
        self.holdings = Holdings(settings.max_held_bytes, settings.hold_seconds, clock)
        self.unscanned: FairQueue[Case] = FairQueue()
        self.doubts: deque[Inquiry] = deque()
        self.second_looks: deque[HeldPrompt] = deque()
        self._settings = settings
        self._ledger = ledger
        self._threshold = threshold
        self._tally = tally
        self._cases: dict[HeldPrompt, Case] = {}
        self._rescans: dict[Case, None] = {}
        self._unchecked_voters: set[Case] = set()
        self._parked: set[Case] = set()

    @property
    def is_rechecking(self) -> bool:
        """Some votes were cast under older rules. Until they are checked nothing is renewed."""
        return bool(self._unchecked_voters)

    def admit(self, case: Case) -> None:
        self._cases[case.prompt] = case
        self.holdings.add(case.prompt, case.num_bytes)
        self.unscanned.push(case, case.prompt.account)
        for prompt in self.holdings.excess():
            self._tally.events["shed_prompts"] += 1
            self._release(self._cases[prompt])

    def tick(self) -> None:
        for prompt in self.holdings.expired():
            self._release(self._cases[prompt])
        self._tally.note_queued({self._cases[prompt] for prompt in self._ledger.demand.queue})

    def switch_rules(self, version: str) -> None:
        """Voters are scanned again at once, and other prompts if they are ever called."""
        self.rules = version
        self._ledger.drop_unbacked_copies()
        for run in self._ledger.tree.root.children.values():
            voters = [self._cases[prompt] for votes in run.votes.values() for prompt in votes]
            self._unchecked_voters.update(voters)
            self._rescans |= dict.fromkeys(voters)

    # Tier 1

    def take_scans(self, max_chars: int) -> list[Scan]:
        scans = []
        while max_chars > 0 and (self._rescans or self.unscanned):
            case = self._rescans.popitem()[0] if self._rescans else self.unscanned.pop()
            scans.append(Scan(case, case.decode(self._settings), self.rules))
            max_chars -= scans[-1].num_chars
        return scans

    def finish_scan(self, scan: Scan, match: Finding | None, allowed: Spans = ()) -> None:
        case, prompt = scan.case, scan.case.prompt
        if prompt not in self._cases:
            return
        if scan.rules != self.rules:
            self._tally.events["void_verdicts"] += 1
            self._queue_scan(case)
            return
        # Tier 2 passed over what was allowed, so what no longer is has not been judged.
        unjudged = [Finding(*span, 1, "unspared") for span in set(case.allowed) - set(allowed)]
        num_blocks = min(map(scan.text.blocks_before, [match, *unjudged]))
        case.rules, case.allowed = scan.rules, allowed
        if prompt.tip is None:
            self._tally.note_scan(case, match)
            self._ledger.hold(prompt, case.digests(num_blocks))
        else:
            self._ledger.cut(prompt, num_blocks, "rules")
        self._unchecked_voters.discard(case)
        if case in self._parked:
            self._parked.remove(case)
            self._ledger.demand.put_back(prompt)

    # Tiers 2 and 3

    def take_inquiries(self, max_chars: int) -> list[Inquiry]:
        inquiries: list[Inquiry] = []
        while max_chars > 0 and not self.is_rechecking:
            if inquiry := self._next_second_look() or self._next_inquiry():
                inquiries.append(inquiry)
                max_chars -= inquiry.num_chars
            else:
                break
        return inquiries

    def finish_reading(self, inquiry: Inquiry, reading: Reading) -> None:
        if self._is_void(inquiry):
            return
        self._tally.note_tier(inquiry.case, 2)
        self._stop_at(inquiry, reading.private)
        inquiry.doubts = tuple(d for d in reading.doubts if d.start < inquiry.passage.stop)
        tier3 = self._settings.tier3
        has_room = tier3.enabled and tier3.url and len(self.doubts) < MAX_DOUBTS_WAITING
        if inquiry.doubts and has_room:
            # What comes before the first doubt need not wait for Tier 3.
            self._clear(inquiry, inquiry.text.blocks_before(inquiry.doubts[0]))
            self.doubts.append(inquiry)
        else:
            self._conclude(inquiry, next(iter(inquiry.doubts), None))

    def finish_doubts(self, inquiry: Inquiry, upheld: Finding | None) -> None:
        if self._is_void(inquiry):
            return
        if upheld is None or upheld.tier == 3:
            self._tally.note_tier(inquiry.case, 3)
        self._conclude(inquiry, upheld)

    def retry(self, work: Scan | Inquiry) -> None:
        """Its worker failed."""
        case = work.case
        if case.prompt not in self._cases:
            return
        case.num_failures += 1
        self._tally.events["retried_jobs"] += 1
        if case.num_failures >= MAX_FAILURES:
            self._tally.events["abandoned_prompts"] += 1
            self._ledger.cut(case.prompt, 0, "failure")
            self._release(case)
        elif isinstance(work, Scan):
            self._queue_scan(case)
        else:
            self._put_back(work)

    def _next_inquiry(self) -> Inquiry | None:
        while errand := self._ledger.demand.next_errand():
            case = self._cases[errand.prompt]
            if case.rules == self.rules:
                turn = max(1, TOKENS_PER_INQUIRY // case.model.block_size)
                return self._inquiry(case, errand, min(errand.stop, errand.start + turn))
            self._parked.add(case)
            self._queue_scan(case)
        return None

    def _next_second_look(self) -> Inquiry | None:
        while self.second_looks:
            prompt = self.second_looks.popleft()
            if lent := [run for run in prompt.path if run.is_promoted and run.votes.has(prompt)]:
                errand = Errand(prompt, 0, lent[-1].stop, is_strict=True)
                inquiry = self._inquiry(self._cases[prompt], errand, errand.stop)
                inquiry.is_second_look = True
                return inquiry
        return None

    def _inquiry(self, case: Case, errand: Errand, num_blocks: int) -> Inquiry:
        text = case.decode(self._settings)
        start = text.block_ends[errand.start - 1] if errand.start else 0
        stop = text.guarded_ends[num_blocks - 1]
        low = self._threshold.strictest if errand.is_strict else case.low
        passage = Passage(text.chars[: stop + 2 * REACH_CHARS], start, stop, low, case.allowed)
        return Inquiry(case, text, passage, num_blocks, self._era)

    def _conclude(self, inquiry: Inquiry, upheld: Finding | None) -> None:
        self._stop_at(inquiry, upheld)
        self._clear(inquiry, inquiry.num_blocks)
        if inquiry.is_second_look:
            self._tally.events["second_looks"] += 1
        else:
            self._ledger.demand.put_back(inquiry.case.prompt)

    def _clear(self, inquiry: Inquiry, num_blocks: int) -> None:
        if not inquiry.is_second_look:
            self._ledger.clear(inquiry.case.prompt, min(num_blocks, inquiry.num_blocks))

    def _stop_at(self, inquiry: Inquiry, finding: Finding | None) -> None:
        if finding is None:
            return
        prompt, num_blocks = inquiry.case.prompt, inquiry.text.blocks_before(finding)
        if not inquiry.is_second_look:
            self._ledger.cut(prompt, num_blocks, "verdict")
        elif num_blocks < inquiry.num_blocks and (run := self._ledger.run_at(prompt, num_blocks)):
            self._ledger.revoke(run, "second_look", self._settings.safeguard.cooldown_seconds)

    @property
    def _era(self) -> tuple[str, int]:
        return self.rules, self._ledger.num_revocations

    def _is_void(self, inquiry: Inquiry) -> bool:
        if inquiry.case.prompt not in self._cases:
            return True
        if is_void := inquiry.era != self._era or self.is_rechecking:
            self._tally.events["void_verdicts"] += 1
            self._put_back(inquiry)
        return is_void

    def _put_back(self, inquiry: Inquiry) -> None:
        if inquiry.is_second_look:
            self.second_looks.append(inquiry.case.prompt)
        else:
            self._ledger.demand.put_back(inquiry.case.prompt)

    def _queue_scan(self, case: Case) -> None:
        if case.prompt.tip is None:
            self.unscanned.push(case, case.prompt.account)
        else:
            self._rescans[case] = None

    def _release(self, case: Case) -> None:
        del self._cases[case.prompt]
        self.holdings.remove(case.prompt)
        self.unscanned.discard(case)
        self._rescans.pop(case, None)
        self._parked.discard(case)
        if case in self._unchecked_voters:
            # Its copies must not outlive it unchecked.
            self._unchecked_voters.remove(case)
            self._ledger.cut(case.prompt, 0, "rules")
        self._ledger.release(case.prompt)
        self._tally.note_release(case)
