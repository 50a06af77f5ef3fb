"""Tier 2: reads passages window by window, in batches, up to the first private span."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import regex

from tiers.base import Finding, Passage, Reading
from tiers.classifier.device import choose_device
from tiers.classifier.scorer import Mark, Scorer, join_marks
from tiers.classifier.second_reader import IGNORED_LABELS, TwoReaders
from tiers.classifier.windows import MARGIN_CHARS, REACH_CHARS, Window, windows
from tiers.normalise import PlainText, normalise
from tiers.readable import readable
from tiers.settings import ClassifierSettings

# Matched backwards from a span's start: the rest of its word, then earlier groups of a number.
_HEAD_OF_VALUE = regex.compile(
    r"""(?r) (?: \+?\(?[0-9]+\)?[ ](?=\(?[0-9]) )* [^\s"'`=:,;()<>\[\]{}|\u2e80-\uffff]*""",
    regex.VERBOSE,
)
# The same, from a name: a capital inside a sentence, which may be the given name to a surname.
_GIVEN_NAME = regex.compile(r"(?r)(?<=[\p{Ll}:,] )\p{Lu}\p{Ll}{1,20} ")
# The same, from an allowed value: the words that lead up to it, which a tagger takes with it.
# Letter case counts, since Al and An are names.
_LEAD_IN = regex.compile(
    r"(?r)[ ,;:(<]{0,3}(?:(?<!\S)(?:at|on|or|and|to|via|[Tt]el|à|au|ou|al|en|an|unter|oder)[.:]? )?"
)


class _Piece(NamedTuple):
    window: Window
    plain: PlainText
    encoded: Any


class Classifier:
    reach = REACH_CHARS

    def __init__(self, scorer: Scorer[Any], high: float, batch_size: int = 1) -> None:
        self._scorer = scorer
        self._batch_size = batch_size
        self._high = high

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        readers = [_Reader(passage, self._high) for passage in passages]
        active, share = readers, 1
        while active:
            batch = [
                (reader, piece)
                for reader in active
                for window in islice(reader.unread, share)
                for piece in self._pieces(window)
            ]
            scored = self._scorer.score(
                [piece.encoded for _, piece in batch], [reader.low for reader, _ in batch]
            )
            for (reader, piece), marks in zip(batch, scored, strict=True):
                reader.take(piece, marks)
            # A passage drops out after the round that finds a private span, so rounds start small.
            active = [r for r in dict.fromkeys(reader for reader, _ in batch) if not r.private]
            share = max(1, min(2 * share, self._batch_size // (len(active) or 1)))
        return [Reading(reader.private, tuple(reader.doubts)) for reader in readers]

    def _pieces(self, window: Window) -> Iterator[_Piece]:
        plain = normalise(window.text)
        if (encoded := self._scorer.encode(readable(plain.text))) is not None:
            yield _Piece(window, plain, encoded)
        elif len(window.text) == 1:
            raise ValueError("Tier 2's model cannot take in a single character")
        else:
            for half in window.halves():
                if half.core:
                    yield from self._pieces(half)


@dataclass(eq=False)
class _Reader:
    """One passage's progress."""

    passage: Passage
    high: float
    private: Finding | None = None
    doubts: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.low = min(self.passage.low, self.high)
        # A window is skipped only if its right margin, too, lies in the promoted prefix. One is
        # read if its left margin starts before `stop`, since a span can start there.
        start = max(0, self.passage.start - MARGIN_CHARS)
        stop = self.passage.stop and self.passage.stop + MARGIN_CHARS
        self.unread = windows(self.passage.text, start, stop)
        self._allowed = [(self._lead_in(start), end) for start, end in self.passage.allowed]

    def _lead_in(self, value_start: int) -> int:
        match = _LEAD_IN.match(self.passage.text, 0, value_start)
        return match.start() if match else value_start

    def take(self, piece: _Piece, marks: Sequence[Mark]) -> None:
        window, plain = piece.window, piece.plain
        for span in join_marks([mark for mark in marks if not self._is_allowed(piece, mark)]):
            start, end = plain.original_span(_value_start(plain.text, span), span.end)
            if self.private or start >= window.core.stop:
                return
            if span.score >= self.low and end > window.core.start:
                start = max(start, window.core.start - MARGIN_CHARS)
                finding = Finding(window.offset + start, window.offset + end, 2, span.label)
                self._note(finding, span.score)

    def _is_allowed(self, piece: _Piece, mark: Mark) -> bool:
        start, end = (piece.window.offset + at for at in piece.plain.original_span(*mark[:2]))
        position = bisect_right(self._allowed, start, key=lambda span: span[0])
        # A token often takes the full stop or the bracket after a value with it.
        return bool(position) and end <= self._allowed[position - 1][1] + (end - start > 1)

    def _note(self, finding: Finding, score: float) -> None:
        # Two windows can both see a span that lies across their border.
        while self.doubts and self.doubts[-1].start >= finding.start:
            end = max(finding.end, self.doubts.pop().end)
            finding = Finding(finding.start, end, 2, finding.reason)
        if score >= self.high:
            self.private = finding
        else:
            self.doubts.append(finding)


def _value_start(text: str, span: Mark) -> int:
    """A prober must not be able to confirm the first characters of a value."""
    head = _HEAD_OF_VALUE.match(text, 0, span.start + 1)
    start = min(head.start(), span.start) if head else span.start
    is_one_name = span.label == "name" and text[start : span.end].isalpha()
    given = _GIVEN_NAME.match(text, 0, start) if is_one_name else None
    return given.start() if given else start


def load_classifier(settings: ClassifierSettings) -> Classifier:
    """Downloads the models if they are not cached. Cached ones are loaded without the network."""
    scorer = _first_reader(settings)
    wanted = settings.second_reader
    if wanted == "auto":
        wanted = settings.is_own_model and choose_device(settings.device) != "cpu"
    if wanted:
        from tiers.classifier.hub_model import HubScorer

        second = HubScorer(settings.second_model, settings, "tier2.second_model", IGNORED_LABELS)
        scorer = TwoReaders(scorer, second)
    return Classifier(scorer, settings.high, settings.batch_size)


def _first_reader(settings: ClassifierSettings) -> Scorer[Any]:
    if settings.is_own_model:
        from tiers.classifier.encoder.scorer import EncoderScorer

        return EncoderScorer(settings)
    if settings.prompted:
        from tiers.classifier.prompted_model import PromptedScorer

        return PromptedScorer(settings)
    from tiers.classifier.hub_model import HubScorer

    return HubScorer(str(settings.model), settings, "tier2.model")
