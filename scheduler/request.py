"""One voter's prompt, as the detector holds it. A conversation's next turn extends it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from scheduler.jobs import Stop, Task
from tiers.base import Spans

if TYPE_CHECKING:
    from scheduler.prefix_tree import Node
    from scheduler.stats import Turn


class Status(Enum):
    IDLE = auto()
    """Held, in case more accounts send the same text."""
    WAITING = auto()
    """In the queue of its `tier`."""
    RUNNING = auto()
    """With a worker of its `tier`."""
    RELEASED = auto()


@dataclass(eq=False, slots=True, repr=False)
class Request:
    account: str
    engine: str
    tip: "Node"
    """Where its whole blocks end. The tree holds their tokens."""
    held_tip: "Node"
    """Where the blocks end that nothing has stopped. Only those count towards a quorum."""
    status: Status = Status.IDLE
    tier: int = 1

    # What the engine sent last
    id: int = 0
    serial: int = 0
    """Its place among all that the detector has received."""
    remainder: bytes = b""
    """The tokens after the last whole block."""
    is_whole: bool = True
    keys: bytes = b""
    """Where its own copy of each block would be in that engine, joined."""
    num_cached_blocks: int = 0
    borrowed_until: int = 0
    """It has its own copy of the blocks from this one on."""
    first_arrived_at: float = 0.0
    arrived_at: float = 0.0
    num_turns: int = 0
    low: float = 0.0
    """Fixed on arrival, so that what others send afterwards cannot change the verdict."""

    # What is known of it
    num_clean_blocks: int = 0
    """Tier 1 has read these, and no tier has stopped them."""
    stop: Stop | None = None
    demoted_from: int | None = None
    eligible_at: float = 0.0
    """When it arrived, or when its demotion ended."""
    rules: str | None = None
    """The version of the rules that read it from the start. Tier 2 waits for that."""
    allowed: Spans = ()
    """Where those rules' allow lists match."""

    # What is to be done with it
    unscanned_from: int | None = None
    is_selected: bool = False
    """Reading it would add a vote or a copy."""
    needs_second_look: bool = False
    task: Task | None = None
    """With a worker, or waiting for Tier 3. The result of any other task is void."""
    num_failures: int = 0

    turn: "Turn | None" = None
    """For the statistics."""

    @property
    def tokens(self) -> bytes:
        return self.tip.prefix() + self.remainder

    @property
    def num_open_blocks(self) -> int:
        """How many may count towards a quorum."""
        if self.demoted_from is None:
            return self.num_clean_blocks
        return min(self.num_clean_blocks, self.demoted_from)

    def keys_of(self, node: "Node") -> list[bytes]:
        width = len(self.keys) // self.tip.stop
        return [self.keys[n * width : (n + 1) * width] for n in range(node.start, node.stop)]


class ByAccount(dict[str, dict[Request, None]]):
    """Both levels run from the oldest entry to the newest."""

    def add(self, request: Request) -> None:
        self[request.account] = requests = self.pop(request.account, {})
        requests.pop(request, None)
        requests[request] = None

    def discard(self, request: Request) -> None:
        if self.has(request):
            del self[request.account][request]
            if not self[request.account]:
                del self[request.account]

    def has(self, request: Request) -> bool:
        return request in self.get(request.account, ())

    def newest(self, account: str) -> Request:
        return next(reversed(self[account]))

    def clone(self) -> "ByAccount":
        return ByAccount({account: dict(requests) for account, requests in self.items()})
