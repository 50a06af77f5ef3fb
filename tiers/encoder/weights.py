"""The file of trained weights: safetensors in half precision, with its format in the header."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tiers.encoder.base_model import REPOSITORY, REVISION
from tiers.yaml_file import FileError

SHIPPED = Path(__file__).with_name("weights.safetensors")
LABELS = ("clear", "name", "contact", "identifier", "secret", "disclosure")
SKIM_WIDTH = 128
SKIM_DILATIONS = (1, 2, 4, 8)
"""The skim is a stack of convolutions. It reads every token, at a tenth of the screen's cost."""
NUM_LAYERS = 6
SCREEN_LAYERS = 2
"""After this many layers a first head scores what the skim suspects."""

Weights = dict[str, NDArray[np.float32]]
_HEADER = {"format": "safekv-tier2", "version": "3", "base": f"{REPOSITORY}@{REVISION}"}


def read_weights(path: Path) -> Weights:
    try:
        with safe_open(path, "numpy") as file:
            if file.metadata() != _HEADER:
                raise FileError(f"{path}: not weights from `safekv train`, or of another version")
            names = file.keys()
            return {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (OSError, SafetensorError) as error:
        raise FileError(f"{path}: cannot read the weights: {error}") from None


def write_weights(path: Path, weights: Weights) -> None:
    partial = path.with_name(f"{path.name}.partial")
    halved = {name: array.astype(np.float16) for name, array in weights.items()}
    partial.write_bytes(save(halved, _HEADER))
    partial.replace(path)
