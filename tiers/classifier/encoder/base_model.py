"""The hub encoder that the model builds on."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray

from configs.yaml_file import FileError

HEADS = 12
Weights = dict[str, NDArray[np.float32]]

_HUB_NAMES = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


@dataclass(frozen=True, slots=True)
class HubEncoder:
    repository: str
    revision: str
    width: int
    num_layers: int
    """How many of its layers are used."""
    norm_epsilon: float

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}"

    def file(self, name: str) -> Path:
        """A cached file is found without the network."""
        cached = try_to_load_from_cache(self.repository, name, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        try:
            return Path(hf_hub_download(self.repository, name, revision=self.revision))
        except Exception as error:  # The hub's client passes on the errors of its HTTP library.
            cause = str(error).partition("\n")[0] or type(error).__name__
            message = f"tier2: cannot download {name} of {self.repository}: {cause}"
            raise FileError(message) from None

    def word_embeddings(self) -> NDArray[np.float32]:
        return self._tensors()["embeddings.word_embeddings.weight"]

    def weights(self, num_positions: int) -> Weights:
        """All but the word embeddings, under the names that `network.py` gives them."""
        hub = self._tensors()
        positions = hub["embeddings.position_embeddings.weight"]
        segment = hub["embeddings.token_type_embeddings.weight"][0]
        weights = {"positions.weight": positions[:num_positions] + segment}
        for part in ("weight", "bias"):
            weights[f"norm.{part}"] = hub[f"embeddings.LayerNorm.{part}"]
            for n in range(self.num_layers):
                layer = f"encoder.layer.{n}"
                qkv = [hub[f"{layer}.attention.self.{x}.{part}"] for x in ("query", "key", "value")]
                weights[f"layers.{n}.qkv.{part}"] = np.concatenate(qkv)
                for ours, theirs in _HUB_NAMES.items():
                    weights[f"layers.{n}.{ours}.{part}"] = hub[f"{layer}.{theirs}.{part}"]
        return weights

    def _tensors(self) -> Weights:
        """Mapped, not read: replicas share the word embeddings, and load the rows they meet."""
        file = np.asarray(np.memmap(self.file("model.safetensors"), np.uint8, "r"))
        header_end = 8 + int.from_bytes(file[:8].tobytes(), "little")
        return {
            name: file[header_end:][slice(*entry["data_offsets"])]
            .view(np.float32)
            .reshape(entry["shape"])
            for name, entry in json.loads(file[8:header_end].tobytes()).items()
            if entry.get("dtype") == "F32"
        }


SMALL = HubEncoder(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    width=384,
    num_layers=6,
    norm_epsilon=1e-12,
)
