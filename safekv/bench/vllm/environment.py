"""Finds the Python that has vLLM, which seldom shares an environment with the detector."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

from safekv.errors import UserError

SCHEDULER = "serving_hooks.vllm.SafeKVScheduler"
SWITCHABLE_SCHEDULER = f"{__package__}.unpinned.SafeKVScheduler"
UNPINNED_VARIABLE = "BENCH_UNPINNED_FILE"
"""That scheduler stops pinning once the file that this variable names exists."""

_CHECKOUT = Path(__file__).resolve().parents[3]
_INSTALLER = _CHECKOUT / "tests/vllm/install.sh"


def find_python(kind: Literal["server", "contract"]) -> str:
    """A `server` runs a model. For `contract`, the scheduler alone has to load."""
    if named := os.environ.get("SAFEKV_VLLM_PYTHON"):
        if not os.access(named, os.X_OK):
            raise UserError(f"SAFEKV_VLLM_PYTHON names {named}, which is not a program")
        return named
    if importlib.util.find_spec("vllm"):
        return sys.executable
    if not _INSTALLER.exists():
        raise UserError(
            "this needs vLLM. Set SAFEKV_VLLM_PYTHON to a Python that has vLLM and SafeKV, or run "
            "it in a clone of SafeKV, which builds one."
        )
    if subprocess.run([_INSTALLER, kind], env=os.environ | {"PYTHON": sys.executable}).returncode:
        raise UserError(f"`{_INSTALLER} {kind}` could not build vLLM's environment")
    return str(_CHECKOUT / f".venv-vllm-{kind}/bin/python")


def variables() -> dict[str, str]:
    """For a process that imports vLLM, which would otherwise contact outside addresses."""
    chosen = os.environ | {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    # vLLM's processes would each compile it again, which triples the time to start.
    chosen.pop("PYTHONDONTWRITEBYTECODE", None)
    if _INSTALLER.exists():
        chosen["PYTHONPATH"] = str(_CHECKOUT)
    return chosen
