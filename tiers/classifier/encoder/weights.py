"""The file of trained weights: safetensors in half precision, with its format in the header."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from configs.yaml_file import FileError
from tiers.classifier.encoder.base_model import LARGE, SMALL, Weights

SHIPPED = Path(__file__).with_name("weights.safetensors")
LABELS = ("clear", "name", "contact", "identifier", "secret", "disclosure")
SKIM_WIDTH = 128
SKIM_DILATIONS = (1, 2, 4, 8)
"""The skim is a stack of convolutions. It reads every token, at a tenth of the screen's cost."""
SCREEN_LAYERS = 2
"""After this many layers a first head scores what the skim suspects."""
REVIEW_RANK = 8
"""Of the changes to the reviewer's matrices. The file holds these, and the hub the matrices."""

_REVIEW = "review."
_HEADER_BEFORE_REVIEWERS = {"format": "safekv-tier2", "version": "3", "base": str(SMALL)}
_HEADER = _HEADER_BEFORE_REVIEWERS | {"version": "4", "review_base": str(LARGE)}


class ModelWeights(NamedTuple):
    stages: Weights
    reviewer: Weights
    """Empty for a model without one."""


def read_weights(path: Path) -> ModelWeights:
    try:
        with safe_open(path, "numpy") as file:
            if file.metadata() not in (_HEADER, _HEADER_BEFORE_REVIEWERS):
                raise FileError(f"{path}: not weights from `safekv train`, or of another version")
            names = file.keys()
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (OSError, SafetensorError) as error:
        raise FileError(f"{path}: cannot read the weights: {error}") from None
    reviewer = {n.removeprefix(_REVIEW): tensors.pop(n) for n in names if n.startswith(_REVIEW)}
    if not tensors:  # In torch that would give an untrained network, which clears everything.
        raise FileError(f"{path}: holds no weights for the stages")
    return ModelWeights(tensors, reviewer)


def write_weights(path: Path, weights: ModelWeights) -> None:
    partial = path.with_name(f"{path.name}.partial")
    tensors = weights.stages | {_REVIEW + name: array for name, array in weights.reviewer.items()}
    halved = {name: array.astype(np.float16) for name, array in tensors.items()}
    partial.write_bytes(save(halved, _HEADER))
    partial.replace(path)
