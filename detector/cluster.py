"""Starts a private Ray, or joins a cluster, with all of Ray's outside contact switched off.

Ray reads some switches as it is imported, so nothing may import it before `ray_session` is entered.
"""

import logging
import os
import secrets
import site
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
_WATCH_SECONDS, _SILENT_SECONDS = 2, 60
_LONGEST_TEMP_PATH = 20
"""Ray keeps its sockets some 80 characters below it, and a socket's path ends at 107."""


def private_environment(home: Path) -> dict[str, str]:
    """For the processes of a Ray that stays on this machine. Prepares `home` for them."""
    # Unless it finds this file, every Ray head asks the cloud's metadata service where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").mkdir(mode=0o700, exist_ok=True)
    (home / ".ray" / "auth_token").touch(mode=0o600)
    (home / ".ray" / "auth_token").write_text(secrets.token_hex())
    return {
        **_QUIET,
        # Else Ray learns its own address by connecting to a public one, and listens there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "HOME": str(home),
        # Models and packages stay where the real home has them.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }


class RayWatch:
    """A driver does not outlive its node, but is not told of its death. So this asks."""

    def __init__(self) -> None:
        self._alive_at = time.monotonic()
        self._stopping = threading.Event()
        threading.Thread(target=self._ask, name="safekv-ray-watch", daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self._alive_at < _SILENT_SECONDS

    def stop(self) -> None:
        self._stopping.set()

    def _ask(self) -> None:
        import ray

        own = ray.get_runtime_context().get_node_id()
        while not self._stopping.wait(_WATCH_SECONDS):
            # With the head gone, the call hangs or fails, and the silence tells.
            with suppress(Exception):
                is_alive = any(node["Alive"] and node["NodeID"] == own for node in ray.nodes())
                self._alive_at = time.monotonic() if is_alive else float("-inf")


@contextmanager
def ray_session(address: str | None) -> Iterator[RayWatch]:
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its outside contact could be switched off")
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="skv", dir=parent, ignore_cleanup_errors=True) as home:
        os.environ |= _QUIET if address else private_environment(Path(home))
        import ray

        local: dict[str, Any] = {
            "include_dashboard": False,
            "object_store_memory": 80 * 2**20,
            "_temp_dir": home,
            "_system_config": {
                "automatic_object_spilling_enabled": False,
                "enable_metrics_collection": False,
                # By default a busy engine would starve the tiers, just when sharing helps most.
                "worker_niceness": 0,
            },
        }
        try:
            ray.init(address or "local", logging_level=logging.ERROR, **({} if address else local))
        except Exception as error:  # A start that times out raises nothing narrower.
            cause = str(error).strip().partition("\n")[0]
            raise OSError(f"Ray cannot be {'joined' if address else 'started'}: {cause}") from None
        watch = RayWatch()
        try:
            yield watch
        finally:
            watch.stop()
            ray.shutdown()
