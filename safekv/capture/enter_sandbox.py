"""The first process in a sandbox's namespaces. It prepares them, and then becomes the program.

It is run as a script, so it imports the standard library alone. Its one argument is the plan that
sandbox.py writes.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# If root runs the capture, the program owns these files.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")


def main(plan: dict[str, Any]) -> None:
    socket.sethostname(f"{plan['user']}-pc")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    folder = Path(plan["folder"])
    if plan["visible"] is None:
        _run("mount", "--bind", folder / "passwd", "/etc/passwd")
    else:
        _change_root(folder, plan["home"], plan["visible"])
    os.chdir(plan["work"])
    # A socket stays in the network in which it was made, whoever accepts its connections.
    with (
        socket.socket(fileno=plan["channel"]) as channel,
        socket.create_server(("127.0.0.1", plan["port"])) as listener,
    ):
        socket.send_fds(channel, [b"."], [listener.fileno()])
    # As an ordinary user of a second namespace, the program can undo none of the above.
    as_user = [plan["unshare"], f"--map-user={plan['uid']}", f"--map-group={plan['uid']}", "--"]
    os.execve(as_user[0], [*as_user, *plan["command"]], plan["variables"])


def _change_root(folder: Path, home: str, visible: list[str]) -> None:
    """To an empty file system, with the home and, read-only, the paths in `visible`."""
    root = folder / "root"
    root.mkdir()
    _run("mount", "-t", "tmpfs", "root", root)
    for name in ("tmp", "dev/shm"):
        (root / name).mkdir(parents=True)
    (root / "dev/fd").symlink_to("/proc/self/fd")
    for path in ("/proc", *(f"/dev/{name}" for name in _DEVICES)):
        _bind(path, root, path)
    for path in filter(os.path.exists, dict.fromkeys([*visible, *_KERNEL_SETTINGS])):
        _run("mount", "-o", "remount,bind,ro", _bind(path, root, path))
    _bind(folder / "passwd", root, "/etc/passwd")
    _bind(folder / "home", root, home)
    os.chdir(root)
    _run("pivot_root", ".", ".")
    _run("umount", "--lazy", "--no-canonicalize", ".")


def _bind(source: str | Path, root: Path, path: str) -> Path:
    target = root / path.lstrip("/")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        (target.mkdir if Path(source).is_dir() else target.touch)()
    _run("mount", "--rbind", source, target)
    return target


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
