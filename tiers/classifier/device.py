"""Chooses between CPU and GPU, without the seconds that importing torch takes where it can."""

import ctypes
import os

from configs.yaml_file import FileError


def choose_device(setting: str) -> str:
    """`cpu`, `cuda` or `cuda:N`."""
    if setting == "cpu" or (setting == "auto" and not _has_driver()):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda" if setting == "auto" else setting
    if setting != "auto":
        raise FileError(f"tier2.device: {setting} was asked for, but torch finds no GPU")
    return "cpu"


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
