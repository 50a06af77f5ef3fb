"""Loads a model's parts from Hugging Face. A cached one needs no network."""

from typing import Any

_FEWEST_WORDS = 64


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader` is one of transformers' Auto classes. Raises `ValueError` with the cause."""
    for is_local in (True, False):
        try:
            part = loader.from_pretrained(
                name, local_files_only=is_local, trust_remote_code=False, **options
            )
        except Exception as error:  # Each file format has errors of its own.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            continue
        # With only the model's configuration cached, transformers makes up an empty tokenizer.
        if not hasattr(part, "get_vocab") or len(part) >= _FEWEST_WORDS:
            return part
        cause = "its tokenizer has no vocabulary"
    raise ValueError(f"cannot load the model {name}: {cause}")
