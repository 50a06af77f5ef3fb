"""The file of trained weights: safetensors in half precision, with its format in the header."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from configs.yaml_file import FileError
from tiers.classifier.encoder.base_model import SMALL, Weights

SHIPPED = Path(__file__).with_name("weights.safetensors")
LABELS = ("clear", "name", "contact", "identifier", "secret", "disclosure")
SKIM_WIDTH = 128
SKIM_DILATIONS = (1, 2, 4, 8)
"""The skim is a stack of convolutions. It reads every token, at a tenth of the screen's cost."""
SCREEN_LAYERS = 2
"""After this many layers a first head scores what the skim suspects."""

_HEADER = {"format": "safekv-tier2", "version": "5", "base": str(SMALL)}
_READABLE = [_HEADER | {"version": version} for version in "345"]
_UNUSED = "review."
"""Version 4 also holds a second network, under this prefix."""


def read_weights(path: Path) -> Weights:
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if {key: header.get(key) for key in _HEADER} not in _READABLE:
                raise FileError(f"{path}: not weights from `safekv train`, or of another version")
            names = [name for name in file.keys() if not name.startswith(_UNUSED)]  # noqa: SIM118
            weights = {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (OSError, SafetensorError) as error:
        raise FileError(f"{path}: cannot read the weights: {error}") from None
    if not weights:  # In torch that would give an untrained network, which clears everything.
        raise FileError(f"{path}: holds no weights for the stages")
    return weights


def write_weights(path: Path, weights: Weights) -> None:
    partial = path.with_name(f"{path.name}.partial")
    halved = {name: array.astype(np.float16) for name, array in weights.items()}
    partial.write_bytes(save(halved, _HEADER))
    partial.replace(path)
