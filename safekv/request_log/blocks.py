"""Counts the whole blocks that end before a boundary, as the detector does."""

from bisect import bisect_right
from dataclasses import dataclass

from detector.settings import DetectorSettings
from safekv.request_log.boundary import Boundary
from safekv.request_log.renderer import Renderer
from tiers.guard import Guard


@dataclass(frozen=True, slots=True)
class SharedBlocks:
    tokens: int
    shared_tokens: int
    lost_tokens: int
    shared_chars: int


def shared_blocks(
    boundary: Boundary, renderer: Renderer, settings: DetectorSettings, block_size: int
) -> SharedBlocks:
    text, request = boundary.prompt.text, boundary.request
    tokens = renderer.tokenizer(
        text,
        add_special_tokens=isinstance(request.prompt, str),
        return_offsets_mapping=True,
        verbose=False,
    )
    ends = [end for _, end in tokens["offset_mapping"]]
    num_clear = len(ends)
    if (found := boundary.verdict.finding) and not boundary.left_out:
        guard = Guard(text, settings.guard_chars, settings.guard_sentence_chars)
        num_clear = bisect_right(ends, guard.shared_chars(found.start))
    num_shared = num_clear - num_clear % block_size
    num_lost = len(ends) - len(ends) % block_size - num_shared
    return SharedBlocks(len(ends), num_shared, num_lost, ends[num_shared - 1] if num_shared else 0)
