"""Voters' prompts on their way to the detector, each cut down to what the detector lacks."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from serving_hooks.blocks import Digest, Key, Model
from serving_hooks.wire import Publish

MAX_PRIVATE_TOKENS = 16_384
"""A conversation's later turns are not sent once it is this far past what is shared."""
REPLAY_SECONDS = 900
_BYTES_PER_KEY = 80
_BYTES_PER_MESSAGE = 512
_MAX_PARENTS_PER_SCOPE = 64

_Scope = tuple[str, str, Key]
"""An account, an adapter and the engine's key for the first block."""


@dataclass(frozen=True, slots=True)
class _Sent:
    publish: Publish
    """Whole, as the detector now holds it."""
    sent_at: float


class Outbox:
    """It keeps what it has sent for a while: to attach to, and to send again. Not thread-safe."""

    def __init__(
        self,
        model: Model,
        max_bytes: int,
        counters: Counter[str],
        is_shared: Callable[[Digest], bool],
        clock: Callable[[], float],
    ) -> None:
        self._model = model
        self._max_bytes = max_bytes
        self._counters = counters
        self._is_shared = is_shared
        self._clock = clock
        self._ids = count(1)
        self._detector = ""
        self._waiting: deque[Publish] = deque()
        self._waiting_bytes = 0
        self._sent: OrderedDict[int, _Sent] = OrderedDict()
        self._sent_by_scope: dict[_Scope, dict[int, Publish]] = {}
        self._sent_bytes = 0

    def post(self, publish: Publish) -> None:
        """When the queue is full the oldest prompts go, and stay private."""
        self._waiting.append(publish)
        self._waiting_bytes += _size(publish)
        while self._waiting_bytes > self._max_bytes:
            self._waiting_bytes -= _size(self._waiting.popleft())
            self._counters["dropped_prompts"] += 1

    def take(self) -> Publish | None:
        cutoff = self._clock() - REPLAY_SECONDS
        while self._sent and (oldest := next(iter(self._sent.values()))).sent_at < cutoff:
            self._forget(oldest.publish.id)
        if not self._waiting:
            return None
        whole = self._waiting.popleft()
        self._waiting_bytes -= _size(whole)
        if not self._detector:
            return whole
        # One that has been sent before goes whole: its parent is gone, or never arrived.
        parent, start = (None, 0) if whole.id else self._best_parent(whole)
        whole = replace(whole, id=next(self._ids))
        if parent is None:
            self._remember(whole)
            return whole

        cut = self._model.num_bytes(start)
        is_continued = start == len(parent.keys)
        if self._is_far_past_shared(whole, start):
            whole = replace(
                whole, tokens=whole.tokens[:cut], keys=whole.keys[:start], is_whole=False
            )
        if is_continued:
            self._forget(parent.id)
        self._remember(whole)
        new = {"tokens": whole.tokens[cut:], "keys": whole.keys[start:]}
        return replace(whole, parent=parent.id, start=start, **new)

    def send_again(self, publish_id: int) -> None:
        if publish_id in self._sent:
            self.post(self._forget(publish_id).publish)

    def note_detector(self, detector: str) -> None:
        """A new detector holds nothing. It gets the recent prompts, so that sharing resumes."""
        if detector == self._detector:
            return
        self._detector = detector
        for publish_id in reversed(list(self._sent)):
            sent = self._forget(publish_id)
            age = max(self._clock() - sent.sent_at, 1e-3)
            self._waiting.appendleft(replace(sent.publish, age=age))
            self._waiting_bytes += _size(sent.publish)

    def clear(self) -> None:
        self._waiting.clear()
        self._sent.clear()
        self._sent_by_scope.clear()
        self._waiting_bytes = self._sent_bytes = 0

    def _best_parent(self, publish: Publish) -> tuple[Publish | None, int]:
        """The scope's earlier prompt that shares most blocks with this one, and how many."""
        best, start = None, 0
        for earlier in self._sent_by_scope.get(_scope(publish), {}).values():
            if not earlier.tokens.startswith(
                memoryview(publish.tokens)[: self._model.num_bytes(start)]
            ):
                continue
            common = self._model.num_common_blocks(earlier.tokens, publish.tokens)
            common = min(common, len(earlier.keys), len(publish.keys))
            is_better = common > start or common == start == len(earlier.keys)
            if common and is_better and earlier.keys[common - 1] == publish.keys[common - 1]:
                best, start = earlier, common
        return best, start

    def _is_far_past_shared(self, publish: Publish, start: int) -> bool:
        block = start - MAX_PRIVATE_TOKENS // self._model.block_size - 1
        digests = self._model.digests(publish.adapter, publish.tokens, max(0, block))
        return block >= 0 and not self._is_shared(next(digests))

    def _remember(self, publish: Publish) -> None:
        self._sent[publish.id] = _Sent(publish, self._clock() - publish.age)
        self._sent_bytes += _size(publish)
        siblings = self._sent_by_scope.setdefault(_scope(publish), {})
        siblings[publish.id] = publish
        if len(siblings) > _MAX_PARENTS_PER_SCOPE:
            self._forget(next(iter(siblings)))
        while self._sent_bytes > self._max_bytes:
            self._forget(next(iter(self._sent)))

    def _forget(self, publish_id: int) -> _Sent:
        sent = self._sent.pop(publish_id)
        self._sent_bytes -= _size(sent.publish)
        siblings = self._sent_by_scope[scope := _scope(sent.publish)]
        del siblings[publish_id]
        if not siblings:
            del self._sent_by_scope[scope]
        return sent


def _scope(publish: Publish) -> _Scope:
    return publish.account, publish.adapter, publish.keys[0]


def _size(publish: Publish) -> int:
    return len(publish.tokens) + len(publish.keys) * _BYTES_PER_KEY + _BYTES_PER_MESSAGE
