"""Finds where the tiers stop each prompt, and reads what prompts have in common only once."""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from detector.settings import DetectorSettings
from safekv.estimate.tokenizer import Tokenizer
from safekv.estimate.tree import Node, Tokens
from tiers.cascade import Verdict
from tiers.guard import Guard

CONTEXT_TOKENS = 256
"""How far around a place the text can decide whether sharing stops there."""
_STEP = 64


class Stop(NamedTuple):
    tier: int
    reason: str
    value: str
    start: int
    """The token at which the value starts."""
    end: int
    clear: int
    """How many tokens before it may be shared."""


class Stops:
    def __init__(
        self, judge: Callable[[str], Verdict], tokenizer: Tokenizer, settings: DetectorSettings
    ) -> None:
        self._judge, self._tokenizer, self._settings = judge, tokenizer, settings
        self._known: dict[int, Stop | None] = {}
        """By block of `_STEP` tokens: the stop that lies well before its end, or None if clear."""
        self._answers: dict[int, Stop | None] = {}

    def before(self, node: Node, end: int) -> Stop | None:
        """What keeps the first `end` tokens of this prompt from being shared, if anything."""
        tokens = node.prefix()[: end + CONTEXT_TOKENS]
        last = node.holding(len(tokens) - 1)
        if (key := last.serial + len(tokens) - 1 - last.start) not in self._answers:
            self._answers[key] = self._find(tokens, node.blocks(_STEP).tolist())
        stop = self._answers[key]
        return stop if stop and stop.clear < end else None

    def _find(self, tokens: Tokens, blocks: list[int]) -> Stop | None:
        blocks = blocks[: len(tokens) // _STEP]
        num_known = next((n for n in range(len(blocks), 0, -1) if blocks[n - 1] in self._known), 0)
        if num_known and (stop := self._known[blocks[num_known - 1]]):
            return stop
        start = max(0, num_known * _STEP - 2 * CONTEXT_TOKENS)
        stop = self._read(tokens, start)
        if start and stop and stop.start < start + CONTEXT_TOKENS:
            stop = self._read(tokens, 0)  # That text was clear with what comes before it.
        for number, block in enumerate(blocks, 1):
            if not stop or number * _STEP <= stop.start:
                self._known[block] = None
            elif number * _STEP >= stop.end + CONTEXT_TOKENS:
                self._known[block] = stop
        return stop

    def _read(self, tokens: Tokens, start: int) -> Stop | None:
        text = self._tokenizer.text(tokens[start:])
        verdict = self._judge(text)
        if not (found := verdict.finding):
            return None

        def tokens_before(offset: int) -> int:
            ends = range(start + 1, len(tokens) + 1)
            return start + bisect_right(
                ends, offset, key=lambda end: len(self._tokenizer.text(tokens[start:end]))
            )

        guard = Guard(text, self._settings.guard_chars, self._settings.guard_sentence_chars)
        places = map(tokens_before, (found.start, found.end, guard.shared_chars(found.start)))
        return Stop(found.tier, verdict.reason or "", text[found.start : found.end], *places)
