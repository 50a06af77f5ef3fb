"""Expands the grammars in `phrases/`, one file for each language and one for all.

A line `## name` opens a section. Each line under it holds one template, or several between `|`.
In a template, `{a|b}` picks one option, `{name}` expands a section or a slot of `Values`, and
`«...»` marks a personal disclosure. `\\n` is a line break, and `⟨`, `⟩` and `¦` stand for `{`, `}`
and `|`.
"""

import random
import re
from importlib.resources import files

from safekv.training.example import Example, join
from safekv.training.values import LOCALES, Values

_LITERALS = str.maketrans("⟨⟩¦", "{}|")


def _options(text: str) -> list[str]:
    """Splits at each `|` outside braces."""
    options, depth = [""], 0
    for char in text:
        depth += (char == "{") - (char == "}")
        if char == "|" and not depth:
            options.append("")
        else:
            options[-1] += char
    return options


def _read_sections(name: str) -> dict[str, list[str]]:
    text = (files(__package__) / "phrases" / f"{name}.txt").read_text("utf-8")
    sections: dict[str, list[str]] = {}
    for block in re.split(r"^## ", text, flags=re.M)[1:]:
        title, *lines = block.splitlines()
        options = (option for line in lines if line for option in _options(line))
        sections.setdefault(title, []).extend(options)
    return sections


class Phrases:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.values = Values(rng)
        shared = _read_sections("all")
        self.sections = {language: shared | _read_sections(language) for language in LOCALES}

    def expand(self, template: str) -> Example:
        """In the language that `values.language` names."""
        parts: list[Example | str] = []
        depth = start = 0
        for mark in re.finditer("[{}«»]", template):
            if mark[0] in "{«":
                if not depth:
                    parts.append(_literal(template[start : mark.start()]))
                    start = mark.end()
                depth += 1
            elif not (depth := depth - 1):
                inside, start = template[start : mark.start()], mark.end()
                if mark[0] == "»":
                    parts.append(Example.labelled(self.expand(inside).text, "disclosure"))
                else:
                    parts.append(self._choose(inside))
        return join([*parts, _literal(template[start:])])

    def _choose(self, inside: str) -> Example:
        options = _options(inside)
        if len(options) == 1:
            options = self.sections[self.values.language].get(inside, [])
        return self.expand(self._rng.choice(options)) if options else self.values.make(inside)


def _literal(text: str) -> str:
    return text.replace("\\n", "\n").translate(_LITERALS)
