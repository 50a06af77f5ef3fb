"""Draws training examples from labelled rows."""

import random
import re
from dataclasses import dataclass
from itertools import accumulate

from safekv.training.example import UNSURE, Example, Span, join
from safekv.training.rows import LabelledSpan, Row
from safekv.training.values import LOCALES, Values

_SLOTS = {
    "first": "FIRST_?NAME|PRENOM",
    "last": "SURNAME|LAST_?NAME|^NOM$",
    "user": "USERNAME|MENTION",
    "name": "NAME|NOMBRE|DOCTOR|^PERSON$",
    "email": "MAIL|CORREO",
    "phone": "PHONE|TEL|FAX",
    "street": "ADDRESS|ADRESSE|STREET|CALLE|BUILDING|ZIP",
}
_LABELS = {"first": "name", "last": "name", "name": "name", "id": "identifier"}
_HARMLESS = re.compile("DATE|FECHA|TIME|COMPANY|CITY|VILLE|COUNTRY|PAIS|STATE|POSITION|SKILL|URL")
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}\.[\w.]{2,20}")
_LONG_LINE_CHARS = 400


@dataclass
class Source:
    """The clean rows of one file, or its labelled ones."""

    rows: list[Row]

    def __post_init__(self) -> None:
        sizes = [min(len(row.text), 4000) for row in self.rows]
        self._cumulative = list(accumulate(sizes))
        told = sum(any(span.kind == "attribute" for span in row.spans) for row in self.rows)
        self.weight = sum(sizes) ** 0.4 * (1 + 3 * told / len(self.rows))
        """A small file is heard too. Disclosures count extra: they vary most."""

    def draw(self, rng: random.Random, values: Values) -> Example:
        (row,) = rng.choices(self.rows, cum_weights=self._cumulative)
        values.language = row.lang if row.lang in LOCALES else "en"
        if not row.spans:
            # Text that is assumed clean still holds the odd address.
            found = _EMAIL.finditer(row.text) if "@" in row.text else ()
            return Example(row.text, tuple(Span(*match.span(), UNSURE) for match in found))
        return _without_narrative(_refilled(row, rng, values))


def _refilled(row: Row, rng: random.Random, values: Values) -> Example:
    """Public sets repeat a few names and numbers, so most values are replaced by new ones."""
    parts: list[Example | str] = []
    position = 0
    for span in sorted(row.spans, key=lambda span: span.start):
        if span.start < position:
            continue
        value = row.text[span.start : span.end]
        parts += (row.text[position : span.start], _value(span, value, rng, values))
        position = span.end
    return join([*parts, row.text[position:]])


def _value(span: LabelledSpan, value: str, rng: random.Random, values: Values) -> Example:
    if span.kind == "weak":
        return Example(value) if _HARMLESS.search(span.type) else Example.labelled(value, UNSURE)
    if span.kind != "identifier":
        is_marks = span.type == "GRADE"
        label = "secret" if span.kind == "secret" else UNSURE if is_marks else "disclosure"
        return Example.labelled(value, label)
    slot = next((slot for slot, types in _SLOTS.items() if re.search(types, span.type, re.I)), "id")
    if slot in ("name", "user") and value.istitle() and " " not in value:
        slot = "first"
    if slot == "name" and value.isalpha() and value.islower():
        slot = "first"
    if slot not in ("id", "street") and rng.random() < 0.8:
        new = values.make(slot)
        # Transcripts and chats write names in lower case.
        is_lower = value.islower()
        return Example.labelled(new.text.lower(), new.spans[0].label) if is_lower else new
    if "DATE" not in span.type:
        value = re.sub(r"\d", lambda _: str(rng.randrange(10)), value)
    return Example.labelled(value, _LABELS.get(slot, "contact"))


def _without_narrative(example: Example) -> Example:
    """Case reports label names and not diagnoses, so their long unlabelled lines would mislead."""
    if any(span.label == "disclosure" for span in example.spans) or len(example.text) < 1200:
        return example
    lines = (example.cut(*match.span()) for match in re.finditer(r".*\n?", example.text))
    kept = [line for line in lines if line.spans and len(line.text) < _LONG_LINE_CHARS]
    return join(kept) if kept else example
