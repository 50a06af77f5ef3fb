"""Finds values, such as a timestamp, that part prompts which are alike before and after them.

No prefix cache gets past such a value, so the replay cannot see what it costs. Here each branch of
the tree is compared with others that leave the same prefix, for a long run of equal tokens.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from safekv.estimate.traffic import Traffic
from safekv.estimate.tree import Node, Tokens, common_length

_ANCHOR_TOKENS = 16
_MAX_VALUE_TOKENS = 96
_MIN_RUN_TOKENS = 64
_MIN_PROMPTS = 3
_MAX_ANCHORS = 2**16
_KINDS = {
    "timestamp": r"\d{1,2}:\d\d|\b1\d{9}(\d{3})?\b",
    "id": r"(?i)\b(?=[a-f-]*\d)[0-9a-f-]{12,}\b",
    "date": r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\b\d\d?,? (\w+ )?20\d\d\b",
}


@dataclass(eq=False)
class ChangingValue:
    node: Node
    """Where one prompt that holds it ends."""
    start: int
    end: int
    tenants: set[str]
    num_prompts: int = 1
    lost_tokens: int = 0


class _Place(NamedTuple):
    node: Node
    position: int


def find_changing_values(traffic: Traffic) -> list[ChangingValue]:
    anchors: dict[bytes, _Place] = {}
    seen, values = {traffic.root}, dict[Node, ChangingValue]()
    for arrival in traffic.in_time_order():
        if (node := arrival.node) in seen:
            continue
        branch = next(above for above in node.upwards() if above.parent in seen)
        seen.update(above for above in node.upwards() if above.start >= branch.start)
        tokens = node.prefix()
        if found := _rejoins(tokens, branch.start, anchors):
            other, start, end, length = found
            if other.node not in values:
                values[other.node] = ChangingValue(node, start, end, set(other.node.tenants))
            value = values[node] = values[other.node]
            if start < value.start:
                value.node, value.start, value.end = node, start, end
            value.tenants.add(arrival.tenant)
            value.num_prompts += 1
            value.lost_tokens += length
        if len(anchors) > _MAX_ANCHORS:
            anchors.clear()
        for position in _anchor_positions(node, branch):
            anchors[_anchor(tokens, position)] = _Place(node, position)
    return [value for value in dict.fromkeys(values.values()) if value.num_prompts >= _MIN_PROMPTS]


def describe(value: ChangingValue, traffic: Traffic) -> tuple[str, str]:
    """Its kind, and one of its spellings, widened to whole words."""
    tokens = value.node.prefix()
    before = traffic.text(tokens[max(0, value.start - 32) : value.start])
    after = traffic.text(tokens[value.end : value.end + 32])
    text = traffic.text(tokens[value.start : value.end])
    if not text[:1].isspace():
        text = re.split(r"[\s\"'>]", before)[-1] + text
    text = (text + re.split(r"[\s\"'<]", after)[0]).strip()
    return next((kind for kind, sign in _KINDS.items() if re.search(sign, text)), "value"), text


def _anchor(tokens: Tokens, position: int) -> bytes:
    return tokens[position : position + _ANCHOR_TOKENS].tobytes()


def _anchor_positions(node: Node, branch: Node) -> Iterator[int]:
    """After each place where another prompt leaves this one's new part, or where it left theirs."""
    for above in node.upwards():
        if above.start < branch.start:
            return
        if above.parent and len(above.parent.children) > 1:
            last = min(above.start + _MAX_VALUE_TOKENS + _ANCHOR_TOKENS, node.end - _MIN_RUN_TOKENS)
            yield from range(above.start, last + 1, _ANCHOR_TOKENS)


def _rejoins(
    tokens: Tokens, fork: int, anchors: dict[bytes, _Place]
) -> tuple[_Place, int, int, int] | None:
    """Another prompt, the span that differs from it, and the length of the equal run after that."""
    for position in range(fork, min(fork + _MAX_VALUE_TOKENS + _ANCHOR_TOKENS, len(tokens))):
        if not (place := anchors.get(_anchor(tokens, position))):
            continue
        other = place.node.prefix()
        start = common_length(tokens, other)
        if not start <= min(position, place.position):
            continue
        back = common_length(tokens[start:position][::-1], other[start : place.position][::-1])
        length = back + common_length(tokens[position:], other[place.position :])
        longest_value = max(position, place.position) - back - start
        if length >= _MIN_RUN_TOKENS and longest_value <= _MAX_VALUE_TOKENS:
            return place, start, position - back, length
    return None
