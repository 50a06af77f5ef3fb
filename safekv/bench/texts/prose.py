"""Seeded text with nothing private in it, made of the sentences of the demo's system prompt."""

import re
from random import Random

from safekv.demo import SYSTEM_PROMPT

_SENTENCES = re.findall(r"[A-Z][^.\n]+\.", SYSTEM_PROMPT)


def clean_text(draw: Random, min_chars: int) -> str:
    sentences, length = [], 0
    while length < min_chars:
        sentences.append(draw.choice(_SENTENCES))
        length += len(sentences[-1]) + 1
    return " ".join(sentences)
