import json
import os
import shutil
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from safekv.capture import sandbox
from safekv.capture.client import Program
from safekv.capture.recorder import USERS
from safekv.cli import main

STAND_IN = Path(__file__).with_name("stand_in.py")


@pytest.fixture(scope="session")
def namespaces():
    try:
        with sandbox.started(Program(command=("true",)), USERS[0], "m", None):
            pass
    except sandbox.NoSandbox as error:
        assert not os.environ.get("SAFEKV_TEST_REQUIRE_TOOLS"), error
        pytest.skip(str(error))


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """Runs `safekv capture --out`, and returns the rows."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(STAND_IN, tmp_path)

    def run(*words):
        assert main(["capture", "--out", "rows.jsonl", *map(str, words)]) == 0
        return list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))

    return run


def client_file(folder, *targets):
    script = ["{client}/bin/python", "{client}/bin/stand_in.py", "{question}", *map(str, targets)]
    fields = {"registry": "pypi", "package": "stand-in", "command": script}
    path = folder / "agent.yaml"
    path.write_text(json.dumps(fields | {"variables": ["OPENAI_BASE_URL={url}/v1"]}))
    return path


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """pip finds two releases of the stand-in in a folder, and asks no registry."""
    for version in ("1.9.0", "1.10.0"):
        stem = f"stand_in-{version}"
        with zipfile.ZipFile(tmp_path / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.write(STAND_IN, f"{stem}.data/scripts/stand_in.py")
            metadata = f"Metadata-Version: 2.1\nName: stand-in\nVersion: {version}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))


@contextmanager
def serving(answer):
    """A server on loopback. `answer(path, body)` returns bytes, or a value to send as JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(self.path, json.loads(body or "null"))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
