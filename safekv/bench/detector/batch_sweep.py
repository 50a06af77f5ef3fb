"""Tier 2's speed on one device at each batch size, and the share of its time outside the model."""

import time
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from tiers.base import Passage
from tiers.classifier.reader import load_classifier
from tiers.classifier.stopwatch import in_model
from tiers.settings import ClassifierSettings


def sweep_batches(
    passages: Sequence[Passage], settings: ClassifierSettings, sizes: Sequence[int], seconds: float
) -> dict[str, dict[str, Any]]:
    """Each size gets `seconds` of wall time, or one pass over `passages` if that takes longer."""
    figures = {}
    for size in sizes:
        # With `high` at its top, a false alarm is only a doubt, and reading goes on.
        classifier = load_classifier(settings.model_copy(update={"batch_size": size, "high": 1}))
        classifier.read(passages[:1])
        one_pass = list(islice(cycle(passages), max(size, len(passages))))
        num_chars, began, model_before = 0, time.perf_counter(), in_model.seconds
        while (spent := time.perf_counter() - began) < seconds:
            for passage, reading in zip(one_pass, classifier.read(one_pass), strict=True):
                num_chars += reading.private.start if reading.private else len(passage.text)
        figures[str(size)] = {
            "chars_per_second": round(num_chars / spent),
            "outside_model": 1 - (in_model.seconds - model_before) / spent,
        }
    return figures


def device_name(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    return torch.cuda.get_device_name(device)
