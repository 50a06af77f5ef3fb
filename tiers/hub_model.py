"""Any Hugging Face token classifier as Tier 2's model."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from tiers.classifier import Mark
from tiers.normalise import normalise
from tiers.settings import ClassifierSettings
from tiers.yaml_file import FileError

BATCH_SIZE = 16
_HARMLESS_LABELS = {"o", "misc", "org", "loc"}
"""General-purpose taggers also mark products, firms and countries, which identify nobody."""
_NOISE = re.compile(r"<\|\w{1,24}\|>(?:system|user|assistant|tool)?|(\D{1,4}?)\1{7,}")


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """The cache comes first: left to itself, transformers asks the hub about every file."""
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, local_files_only=True, **options)
    except (OSError, ValueError):
        pass
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise FileError(f"tier2.model: cannot load {name}: {str(error).splitlines()[0]}") from None


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if setting != "cpu" and not torch.cuda.is_available():
        raise FileError(f"tier2.device: {setting} was asked for, but torch finds no GPU")
    return torch.device(setting)


class HubScorer:
    def __init__(self, settings: ClassifierSettings) -> None:
        torch.set_num_threads(settings.threads)
        self._device = choose_device(settings.device)
        dtype = torch.float16 if self._device.type == "cuda" else torch.float32
        loader = transformers.AutoModelForTokenClassification
        self._model = from_pretrained(loader, settings.model, dtype=dtype).to(self._device).eval()
        self._tokenizer = from_pretrained(transformers.AutoTokenizer, settings.model)
        config = self._model.config
        # RoBERTa and its kin reserve two positions.
        positions = getattr(config, "max_position_embeddings", 512) - 2
        self._max_tokens = min(self._tokenizer.model_max_length, positions)
        names = (config.id2label[number].lower() for number in range(config.num_labels))
        self._labels = [re.sub(r"^[bieslu]-", "", name) for name in names]
        private = [label not in _HARMLESS_LABELS for label in self._labels]
        self._is_private = torch.tensor(private, device=self._device)

    def fits(self, text: str) -> bool:
        token_ids = self._tokenizer(_readable(normalise(text).text), verbose=False)["input_ids"]
        return bool(len(token_ids) <= self._max_tokens)

    def score(self, texts: Sequence[str], floor: float) -> list[list[Mark]]:
        # Texts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        marks: dict[int, list[Mark]] = {}
        for first in range(0, len(order), BATCH_SIZE):
            batch = order[first : first + BATCH_SIZE]
            marks.update(zip(batch, self._score([texts[n] for n in batch], floor), strict=True))
        return [marks[number] for number in range(len(texts))]

    @torch.inference_mode()
    def _score(self, texts: Sequence[str], floor: float) -> list[list[Mark]]:
        plain = [normalise(text) for text in texts]
        inputs = self._tokenizer(
            [_readable(one.text) for one in plain],
            padding=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        offsets = inputs.pop("offset_mapping").tolist()
        logits = self._model(**inputs.to(self._device)).logits.float()
        private = logits.softmax(-1) * self._is_private
        # An overflow in half precision must not read as clear.
        scores, labels = private.sum(-1).nan_to_num(1).tolist(), private.argmax(-1).tolist()
        return [
            [
                Mark(*one.original_span(start, end), score, self._labels[label])
                for (start, end), score, label in zip(*tokens, strict=True)
                if score >= floor and end > start
            ]
            for one, *tokens in zip(plain, offsets, scores, labels, strict=True)
        ]


def _readable(text: str) -> str:
    """A tagger takes chat markers for names, and a long repetition blinds it to real ones."""
    return _NOISE.sub(lambda match: " " * len(match[0]), text)
