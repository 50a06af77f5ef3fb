"""A held prompt with its tokens, and one piece of work on it. Characters become blocks here."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from detector.settings import DetectorSettings
from scheduler.prefix_tree import Digest, HeldPrompt
from serving_hooks.blocks import Model, unpack_tokens
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Passage
from tiers.classifier.windows import REACH_CHARS
from tiers.guard import Guard

MAX_TEXT_CHARS = 1_000_000
Spans = tuple[tuple[int, int], ...]

_BYTES_PER_BLOCK = 200
_BYTES_PER_CASE = 2500


@dataclass(frozen=True, slots=True)
class Text:
    chars: str = field(repr=False)
    block_ends: list[int]
    guarded_ends: list[int]
    """For each block that can be judged: a private span must start here or later to spare it."""

    def blocks_before(self, finding: Finding | None) -> int:
        if finding is None:
            return len(self.guarded_ends)
        return bisect_right(self.guarded_ends, finding.start)


@dataclass(eq=False, slots=True)
class Case:
    prompt: HeldPrompt
    model: Model
    vocabulary: Vocabulary = field(repr=False)
    adapter: str
    tokens: bytes = field(repr=False)
    is_whole: bool
    low: float
    """Fixed on arrival, so that what others send afterwards cannot change the verdict."""
    period: Counter[str]
    """The tally of the period in which it arrived."""
    outcome: str = "waiting"
    rules: str | None = None
    """The version of the rules that last scanned it."""
    allowed: Spans = ()
    """Where those rules' allow-lists match."""
    num_failures: int = 0

    @property
    def num_bytes(self) -> int:
        """Whatever it shares with other prompts, or being shed would show what they sent."""
        num_blocks = len(self.prompt.keys)
        return (
            _BYTES_PER_CASE + len(self.tokens) + len(self.adapter) + num_blocks * _BYTES_PER_BLOCK
        )

    def digests(self, num_blocks: int) -> list[Digest]:
        return list(islice(self.model.digests(self.adapter, self.tokens), num_blocks))

    def decode(self, settings: DetectorSettings) -> Text:
        decoded = self.vocabulary.decode(unpack_tokens(self.tokens), self.model.block_size)
        chars = decoded.text[:MAX_TEXT_CHARS]
        guard = Guard(chars, settings.guard_chars, settings.guard_sentence_chars)
        ends = [guard.clear_until(end) for end in decoded.block_ends[: len(self.prompt.keys)]]
        if not (self.is_whole and decoded.is_whole and len(chars) == len(decoded.text)):
            # What is missing could make the last of what is there private.
            del ends[bisect_right(ends, len(chars) - REACH_CHARS) :]
        return Text(chars, decoded.block_ends, ends)


@dataclass(eq=False, slots=True)
class Scan:
    """Work for Tier 1."""

    case: Case
    text: Text
    rules: str

    @property
    def num_chars(self) -> int:
        return len(self.text.chars) + 1


@dataclass(eq=False, slots=True)
class Inquiry:
    """Work for Tier 2, and for Tier 3 if doubts remain."""

    case: Case
    text: Text
    passage: Passage = field(repr=False)
    num_blocks: int
    era: tuple[str, int]
    """The rules' version and the count of revocations. If either moves, the verdict is void."""
    is_second_look: bool = False
    doubts: tuple[Finding, ...] = ()

    @property
    def num_chars(self) -> int:
        return self.passage.stop - self.passage.start + REACH_CHARS
