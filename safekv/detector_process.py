"""The detector as a child process, so that its work and its faults never touch serving."""

import asyncio
import json
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

import psutil

from detector.logs import configure_logging
from detector.service import Addresses, ServiceError, run_detector
from safekv.declared_requests import GatewayApi
from safekv.errors import UserError
from safekv.request_tokens import tokenize
from safekv.settings import Settings
from safekv.tenant_directory import GatewayTenants

_STOP_SECONDS = 20


class DetectorProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._descendants: set[psutil.Process] = set()

    @classmethod
    async def spawn(cls, settings: Settings, log_level: int = logging.WARNING) -> "DetectorProcess":
        # The settings hold secrets, so they go by pipe. The child ends when that pipe closes.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(pickle.dumps((settings, log_level)))
        return cls(process)

    async def ready(self) -> Addresses:
        assert self.process.stdout
        line = await self.process.stdout.readline()
        self._note_descendants()
        answer = json.loads(line or b'{"error": "the detector ended as it started"}')
        if "error" in answer:
            raise UserError(answer["error"])
        return Addresses(**answer)

    async def stop(self) -> None:
        """Returns once Ray's processes have ended too, also if the detector itself was killed."""
        self._note_descendants()
        with suppress(ProcessLookupError, TimeoutError):
            self.process.terminate()
            await asyncio.wait_for(self.process.wait(), _STOP_SECONDS)
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()
        for straggler in self._descendants:
            with suppress(psutil.Error):
                straggler.kill()
        while any(map(_is_alive, self._descendants)):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def _note_descendants(self) -> None:
        if self.process.returncode is None:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def serve_detector(settings: Settings, on_ready: Callable[[Addresses], None]) -> None:
    """In this process, until a signal ends it."""
    tenants = GatewayTenants(settings.gateway, settings.detector.min_tenants)
    api = GatewayApi(settings.gateway)
    service = run_detector(
        settings.detector, settings.state_dir, settings.declared, tenants, tokenize, api, on_ready
    )
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(service)
    except ServiceError as error:
        raise UserError(error) from None


def _run_as_child() -> None:
    settings, log_level = pickle.load(sys.stdin.buffer)
    configure_logging(log_level)
    # Only the answer may use the parent's pipe. Whatever a library prints goes to the log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def on_ready(addresses: Addresses) -> None:
        print(json.dumps(asdict(addresses)), file=answers)

    try:
        serve_detector(settings, on_ready)
    except UserError as error:
        print(json.dumps({"error": str(error)}), file=answers)


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _run_as_child()
