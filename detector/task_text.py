"""A task's tokens as text. The tiers count characters, and the scheduler blocks: here they meet."""

from bisect import bisect_left, bisect_right
from functools import cached_property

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
        decoded = vocabulary.decode(unpack_tokens(task.tokens), model.block_size, model.lookahead)
        self.text = decoded.text[:MAX_TEXT_CHARS]
        self._settings = settings
        self._block_ends = decoded.block_ends
        self._num_blocks = min(task.stop, len(decoded.block_ends))
        """How many can be judged."""
        if not (task.is_whole and decoded.is_whole and len(self.text) == len(decoded.text)):
            # What is missing could make the last of what is there private.
            self._num_blocks = self._num_clear(len(self.text) - REACH_CHARS)

    @cached_property
    def passage(self) -> Passage:
        task, ends = self._task, self._block_ends[: self._num_blocks]
        stop = self._guard.clear_until(ends[-1]) if ends else 0
        start = max(ends[: task.start], default=0)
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

    @cached_property
    def _guard(self) -> Guard:
        return Guard(self.text, self._settings.guard_chars, self._settings.guard_sentence_chars)

    def _num_clear(self, span_start: int) -> int:
        clear_until = self._guard.clear_until
        return bisect_right(self._block_ends, span_start, hi=self._num_blocks, key=clear_until)

    def _blocks_before(self, finding: Finding | None) -> int:
        return self._num_clear(finding.start) if finding else self._num_blocks

    def _stop(self, finding: Finding | None, *, is_final: bool = True) -> Stop | None:
        if finding is None:
            return None
        last = bisect_left(self._block_ends, finding.end + REACH_CHARS)
        is_decided = is_final and last < len(self._block_ends)
        decided_by = last + 1 if is_decided else None
        return Stop(self._blocks_before(finding), finding.tier, finding.reason, decided_by)

    def _unreadable(self) -> Stop | None:
        is_short = self._num_blocks < self._task.stop
        return Stop(self._num_blocks, 2, "unreadable") if is_short else None
