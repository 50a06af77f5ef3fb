"""The hub encoder whose tokenizer and word embeddings the model uses unchanged."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray

from tiers.yaml_file import FileError

REPOSITORY = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
WIDTH = 384
HEADS = 12
NORM_EPSILON = 1e-12


def base_file(name: str) -> Path:
    """A cached file is found without the network."""
    cached = try_to_load_from_cache(REPOSITORY, name, revision=REVISION)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
    except Exception as error:  # The hub's client passes on the errors of its HTTP library.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise FileError(f"tier2: cannot download {name} of {REPOSITORY}: {cause}") from None


def word_embeddings() -> NDArray[np.float32]:
    """Mapped, not read: replicas share the table's 384 MB, and load only the rows they meet."""
    path = base_file("model.safetensors")
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        table = json.loads(file.read(header_bytes))["embeddings.word_embeddings.weight"]
    offset = 8 + header_bytes + table["data_offsets"][0]
    return np.asarray(np.memmap(path, np.float32, "r", offset, tuple(table["shape"])))
