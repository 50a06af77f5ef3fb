"""Finds text, such as a timestamp or a list of files, that parts prompts which are alike around it.

No prefix cache gets past such text. It shows as a long run of tokens that a new branch of the tree
has in common with an earlier prompt, soon after the place where the two part. Runs are found by
their anchors: windows of tokens that are chosen by their hash, and so wherever they stand.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from safekv.estimate.tokenizer import Tokenizer
from safekv.estimate.traffic import Arrival
from safekv.estimate.tree import Node, Tokens, common_length

_ANCHOR_TOKENS = 16
_ANCHOR_GAP = 8
"""The mean distance between anchors."""
_WEIGHTS = np.random.default_rng(0).integers(2**62, size=_ANCHOR_TOKENS).astype(np.uint64)
_MAX_ANCHORS = 2**19
_MAX_VALUE_TOKENS = 96
"""Longer text is a block."""
_MAX_BLOCK_TOKENS = 16_384
_MIN_RUN_TOKENS = 64
_MIN_SPELLINGS = 3
_MAX_TEXTS = 256
_KINDS = {
    "timestamp": r"\d{1,2}:\d\d|\b1\d{9}(\d{3})?\b",
    "id": r"(?i)\b(?=[a-f-]*\d)[0-9a-f-]{12,}\b",
    "date": r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\b\d\d?,? (\w+ )?20\d\d\b",
    "path": r"/\w+/\w",
}


@dataclass(eq=False)
class ChangingText:
    node: Node
    """The first prompt that holds it, in which the places below are counted."""
    start: int
    end: int
    run_end: int
    """Where the equal run after it ends, in the prompt that keeps to it longest."""
    spellings: set[bytes] = field(default_factory=set)
    run_tokens: int = 0
    """The runs' lengths, summed over the other prompts."""

    def describe(self, tokenizer: Tokenizer) -> tuple[str, str]:
        """Its kind, and the opening of one of its spellings, widened to whole words."""
        tokens = self.node.prefix()
        before = tokenizer.text(tokens[max(0, self.start - 32) : self.start])
        after = tokenizer.text(tokens[self.end : self.end + 32])
        text = tokenizer.text(tokens[self.start : self.end])
        if not text[:1].isspace():
            text = re.split(r"[\s\"'>]", before)[-1] + text
        text = (text + re.split(r"[\s\"'<]", after)[0]).strip()
        if (
            max(self.end - self.start, *(len(one) // 4 for one in self.spellings))
            > _MAX_VALUE_TOKENS
        ):
            return "block", text[:80]
        return next((kind for kind, sign in _KINDS.items() if re.search(sign, text)), "value"), text


def moved(texts: list[ChangingText], arrivals: Sequence[Arrival]) -> Iterator[tuple[int, Tokens]]:
    """The number of each prompt that has such a text, and its tokens with the text moved."""
    models = [(text.node.prefix(), text) for text in texts]
    for arrival in arrivals:
        tokens = arrival.node.prefix()
        for model, text in models:
            start, run = text.start, model[text.end : text.run_end]
            if common_length(tokens, model[:start]) < start:
                continue
            offset = tokens[start:].tobytes().find(run[: _MIN_RUN_TOKENS // 2].tobytes())
            if offset >= 0 and not offset % tokens.itemsize:
                end = start + offset // tokens.itemsize
                rest = end + common_length(tokens[end:], run)
                parts = tokens[:start], tokens[end:rest], tokens[start:end], tokens[rest:]
                yield arrival.number, np.concatenate(parts)
                break


def find_changing_text(root: Node, arrivals: Sequence[Arrival]) -> list[list[ChangingText]]:
    """A list for each place, as texts at one place may have different runs behind them.

    Those with the most equal text behind them come first.
    """
    anchors: dict[int, tuple[Node, int]] = {}
    seen, found = {root}, defaultdict[Node, list[ChangingText]](list)
    for node in (arrival.node for arrival in arrivals):
        if node in seen:
            continue
        fork = next(above.start for above in node.upwards() if above.parent in seen)
        seen.update(above for above in node.upwards() if above.start >= fork)
        tokens, own = node.prefix(), _anchors(node.prefix(), fork)
        for anchor, position in own:
            if position > fork + _MAX_BLOCK_TOKENS:
                break
            if (place := anchors.get(anchor)) and _join(found[place[0]], tokens, position, *place):
                break
        if len(anchors) > _MAX_ANCHORS:
            anchors.clear()
        for anchor, position in own:
            anchors.setdefault(anchor, (node, position))
    texts = (one for some in found.values() for one in some)
    enough = (one for one in texts if len(one.spellings) + 1 >= _MIN_SPELLINGS)
    places: list[list[ChangingText]] = []
    for text in sorted(enough, key=lambda one: -one.run_tokens)[:_MAX_TEXTS]:
        if not (same := next((some for some in places if _is_at(text, some[0])), None)):
            places.append(same := [])
        same.append(text)
    return places


def _is_at(text: ChangingText, other: ChangingText) -> bool:
    common = common_length(text.node.prefix(), other.node.prefix())
    is_near = abs(text.start - other.start) <= _MIN_RUN_TOKENS // 2
    return is_near and common >= min(text.start, other.start)


def _anchors(tokens: Tokens, start: int) -> list[tuple[int, int]]:
    """The hash and the position of each anchor from `start` on."""
    if len(tokens) - start < _ANCHOR_TOKENS:
        return []
    hashes = sliding_window_view(tokens[start:].astype(np.uint64), _ANCHOR_TOKENS) @ _WEIGHTS
    positions = np.flatnonzero((hashes >> np.uint64(32)) % _ANCHOR_GAP == 0)
    return list(zip(hashes[positions].tolist(), (positions + start).tolist(), strict=True))


def _join(known: list[ChangingText], tokens: Tokens, position: int, node: Node, at: int) -> bool:
    """Notes the text by which a prompt differs from `node`'s, if a long equal run follows it."""
    other = node.prefix()
    start = common_length(tokens, other)
    if start > min(position, at):
        return False
    back = common_length(tokens[start:position][::-1], other[start:at][::-1])
    end, run_end = at - back, at + common_length(tokens[position:], other[at:])
    if run_end - end < _MIN_RUN_TOKENS:
        return False
    # Spellings may chance to begin or end alike, so the bounds are the widest of all.
    near = (one for one in known if abs(one.end - end) <= _MIN_RUN_TOKENS // 2)
    if not (text := next(near, None)):
        known.append(text := ChangingText(node, start, end, run_end))
    text.start, text.end = min(text.start, start), max(text.end, end)
    text.run_end = max(text.run_end, run_end)
    text.spellings.add(tokens[start : position - back][: _MAX_VALUE_TOKENS + 1].tobytes())
    text.run_tokens += run_end - end
    return True
