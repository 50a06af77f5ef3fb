"""Installs a client with npm or pip, under their own settings, and runs none of its code."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from safekv.capture.client import Client
from safekv.errors import UserError

# Building a source package, or one from git, would run its code.
_PIP_INSTALL = ("install", "--quiet", "--no-input", "--only-binary=:all:")
_NPM_INSTALL = ("install", "--ignore-scripts", "--allow-git=none", "--engine-strict", "--no-audit")
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")


def find_release(client: Client, version: str | None) -> str:
    """The registry's own name for `version`, or its newest release."""
    if client.registry == "npm":
        wanted = f"{client.package}@{version or 'latest'}"
        found = json.loads(_output("npm", "view", "--json", wanted, "version") or "[]")
        if not found:
            raise UserError(f"npm has no {wanted}")
        return found if isinstance(found, str) else max(found, key=release_order)
    wanted = f"{client.package}=={version}" if version else client.package
    only_ask = ("--dry-run", "--no-deps", "--ignore-installed", "--report=-")
    [found] = json.loads(_output(*_PIP, *_PIP_INSTALL, *only_ask, wanted))["install"]
    return str(found["metadata"]["version"])


def release_order(version: str) -> tuple[list[int], bool]:
    """A key that sorts 1.9.0 before 1.10.0-beta, and that before 1.10.0."""
    suffix = version.lstrip("0123456789.")
    return [int(n) for n in version.removesuffix(suffix).split(".") if n], not suffix


def install(client: Client, version: str, folder: Path) -> None:
    if client.registry == "npm":
        folder.mkdir()
        _output("npm", *_NPM_INSTALL, f"--prefix={folder}", f"{client.package}@{version}")
    else:
        venv.create(folder, symlinks=True)
        _output(*_PIP, f"--python={folder}", *_PIP_INSTALL, f"{client.package}=={version}")


def runtime_folders(client: Client) -> list[Path]:
    """Where the Node.js or the Python is that the client was installed for."""
    node = shutil.which("node") if client.registry == "npm" else None
    prefix = Path(node).resolve().parents[1] if node else Path(sys.base_prefix)
    return [prefix / name for name in ("bin", "lib", "lib64")]


def _output(*command: str) -> str:
    tool = "npm" if command[0] == "npm" else "pip"
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(f"this client needs {tool}: {error.strerror}") from None
    if done.returncode:
        raise UserError(f"{tool} failed:\n{done.stderr[-2000:].strip()}")
    return done.stdout
