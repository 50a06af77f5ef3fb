"""Coding agents' requests: a head that tenants share, then turns that nobody else sends."""

import inspect
import sysconfig
from functools import cache
from itertools import chain, cycle
from pathlib import Path
from pydoc_data.topics import topics
from random import Random

from safekv.bench.harness.detector import tokenizer
from safekv.bench.texts.prose import clean_text
from safekv.bench.texts.public import load_texts
from safekv.bench.workloads.requests import encode
from safekv.demo import SYSTEM_PROMPT
from safekv.request_log import Renderer, read_requests

HEAD_TOKENS = 15_000
TURN_TOKENS = 600
_PIECE_TOKENS = 100
_SOURCE_FILES = 40


def head_from(path: Path | None, num_tokens: int = HEAD_TOKENS) -> list[int]:
    """The longest prompts of a request log, joined until the head is long enough.

    With no log: the demo's system prompt, the workloads' tools, and Python's reference manual.
    """
    if path:
        renderer = Renderer(tokenizer().name_or_path)
        texts = sorted((renderer.render(one).text for one in read_requests(path)), key=len)[::-1]
    else:
        manual = (inspect.cleandoc(text) for text in topics.values())
        texts = [SYSTEM_PROMPT, "\n".join(load_texts().tools), *manual]
    head, remaining = list[int](), cycle(texts)
    while len(head) < num_tokens:
        head += encode(next(remaining))
    return head[:num_tokens]


def clean_head(num_tokens: int) -> list[int]:
    """A head with nothing in it for the tiers to find."""
    return encode(clean_text(Random(0), 8 * num_tokens))[:num_tokens]


def own_text(draw: Random, num_tokens: int) -> list[int]:
    """Tool output: pieces of the standard library's source, in an order that never recurs."""
    pieces = draw.choices(_pieces(), k=-(-num_tokens // _PIECE_TOKENS))
    return list(chain(*pieces))[:num_tokens]


@cache
def _pieces() -> list[list[int]]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))[:_SOURCE_FILES]
    # A piece must not begin inside a character.
    tokens = encode("".join(path.read_text("ascii", errors="ignore") for path in files))
    starts = range(0, len(tokens) - _PIECE_TOKENS, _PIECE_TOKENS)
    return [tokens[start : start + _PIECE_TOKENS] for start in starts]
