"""Any Hugging Face token classifier as Tier 2's model or its second reader."""

import re
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
import torch
import transformers

from configs.yaml_file import FileError
from tiers.classifier.device import choose_device
from tiers.classifier.scorer import EDGE_SHARE, Mark, batches
from tiers.classifier.stopwatch import in_model
from tiers.settings import ClassifierSettings

_FEWEST_WORDS = 64
_HARMLESS_LABELS = {"o", "misc", "org", "loc"}
"""General-purpose taggers also mark products, firms and countries, which identify nobody."""


def load_pretrained(
    loader: Any, name: str, settings: ClassifierSettings, setting: str = "tier2.model"
) -> tuple[Any, Any]:
    """The model, on its device, and its tokenizer. Errors name `setting`."""
    torch.set_num_threads(settings.threads)
    device = choose_device(settings.device)
    # On a GPU, the precision that it was saved in: one made for bf16 can overflow in fp16.
    precision = torch.float32 if device == "cpu" else "auto"
    model = from_pretrained(loader, name, setting, dtype=precision).to(device).eval()
    return model, from_pretrained(transformers.AutoTokenizer, name, setting)


def from_pretrained(loader: Any, name: str, setting: str, **options: Any) -> Any:
    """The cache comes first: left to itself, transformers asks the hub about every file."""
    transformers.logging.disable_progress_bar()
    for is_local in (True, False):
        try:
            part = loader.from_pretrained(name, local_files_only=is_local, **options)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            continue
        # Without its files transformers makes up an empty tokenizer, to which all text is clean.
        if not hasattr(part, "get_vocab") or len(part) >= _FEWEST_WORDS:
            return part
        cause = "its tokenizer has no vocabulary"
    raise FileError(f"{setting}: cannot load {name}: {cause}")


class HubScorer:
    def __init__(
        self, name: str, settings: ClassifierSettings, setting: str, ignored: Set[str] = frozenset()
    ) -> None:
        loader = transformers.AutoModelForTokenClassification
        self._model, self._tokenizer = load_pretrained(loader, name, settings, setting)
        self._batch_size = settings.batch_size
        config = self._model.config
        # RoBERTa and its kin reserve two positions.
        positions = getattr(config, "max_position_embeddings", 512) - 2
        self._max_tokens = min(self._tokenizer.model_max_length, positions)
        names = (config.id2label[number].lower() for number in range(config.num_labels))
        self._labels = [re.sub(r"^[bieslu]-", "", name) for name in names]
        private = [label not in _HARMLESS_LABELS | ignored for label in self._labels]
        self._is_private = torch.tensor(private, device=self._model.device)

    def encode(self, text: str) -> str | None:
        token_ids = self._tokenizer(text, verbose=False)["input_ids"]
        return text if len(token_ids) <= self._max_tokens else None

    def score(self, texts: Sequence[str], lows: Sequence[float]) -> list[list[Mark]]:
        marks: dict[int, list[Mark]] = {}
        for batch in batches(texts, self._batch_size):
            floors = [lows[number] * EDGE_SHARE for number in batch]
            marks.update(zip(batch, self._score([texts[n] for n in batch], floors), strict=True))
        return [marks[number] for number in range(len(texts))]

    @torch.inference_mode()
    def _score(self, texts: list[str], floors: list[float]) -> list[list[Mark]]:
        inputs = self._tokenizer(texts, padding=True, return_offsets_mapping=True)
        offsets = inputs.pop("offset_mapping")
        tensors = {name: torch.from_numpy(np.array(rows)) for name, rows in inputs.items()}
        with in_model:
            on_device = {name: one.to(self._model.device) for name, one in tensors.items()}
            logits = self._model(**on_device).logits.float()
            private = (logits.softmax(-1) * self._is_private).cpu().numpy()
        # An overflow in half precision must not read as clear.
        scores, labels = np.nan_to_num(private.sum(-1), nan=1), private.argmax(-1)
        marks: list[list[Mark]] = [[] for _ in texts]
        for row, token in np.argwhere(scores >= np.array(floors)[:, None]):
            start, end = offsets[row][token]
            if end > start:
                label = self._labels[labels[row, token]]
                marks[row].append(Mark(start, end, float(scores[row, token]), label))
        return marks
