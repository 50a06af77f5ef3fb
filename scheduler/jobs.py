"""What a worker of any tier is given, and what it hands back. Both count in blocks."""

from dataclasses import dataclass, field

from serving_hooks.blocks import BYTES_PER_TOKEN, Model
from tiers.base import Finding, Spans
from tiers.classifier.windows import REACH_CHARS


@dataclass(frozen=True, slots=True)
class Stop:
    """Where sharing ends in one prompt, and why."""

    num_blocks: int
    tier: int
    reason: str
    """A rule's id or a label. It never quotes the text."""
    decided_by: int | None = None
    """The stop holds for any prompt that has so many leading blocks in common with this one."""
    low: float = 1.0
    """Tier 2's threshold when it was found."""
    found_at: float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    tier: int
    model: Model
    tokens: bytes = field(repr=False)
    is_whole: bool
    rules: str
    stop: int
    """The blocks before this one are to be judged."""
    start: int = 0
    """The blocks before this one are cleared already, and Tier 2 skips them."""
    low: float = 1.0
    allowed: Spans = ()
    """What Tier 2 passes over. Tier 1 stops at any that its rules no longer allow."""
    doubts: tuple[Finding, ...] = ()
    account: str = ""

    @property
    def num_tokens(self) -> int:
        """What it costs its worker, roughly."""
        if self.tier == 1:
            return len(self.tokens) // BYTES_PER_TOKEN + 1
        return (self.stop - self.start) * self.model.block_size + REACH_CHARS // 4


@dataclass(frozen=True, slots=True)
class Result:
    num_blocks: int
    """The tier found nothing in these, and has no doubt about them."""
    num_chars: int
    """How much it read."""
    stop: Stop | None = None
    allowed: Spans = ()
    doubts: tuple[Finding, ...] = ()
    doubt_stop: Stop | None = None
    """Where sharing ends if Tier 3 is not asked."""
