"""Expands the grammars in `phrases/`, one folder for each language and one for all.

A line `## name` opens a section. Each line under it holds one template, or several between `|`.
In a template, `{a|b}` picks one option, `{name}` expands a section or a slot of `Values`, and
`«...»` marks a personal disclosure, `‹...›` a secret in plain words. `\\n` is a line break, and
`⟨`, `⟩` and `¦` stand for `{`, `}` and `|`.
"""

import random
import re
from importlib.resources import files

from safekv.training.example import Example, join
from safekv.training.rows import is_held_out
from safekv.training.values import LOCALES, Values

_MARKS = {"»": "disclosure", "›": "secret"}
_WHOLE_FILES = ("basics.txt", "dialogue.txt", "machines.txt")
"""Nothing is held out of these: each line is a kind of its own, or others build on it."""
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


def _read_sections(language: str, hold_out: bool) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    folders = (files(__package__) / "phrases" / name for name in ("all", language))
    for file in sorted((file for folder in folders for file in folder.iterdir()), key=str):
        is_thinned = hold_out and file.name not in _WHOLE_FILES
        for block in re.split(r"^## ", file.read_text("utf-8"), flags=re.M)[1:]:
            title, *lines = block.splitlines()
            kept = (line for line in lines if line and not (is_thinned and is_held_out(line)))
            sections.setdefault(title, []).extend(one for line in kept for one in _options(line))
    return sections


class Phrases:
    def __init__(self, rng: random.Random, hold_out: bool = False) -> None:
        self._rng = rng
        self.values = Values(rng)
        self.sections = {name: _read_sections(name, hold_out) for name in LOCALES}

    def expand(self, template: str) -> Example:
        """In the language that `values.language` names."""
        parts: list[Example | str] = []
        depth = start = 0
        for mark in re.finditer("[{}«»‹›]", template):
            if mark[0] in "{«‹":
                if not depth:
                    parts.append(_literal(template[start : mark.start()]))
                    start = mark.end()
                depth += 1
            elif not (depth := depth - 1):
                inside, start = template[start : mark.start()], mark.end()
                if mark[0] in _MARKS:
                    parts.append(Example.labelled(self.expand(inside).text, _MARKS[mark[0]]))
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
