"""A text on its way through the tiers: one turn of a voter's, or promoted text read again."""

from dataclasses import dataclass
from enum import IntEnum

from scheduler.jobs import Stop, Task
from serving_hooks.blocks import Model
from tiers.base import Spans


class Stage(IntEnum):
    """The tier that a request waits for or is with, by that tier's number."""

    DONE = 0
    RULES = 1
    CLASSIFIER = 2
    VALIDATOR = 3


@dataclass(eq=False, slots=True, repr=False)
class Request:
    account: str
    """Empty for promoted text that is read again. That casts no vote."""
    model: Model
    tokens: bytes
    ids: bytes
    """The ids of its whole blocks."""
    is_whole: bool
    low: float
    """Tier 2's threshold. It is fixed on arrival, so that later traffic cannot change a verdict."""

    stage: Stage = Stage.DONE
    allowed: Spans = ()
    """Where the rules' allow lists match."""
    num_scanned: int = 0
    """How many leading blocks Tier 1 has found nothing in."""
    num_cleared: int = 0
    """How many all tiers have."""
    num_voted: int = 0
    """How many its standing vote covers. A conversation's next turn takes that vote over."""
    stop: Stop | None = None
    demoted_from: int | None = None
    doubted: Task | None = None
    """What Tier 3 is to settle."""
    num_failures: int = 0

    @property
    def limit(self) -> int:
        """The most blocks that it can vote for, as far as is known."""
        ends = (self.num_scanned, self.stop and self.stop.num_blocks, self.demoted_from)
        return min(end for end in ends if isinstance(end, int))
