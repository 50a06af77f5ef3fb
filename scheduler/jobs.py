"""What a worker of any tier is given, and what it hands back. Both count in blocks."""

from dataclasses import dataclass, field

from serving_hooks.blocks import Model
from tiers.base import Finding, Spans


@dataclass(frozen=True, slots=True)
class Stop:
    """Where sharing ends in one prompt, and why."""

    num_blocks: int
    tier: int
    reason: str
    """A rule's id or a label. It never quotes the text."""
    decided_by: int | None = None
    """It holds for any prompt that has so many leading blocks in common with this one."""
    low: float = 1.0
    rules: str = ""
    found_at: float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    tier: int
    model: Model
    tokens: bytes = field(repr=False)
    is_whole: bool
    rules: str
    start: int = 0
    """Tier 1's `tokens` begin at this block. For the others, the blocks before it are cleared."""
    stop: int = 0
    """The blocks before this one are to be judged."""
    low: float = 1.0
    allowed: Spans = ()
    """What Tier 2 passes over. Tier 1 stops at any that its rules no longer allow."""
    doubts: tuple[Finding, ...] = ()
    account: str = ""
    is_second_look: bool = False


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
