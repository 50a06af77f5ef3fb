"""Starts a program as a made-up user, in a clean home, with one endpoint as its whole network."""

import json
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safekv.capture.client import Program
from safekv.errors import UserError

_NAMESPACES = (
    "--map-root-user",
    "--net",
    "--ipc",
    "--uts",
    "--pid",
    "--mount-proc",
    "--kill-child",
)
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_SYSTEM_FILES = (
    *(f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/usr/local/bin", "/usr/local/lib"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release", "/etc/ssl/certs"),
)
_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}


@dataclass(frozen=True)
class User:
    """What differs from one tenant to the next."""

    name: str
    uid: int
    project: str
    time_zone: str
    question: str


@dataclass(frozen=True)
class Installed:
    """Someone else's code. In the sandbox it sees these folders and the system's programs alone."""

    folder: Path
    runtime: Sequence[Path]


@dataclass(frozen=True)
class Run:
    process: subprocess.Popen[bytes]
    listener: socket.socket
    """Where its requests arrive."""
    log: Path

    def last_output(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 2000))
            text = file.read().decode(errors="replace")
        # Control characters would let the program drive the operator's terminal.
        return re.sub(r"\x1b\[[\d;?]*\w|[\x00-\x09\x0b-\x1f\x7f-\x9f]", "", text).strip()


class NoSandbox(UserError):
    """This system allows no sandbox. The program was not started."""


@contextmanager
def started(
    program: Program,
    user: User,
    model: str,
    installed: Installed | None,
    *,
    sandbox: bool = True,
    terminal: bool = False,
) -> Iterator[Run]:
    """Leaving the block ends the program and its children, and deletes the home."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        real_home = folder / "home"
        home = Path("/home", user.name) if sandbox and installed else real_home
        (real_home / user.project).mkdir(parents=True)
        search_path = os.environ.get("PATH", _SYSTEM_PATH)
        if installed:
            # Some clients name their own folder in the prompt, so it must differ between runs too.
            installed.folder.rename(real_home / ".client")
            stack.callback((real_home / ".client").rename, installed.folder)
            search_path = f"{installed.runtime[0]}:{_SYSTEM_PATH}"
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = listener.getsockname()[1]
        program = _filled(program, user, model, home, port)
        for file in program.files:
            (real_home / file.path).parent.mkdir(parents=True, exist_ok=True)
            (real_home / file.path).write_text(file.text)
        variables = {"PATH": search_path, "HOME": str(home), "PWD": str(home / user.project)}
        variables |= {"USER": user.name, "LOGNAME": user.name, "TZ": user.time_zone}
        variables |= {"SHELL": "/bin/bash", "LANG": "C.UTF-8", "TERM": "xterm-256color"}
        variables |= dict(line.split("=", 1) for line in program.variables)

        log, work = folder / "log", home / user.project
        streams = stack.enter_context((_terminal if terminal else _plain_streams)(log))
        if not sandbox:
            process = stack.enter_context(
                _process(program.command, cwd=work, env=variables, **streams)
            )
            yield Run(process, listener, log)
            return
        if not (unshare := shutil.which("unshare", path=_SYSTEM_PATH)):
            raise NoSandbox("the sandbox needs Linux and its `unshare`")
        (folder / "passwd").write_text(f"{user.name}:x:{user.uid}:{user.uid}::{home}:/bin/bash\n")
        ours, theirs = map(stack.enter_context, socket.socketpair())
        plan = {
            "folder": str(folder),
            "visible": [*_SYSTEM_FILES, *map(str, installed.runtime)] if installed else None,
            "user": user.name,
            "uid": user.uid,
            "home": str(home),
            "work": str(work),
            "port": port,
            "channel": theirs.fileno(),
            "unshare": unshare,
            "command": program.command,
            "variables": variables,
        }
        script = str(Path(__file__).with_name("enter_sandbox.py"))
        command = [unshare, *_NAMESPACES, sys.executable, "-IS", script, json.dumps(plan)]
        process = stack.enter_context(
            _process(command, env={"PATH": _SYSTEM_PATH}, pass_fds=[theirs.fileno()], **streams)
        )
        theirs.close()
        if not (received := socket.recv_fds(ours, 1, 1)[1]):
            process.wait()
            cause = Run(process, listener, log).last_output()
            raise NoSandbox(f"this system allows no sandbox ({cause})")
        yield Run(process, stack.enter_context(socket.socket(fileno=received[0])), log)


def _filled(program: Program, user: User, model: str, home: Path, port: int) -> Program:
    """With values in place of its placeholders. Other braces stay, as in JSON."""
    values = {
        "url": f"http://127.0.0.1:{port}",
        "model": model,
        "question": user.question,
        "client": str(home / ".client"),
        "work": str(home / user.project),
        "platform": f"{sys.platform}-{_PROCESSORS.get(platform.machine(), platform.machine())}",
    }

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

    return Program(
        command=tuple(map(fill, program.command)),
        variables=tuple(map(fill, program.variables)),
        files=tuple(file.model_copy(update={"text": fill(file.text)}) for file in program.files),
    )


@contextmanager
def _plain_streams(log: Path) -> Iterator[dict[str, Any]]:
    with log.open("wb") as output:
        yield {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}


@contextmanager
def _terminal(log: Path) -> Iterator[dict[str, Any]]:
    """A new pseudo-terminal, on which nothing is typed."""

    def copy_screen() -> None:
        # Reading fails once the other end is closed.
        with output, os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
            shutil.copyfileobj(screen, output)

    output, (ours, theirs) = log.open("wb", buffering=0), os.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    threading.Thread(target=copy_screen, daemon=True).start()
    try:
        yield dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    finally:
        os.close(theirs)


@contextmanager
def _process(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    try:
        process = subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        raise UserError(f"{command[0]}: {error.strerror}") from None
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
