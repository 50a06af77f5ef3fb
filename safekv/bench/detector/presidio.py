"""Presidio, as a rival for the detector benchmark. It comes with the `bench` extra."""

from typing import Any

import spacy
import tldextract
from presidio_analyzer import AnalyzerEngine, PatternRecognizer
from presidio_analyzer.nlp_engine import NlpEngineProvider

from safekv.errors import UserError

_GENERAL_ENTITIES = {"DATE_TIME", "LOCATION", "URL", "NRP", "ORGANIZATION"}
_LEAST_TUNED_SCORE = 0.3


class Presidio:
    def __init__(self, model: str) -> None:
        # Left alone, tldextract downloads the public suffix list, and Presidio its spaCy model.
        offline = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
        tldextract.extract = tldextract.tldextract.TLD_EXTRACTOR = offline
        if not spacy.util.is_package(model):
            raise UserError(f"Presidio needs a spaCy model: python -m spacy download {model}")
        models = [{"lang_code": "en", "model_name": model}]
        provider = NlpEngineProvider(
            nlp_configuration={"nlp_engine_name": "spacy", "models": models}
        )
        self._engine = AnalyzerEngine(nlp_engine=provider.create_engine())
        recognizers = self._engine.get_recognizers("en")
        self._patterns = [one for one in recognizers if isinstance(one, PatternRecognizer)]

    def analyse(self, text: str) -> list[Any]:
        return list(self._engine.analyze(text, "en"))

    def match_patterns(self, text: str) -> None:
        """Its regular expressions and checksums alone: no spaCy, and no phone number library."""
        for recognizer in self._patterns:
            recognizer.analyze(text, recognizer.supported_entities)

    def boundaries(self, text: str) -> tuple[int | None, int | None]:
        """With every entity, and without dates, places, URLs, groups and low scores."""
        found = self.analyse(text)
        tuned = [
            one
            for one in found
            if one.entity_type not in _GENERAL_ENTITIES and one.score >= _LEAST_TUNED_SCORE
        ]
        every, personal = (
            min((one.start for one in part), default=None) for part in (found, tuned)
        )
        return every, personal
