"""Tells whether Tier 2 is still the one that gave a stored verdict, without loading a model."""

import hashlib
from pathlib import Path

from configs.yaml_file import FileError
from tiers.classifier.encoder.weights import SHIPPED
from tiers.settings import ClassifierSettings


def classifier_fingerprint(settings: ClassifierSettings) -> str:
    """Changes with the weights file and with any setting that can move a verdict.

    A Hugging Face model counts by its name.
    """
    digest = hashlib.sha256(settings.model_dump_json(exclude={"threads", "batch_size"}).encode())
    if settings.is_own_model:
        path = Path(settings.model or SHIPPED)
        try:
            digest.update(path.read_bytes())
        except OSError as error:
            raise FileError(f"{path}: cannot read the weights: {error.strerror}") from None
    return digest.hexdigest()[:16]
