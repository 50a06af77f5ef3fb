"""The endless, seeded stream of training examples.

In public sets the genre gives the label away: private rows are forms, clean rows are prompts. So
private text is spliced into clean text, and both kinds are generated in the same layouts.
"""

import random
import re
from collections.abc import Sequence
from typing import Any

from safekv.training.corpus import Source
from safekv.training.example import Example, join
from safekv.training.grammar import Phrases
from safekv.training.jargon import mistyped
from safekv.training.layouts import dialogue, file_name
from safekv.training.mining import false_alarms
from safekv.training.places import Finder, Places
from safekv.training.records import record
from safekv.training.rows import Row, is_held_out
from tiers.classifier.scorer import Scorer

_LANGUAGES = {"en": 60, "de": 8, "fr": 8, "it": 7, "es": 7, "zh": 10}
_BOUNDARY = re.compile(r"\n|(?<=[.!?:]) |(?<=[。！？])")
_PLAIN_WORD = re.compile(r"(?<= )[a-z]{3,14}(?= )")
_PRIVATE_KINDS = ["{private}"] * 13 + ["{disclosure}"] * 4 + ["{credential}"] * 3
_LONGEST_CHARS = 760
_TRIES = 30


class Mixture:
    def __init__(
        self,
        files: Sequence[Sequence[Row]],
        seed: int,
        hold_out: bool = False,
        scorer: Scorer[Any] | None = None,
    ) -> None:
        """The clean text that `scorer` wrongly suspects is drawn more often."""
        self._seed = seed
        self._rng = random.Random(seed)
        self._phrases = Phrases(self._rng, hold_out)
        files = [
            [row for row in rows if not (hold_out and is_held_out(row.text))] for rows in files
        ]
        clean_texts = (row.text for rows in files for row in rows if not row.spans)
        self._phrases.values.vocabulary = sorted(
            {word for text in clean_texts for word in _PLAIN_WORD.findall(text)}
        )
        self._clean, self._labelled = (
            [Source(part) for rows in files if (part := [r for r in rows if bool(r.spans) == has])]
            for has in (False, True)
        )
        mined = (false_alarms(rows, scorer) for rows in files) if scorer else ()
        self._suspected = [Source(rows) for rows in mined if rows]
        self._places = Places(self._rng)
        self._recipes = {
            self._clean_excerpt: 60,
            self._false_alarm: 16,
            self._look_alike_in_clean: 22,
            self._labelled_excerpt: 24,
            self._private_in_clean: 24,
            self._harmless_in_clean: 32,
            self._private_message: 42,
            self._harmless_message: 32,
            self._renamed: 12,
            self._named: 7,
            self._misplaced: 9,
            self._word_problem: 7,
            self._record: 3,
            self._dialogue: 16,
            self._file_name: 7,
            self._machine_output: 20,
            self._note: 20,
        }

    def go_to(self, place: int) -> None:
        """What is drawn next depends on the seed and `place` alone."""
        self._rng.seed(f"{self._seed}:{place}")

    def draw(self) -> Example:
        self._pick_language()
        (recipe,) = self._rng.choices(list(self._recipes), list(self._recipes.values()))
        example = recipe()
        if self._rng.random() < 0.05 and len(lower := example.text.lower()) == len(example.text):
            return Example(lower, example.spans)
        return example

    def _pick_language(self) -> None:
        (language,) = self._rng.choices(list(_LANGUAGES), list(_LANGUAGES.values()))
        self._phrases.values.language = language

    def _say(self, template: str) -> Example:
        return self._phrases.expand(template)

    def _from(self, sources: Sequence[Source], otherwise: str) -> Example:
        if not sources:
            return self._say(otherwise)
        (source,) = self._rng.choices(sources, [source.weight for source in sources])
        return source.draw(self._rng, self._phrases.values)

    def _excerpt(self, example: Example, chars: int, start: int | None = None) -> Example:
        """Cut between words, as a window is."""
        text = example.text
        if start is None:
            start = self._rng.randint(-chars // 2, max(0, len(text) - chars // 2))
        start = (
            0
            if start <= 0 or len(text) <= chars
            else max(start, text.find(" ", start, start + 24) + 1)
        )
        end = start + chars
        return example.cut(start, max(end, text.find(" ", end, end + 24)))

    def _clean_excerpt(self) -> Example:
        example = self._from(self._clean, "{harmless} {harmless}")
        if "?" in example.text[:_LONGEST_CHARS] and self._rng.random() < 0.4:
            # A question on its own, without the answer that gives its genre away.
            part = self._rng.choice(re.findall(r"[^\n]*\?|$", example.text)[:-1] or [example.text])
            start = example.text.find(part)
            label = re.match(r"(?:\w+: )?", part)
            skipped = label.end() if label else 0
            return example.cut(start + skipped, start + min(len(part), _LONGEST_CHARS))
        return self._excerpt(example, self._rng.choice((250, 500, _LONGEST_CHARS, _LONGEST_CHARS)))

    def _false_alarm(self) -> Example:
        example = self._from(self._suspected or self._clean, "{harmless}")
        return self._excerpt(example, self._rng.randint(380, 600), self._rng.randint(-60, 200))

    def _look_alike_in_clean(self) -> Example:
        """Real prose and schemas, with a harmless word that no list holds, or else a real key."""
        find, template = self._rng.choice(
            (
                (self._places.identifier, "{{symbol}|{symbol}|{ident}|{tool}}"),
                (self._places.acronym, "{acronym}"),
                (self._places.assistant, "{assistant_name}"),
                (self._places.end_of_description, "{example_clause}"),
                (self._places.end_of_description, "{example_clause}"),
                (self._places.plain_word, None),
            )
        )
        for _ in range(_TRIES):
            host = self._excerpt(self._from(self._clean, "{harmless}"), 600)
            if place := find(host.text):
                self._phrases.values.language = "en"
                word = host.text[slice(*place)]
                value = self._say(template) if template else Example(mistyped(word, self._rng))
                return host.replaced(*place, value)
        return host

    def _labelled_excerpt(self) -> Example:
        example = self._from(self._labelled, "{private}")
        chars = self._rng.choice((120, 200, 300, 500))
        # Disclosures vary more than names do, and are harder to learn.
        spans = [span for span in example.spans if span.label == "disclosure"] or example.spans
        if not spans or self._rng.random() < 0.35:
            return self._excerpt(example, chars // 2 + 60, 0)
        around = self._rng.choice(spans).start
        return self._excerpt(example, chars, around - self._rng.randint(20, chars - 30))

    def _host(self) -> Example:
        """Up to a whole window of clean text: one private line must not drown in it."""
        chars = self._rng.choice((150, 350, 550, 700))
        if self._rng.random() < 0.6:
            return self._excerpt(self._from(self._clean, "{harmless}"), chars)
        kinds = "{{harmless}|{instruction}|{instruction}|{instruction}}"
        lines = [self._say(kinds) for _ in range(chars // 70)]
        return self._excerpt(join(lines, self._rng.choice((" ", "\n"))), chars, 0)

    def _private_in_clean(self) -> Example:
        host = self._host()
        if self._rng.random() < 0.5 and (place := self._places.pronoun(host.text)):
            return host.replaced(*place, self._say("{name}"))
        if self._rng.random() < 0.35:
            self._pick_language()
        guest = self._rng.choices((self._private_phrase, self._record, self._sentence), (6, 1, 3))
        return self._splice(host, guest[0]())

    def _harmless_in_clean(self) -> Example:
        host = self._host()
        return self._splice(host, self._say("{{harmless}|{instruction}|{instruction}|{technical}}"))

    def _sentence(self) -> Example:
        return self._excerpt(self._labelled_excerpt(), 160, 0)

    def _splice(self, host: Example, guest: Example) -> Example:
        places = [0, len(host.text), *(match.end() for match in _BOUNDARY.finditer(host.text))]
        # In a prompt, the user's own words come last.
        place = len(host.text) if self._rng.random() < 0.3 else self._rng.choice(places)
        parts = (host.cut(0, place), guest, host.cut(place, len(host.text)))
        return join(parts, self._rng.choice((" ", "\n", "\n\n")))

    def _private_phrase(self) -> Example:
        return self._say("{" + "|".join(_PRIVATE_KINDS) + "}")

    def _private_message(self) -> Example:
        parts = [self._private_phrase()]
        for _ in range(self._rng.choice((0, 0, 0, 0, 0, 0, 1))):
            parts.append(self._say("{{harmless}|{instruction}|{private}}"))
        return self._message(parts)

    def _harmless_message(self) -> Example:
        kinds = "{{harmless}|{harmless}|{{harmless}|{technical}}|{instruction}|{instruction}}"
        return self._message(
            [self._say(kinds) for _ in range(self._rng.choice((1, 1, 1, 1, 1, 2, 4)))]
        )

    def _renamed(self) -> Example:
        """A sentence about a public figure, with another name. A stranger's makes it private."""
        name = "{{name}|{name}|{name}|{who}|{last}|{first}|{figure}|{surname}}"
        return self._swapped(self._places.figure, name)

    def _named(self) -> Example:
        """Ordinary prose with a stranger in it, so that a name needs no telling context."""
        self._phrases.values.language = "en"
        return self._swapped(self._places.pronoun, "{{name}|{who}|{last}|{first}}")

    def _misplaced(self) -> Example:
        """What is private by its look stays so, however harmless the sentence around it."""
        value = "{{name}|{name}|{name}|{name}|{street}|{street}|{address}|{thing}|{figure}|{place}}"
        return self._swapped(self._places.noun, value)

    def _swapped(self, find: Finder, template: str) -> Example:
        """A harmless sentence, with a value in the place that `find` picks."""
        language = self._phrases.values.language
        for _ in range(_TRIES):
            self._phrases.values.language = language
            if language == "en" and self._rng.random() < 0.4:
                sentence = self._excerpt(self._from(self._clean, "{harmless}"), 120)
            else:
                sentence = self._say("{harmless}")
            if place := find(sentence.text):
                return sentence.replaced(*place, self._say(template))
        return sentence

    def _message(self, parts: list[Example]) -> Example:
        self._rng.shuffle(parts)
        opening = self._say("{opening}") if self._rng.random() < 0.2 else ""
        return join((opening, join(parts, self._rng.choice((" ", " ", "\n", "\n- ", "\n\n")))))

    def _word_problem(self) -> Example:
        self._phrases.values.language = self._rng.choice(list(_LANGUAGES))
        if self._rng.random() < 0.75:
            return self._say("{problem}")
        steps = " ".join(["{premise}"] + ["{step}"] * self._rng.randint(0, 2) + ["{question}"])
        text = self._say(steps).text
        for role in ("①", "②"):
            text = text.replace(role, self._say("{pupil}").text)
        return Example(text.replace("③", self._say("{things}").text))

    def _record(self) -> Example:
        return record(self._phrases, self._rng)

    def _dialogue(self) -> Example:
        return self._perhaps_in_clean(dialogue(self._phrases, self._rng))

    def _file_name(self) -> Example:
        return self._perhaps_in_clean(file_name(self._phrases, self._rng))

    def _machine_output(self) -> Example:
        kinds = "{{machine_text}|{machine_text}|{machine_secret}}"
        self._phrases.values.language = "en"
        return self._perhaps_in_clean(self._say(kinds))

    def _note(self) -> Example:
        self._phrases.values.language = "zh" if self._rng.random() < 0.2 else "en"
        return self._perhaps_in_clean(self._say("{{private_note}|{harmless_note}}"))

    def _perhaps_in_clean(self, guest: Example) -> Example:
        return self._splice(self._host(), guest) if self._rng.random() < 0.45 else guest
