"""Prepares normalised text for a model. Every change keeps the length, so offsets still hold."""

import re

_ROLE = r"(?:system|user|assistant|developer|tool|ipython|model)\b"
_CHAT_MARKUP = re.compile(
    rf"<\|[\w▁]{{1,24}}\|>(?:{_ROLE})?|<(?:start|end)_of_turn>(?:{_ROLE})?"
    r"|</?(?:s|bos|eos)>|<</?SYS>>|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{5,7})\]"
)
_REPETITION = re.compile(r"([^\d\s]{1,4}?)\1{7,}")


def readable(text: str) -> str:
    """A tagger takes chat markers for names, and a long repetition blinds it to real ones."""
    text = _CHAT_MARKUP.sub(lambda match: "\n" * len(match[0]), text)
    return _REPETITION.sub(lambda match: (match[1] * 3).ljust(len(match[0])), text)
