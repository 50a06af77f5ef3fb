"""Lays fields out as forms, JSON, tables and the like, with real values or with none."""

import random
import re

from safekv.training.example import Example, join
from safekv.training.grammar import Phrases

# What opens the record, one field around its key and value, what parts fields, what closes it.
_LAYOUTS = (
    ("", "KEY: VALUE", "\n", ""),
    ("", "KEY: VALUE", "\n", ""),
    ("", "KEY: VALUE", ", ", "."),
    ("", "- **KEY:** VALUE", "\n", ""),
    ("", "KEY VALUE", "; ", ""),
    ("", "| KEY | VALUE |", "\n", ""),
    ("{", '"KEY": "VALUE"', ", ", "}"),
    ("{\n", '  "KEY": "VALUE"', ",\n", "\n}"),
    ("dict(", "KEY='VALUE'", ", ", ")"),
    ("<row>", "<KEY>VALUE</KEY>", "", "</row>"),
    ("INFO ", "KEY=VALUE", " ", ""),
)
_FIRST_CODE_LAYOUT = 6


def record(phrases: Phrases, rng: random.Random) -> Example:
    is_blank = rng.random() < 0.35
    fields = []
    for _ in range(rng.randint(2, 5)):
        is_private = rng.random() < 0.55
        field = phrases.expand("{private_field}" if is_private else "{harmless_field}")
        key = field.text.partition("=")[0]
        value = field.cut(len(key) + 1, len(field.text))
        fields.append((key, phrases.expand("{placeholder}") if is_private and is_blank else value))

    if rng.random() < 0.15:
        separator = rng.choice((",", ";", "\t", " | "))
        header = separator.join(key for key, _ in fields) + "\n"
        values = join((value for _, value in fields), separator)
        return join((header if is_blank or rng.random() < 0.7 else "", values))
    number = rng.randrange(len(_LAYOUTS))
    opening, layout, separator, closing = _LAYOUTS[number]
    before, after = layout.split("VALUE")
    lines = []
    for key, value in fields:
        name = re.sub(r"\W+", "_", key.lower()) if number >= _FIRST_CODE_LAYOUT else key
        lines.append(join((before.replace("KEY", name), value, after.replace("KEY", name))))
    return join((opening, join(lines, separator), closing))
