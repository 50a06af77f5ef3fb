"""Cuts each voter's prompt down to what the detector lacks. It runs on the link's thread."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from serving_hooks.blocks import Model
from serving_hooks.wire import Publish

REPLAY_SECONDS = 900
_BYTES_PER_TURN = 512
_MAX_PARENTS_PER_SCOPE = 64


@dataclass(frozen=True, slots=True, repr=False)
class Turn:
    """The head of one voter's prompt."""

    salt: str
    account: str
    tokens: bytes
    is_whole: bool
    num_lent_blocks: int
    sent_at: float | None = None
    """When a detector first got it. If it has been sent before, it goes whole."""

    @property
    def num_bytes(self) -> int:
        return len(self.tokens) + _BYTES_PER_TURN


class Outbox:
    """The turns that were sent lately, kept so that later ones can attach and to be sent again."""

    def __init__(self, boot: str, model: Model, max_bytes: int, clock: Callable[[], float]) -> None:
        self._boot = boot
        self._model = model
        self._max_bytes = max_bytes
        self._clock = clock
        self._ids = count(1)
        self._sent: OrderedDict[int, Turn] = OrderedDict()
        self._sent_by_salt: dict[str, dict[int, Turn]] = {}
        self._num_bytes = 0

    def send(self, turn: Turn) -> Publish:
        """The message for a turn. It attaches to the scope's earlier turn that is most like it."""
        now, is_new = self._clock(), turn.sent_at is None
        parent, start = self._best_parent(turn) if is_new else (0, 0)
        if parent and start == self._model.num_blocks(self._sent[parent].tokens):
            self.recall(parent)
        turn_id = self._remember(replace(turn, sent_at=now) if is_new else turn)
        return Publish(
            boot=self._boot,
            id=turn_id,
            account=turn.account,
            tokens=turn.tokens[self._model.num_bytes(start) :],
            is_whole=turn.is_whole,
            num_lent_blocks=turn.num_lent_blocks,
            parent=parent,
            start=start,
            age=0 if turn.sent_at is None else max(now - turn.sent_at, 1e-3),
        )

    def recall(self, turn_id: int) -> Turn | None:
        """Take a sent turn out, if it is still here."""
        if turn := self._sent.pop(turn_id, None):
            self._num_bytes -= turn.num_bytes
            del self._sent_by_salt[turn.salt][turn_id]
            if not self._sent_by_salt[turn.salt]:
                del self._sent_by_salt[turn.salt]
        return turn

    def recall_all(self) -> list[Turn]:
        return list(filter(None, map(self.recall, list(self._sent))))

    def expire(self) -> None:
        cutoff = self._clock() - REPLAY_SECONDS
        while self._sent and (self._sent[oldest := next(iter(self._sent))].sent_at or 0) < cutoff:
            self.recall(oldest)

    def _best_parent(self, turn: Turn) -> tuple[int, int]:
        """The id of that earlier turn, and how many blocks the two have in common."""
        best, start = 0, 0
        for turn_id, earlier in self._sent_by_salt.get(turn.salt, {}).items():
            if earlier.tokens.startswith(memoryview(turn.tokens)[: self._model.num_bytes(start)]):
                common = self._model.num_common_blocks(earlier.tokens, turn.tokens)
                if common > start or common == self._model.num_blocks(earlier.tokens):
                    best, start = turn_id, common
        return best, start

    def _remember(self, turn: Turn) -> int:
        siblings = self._sent_by_salt.setdefault(turn.salt, {})
        self._sent[turn_id := next(self._ids)] = turn
        siblings[turn_id] = turn
        self._num_bytes += turn.num_bytes
        if len(siblings) > _MAX_PARENTS_PER_SCOPE:
            self.recall(next(iter(siblings)))
        while self._num_bytes > self._max_bytes:
            self.recall(next(iter(self._sent)))
        return turn_id
