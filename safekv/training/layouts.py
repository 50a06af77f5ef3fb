"""Lays phrases out as a conversation or a file's name, where a value has little around it."""

import random
import re

from safekv.training.example import Example, join
from safekv.training.grammar import Phrases

# What opens the agent's turn and the user's. Tier 2 reads chat markup as line breaks.
_SPEAKERS = (
    ("\nassistant: ", "\nuser: "),
    ("\nAssistant: ", "\nUser: "),
    ("\nAgent: ", "\nCustomer: "),
    ("\n\nAI: ", "\n\nHuman: "),
    ("\n[agent] ", "\n[caller] "),
    ("\nA: ", "\nB: "),
    ("\n\n\n", "\n\n\n"),
    ("\n", "\n"),
    ('"}, {"role": "assistant", "content": "', '"}, {"role": "user", "content": "'),
)


def dialogue(phrases: Phrases, rng: random.Random) -> Example:
    phrases.values.language = "zh" if rng.random() < 0.1 else "en"
    turns = ["{exchange}"] * rng.randint(0, 3)
    turns.insert(rng.randint(0, len(turns)), rng.choice(("{private_exchange}", "{exchange}")))
    example = phrases.expand("".join(turns))
    speakers = dict(zip("①②", rng.choice(_SPEAKERS), strict=True))
    for mark in reversed(list(re.finditer("[①②]", example.text))):
        example = example.replaced(*mark.span(), Example(speakers[mark[0]]))
    return example


def file_name(phrases: Phrases, rng: random.Random) -> Example:
    if phrases.values.language == "zh":
        phrases.values.language = "en"
    words = phrases.expand(rng.choice(("{personal_file_words}", "{plain_file_words}")))
    separator, case = rng.choice("___--.+"), rng.choice((str, str, str.lower, str.lower, str.title))
    if len(text := case(words.text).replace(" ", separator)) == len(words.text):
        words = Example(text, words.spans)
    if case is not str.lower and rng.random() < 0.35:
        # JoinedLikeThis: between two capitalised words, no separator is needed.
        for gap in reversed(list(re.finditer(r"(?<=[a-z])[-_.+](?=[A-Z])", words.text))):
            if rng.random() < 0.7:
                words = join((words.cut(0, gap.start()), words.cut(gap.end(), len(words.text))))
    line = phrases.expand("{file_line}")
    place = line.text.index("①")
    return line.replaced(place, place + 1, words)
