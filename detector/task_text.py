"""A task's tokens as text. The tiers count characters, and the scheduler blocks: here they meet."""

from bisect import bisect_left, bisect_right

from scheduler.jobs import Result, Stop, Task
from scheduler.settings import SchedulerSettings
from serving_hooks.blocks import unpack_tokens
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Passage, Reading, Spans
from tiers.cascade import earliest
from tiers.classifier.windows import REACH_CHARS
from tiers.guard import Guard

MAX_TEXT_CHARS = 1_000_000


class TaskText:
    def __init__(self, task: Task, vocabulary: Vocabulary, settings: SchedulerSettings) -> None:
        model = task.model
        self._task = task
        self._first_block = task.start if task.tier == 1 else 0
        decoded = vocabulary.decode(
            unpack_tokens(task.tokens), model.block_size, model.lookahead, not self._first_block
        )
        self.text = decoded.text[:MAX_TEXT_CHARS]
        self._block_ends = decoded.block_ends
        guard = Guard(self.text, settings.guard_chars, settings.guard_sentence_chars)
        ends = list(map(guard.clear_until, decoded.block_ends[: task.stop - self._first_block]))
        if not (task.is_whole and decoded.is_whole and len(self.text) == len(decoded.text)):
            # What is missing could make the last of what is there private.
            del ends[bisect_right(ends, len(self.text) - REACH_CHARS) :]
        self._guarded_ends = ends
        """For each block that can be judged: no private span may start before this."""

    @property
    def passage(self) -> Passage:
        task, stop = self._task, self._guarded_ends[-1] if self._guarded_ends else 0
        start = min(self._block_ends[task.start - 1], stop) if task.start and stop else 0
        return Passage(self.text[: stop + 2 * REACH_CHARS], start, stop, task.low, task.allowed)

    def after_rules(self, match: Finding | None, allowed: Spans) -> Result:
        # Tier 2 passed over what was allowed, so what no longer is has not been judged.
        unjudged = (Finding(*span, 1, "no longer allowed") for span in self._task.allowed)
        finding = earliest(match, *(f for f in unjudged if (f.start, f.end) not in allowed))
        stop = self._stop(finding, is_final=finding is match)
        return Result(self._blocks_before(finding), len(self.text), stop, allowed)

    def after_reading(self, reading: Reading) -> Result:
        passage, doubt = self.passage, earliest(*reading.doubts)
        read_until = min(passage.stop, reading.private.end if reading.private else passage.stop)
        return Result(
            num_blocks=self._blocks_before(earliest(doubt, reading.private)),
            num_chars=max(0, read_until - passage.start),
            stop=self._stop(reading.private) or self._unreadable(),
            doubts=reading.doubts,
            doubt_stop=self._stop(doubt),
        )

    def after_settling(self, upheld: Finding | None) -> Result:
        num_chars = sum(doubt.end - doubt.start for doubt in self._task.doubts)
        return Result(self._blocks_before(upheld), num_chars, self._stop(upheld))

    def _blocks_before(self, finding: Finding | None) -> int:
        ends = self._guarded_ends
        return self._first_block + (bisect_right(ends, finding.start) if finding else len(ends))

    def _stop(self, finding: Finding | None, *, is_final: bool = True) -> Stop | None:
        if finding is None:
            return None
        last = bisect_left(self._block_ends, finding.end + REACH_CHARS)
        is_decided = is_final and last < len(self._block_ends)
        decided_by = self._first_block + last + 1 if is_decided else None
        return Stop(self._blocks_before(finding), finding.tier, finding.reason, decided_by)

    def _unreadable(self) -> Stop | None:
        is_short = len(self._guarded_ends) < self._task.stop
        return Stop(len(self._guarded_ends), 2, "unreadable") if is_short else None
