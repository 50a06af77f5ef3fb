"""`safekv capture --out`: what is installed, what it can reach, and what is written."""

import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest

from safekv.capture import recorder, registries, sandbox
from safekv.capture.client import SHIPPED, Client, read_client
from safekv.cli import main
from safekv.request_log import read_requests
from tests.capture.conftest import client_file, serving

APP = ("--name", "my app", "--", sys.executable)


@pytest.fixture
def targets(tmp_path, monkeypatch):
    """A port and a file of the operator's, who also has a secret in a variable."""
    monkeypatch.setenv("SAFEKV_ADMIN_TOKEN", "hunter2")
    (secret := tmp_path / "secret").write_text("hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1], secret


def test_the_newest_release_runs_as_two_users_who_reach_nothing_of_the_operators(
    namespaces, wheels, capture, targets, tmp_path
):
    one, other = rows = capture(client_file(tmp_path, *targets), "--model", "org/m")
    assert one["name"] == other["name"] == "agent@1.10.0 linux org/m"
    assert one["metadata"]["reached"] == other["metadata"]["reached"] == [False, False]
    assert "hunter2" not in json.dumps(rows)
    assert not one["metadata"]["own"].items() & other["metadata"]["own"].items()
    assert one["messages"][-1] != other["messages"][-1]
    requests = read_requests(tmp_path / "rows.jsonl")
    assert [(r.tenant, len(r.messages)) for r in requests] == [("operator", 2)] * 2
    assert requests[0].times().month_first == pytest.approx(time.time(), abs=600)


def test_with_no_sandbox_a_client_reaches_both_and_still_gets_no_variable(
    wheels, capture, targets, tmp_path
):
    rows = capture(f"{client_file(tmp_path, *targets)}@1.9", "--no-sandbox")
    assert rows[0]["name"].startswith("agent@1.9.0 ")
    assert rows[0]["metadata"]["reached"] == [True, True]
    assert "hunter2" not in json.dumps(rows)


def test_the_operators_own_command_has_its_files_and_no_network(namespaces, capture, targets):
    rows = capture(*APP, "stand_in.py", "{question}", *targets)
    assert [row["name"] for row in rows] == ["my app"] * 2
    assert [row["messages"][-1]["content"] for row in rows] == [u.question for u in recorder.USERS]
    assert rows[0]["metadata"]["reached"] == [False, True]
    assert "hunter2" not in json.dumps(rows)


def test_an_interactive_program_is_ended_at_its_first_request_with_tools(namespaces, capture):
    start = time.time()
    rows = capture("--terminal", *APP, "stand_in.py", "{question}")
    assert [row["tools"][0]["function"]["name"] for row in rows] == ["ask_user"] * 2
    assert rows[0]["timestamp"] < start + recorder.RUN_SECONDS


@pytest.mark.parametrize("has_unshare", [False, True])
def test_where_no_sandbox_is_allowed_nothing_runs(has_unshare, tmp_path, monkeypatch, capsys):
    if has_unshare:
        (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted\nexit 1\n")
        (tmp_path / "unshare").chmod(0o700)
    monkeypatch.setattr(sandbox, "_SYSTEM_PATH", str(tmp_path))
    words = ["--out", f"{tmp_path}/rows", "--name", "n", "--", "touch", f"{tmp_path}/ran"]
    assert main(["capture", *words]) == 2
    error = capsys.readouterr().err
    assert "--no-sandbox" in error and ("not permitted" in error) == has_unshare
    assert not (tmp_path / "ran").exists()
    main(["capture", "--no-sandbox", *words])
    assert (tmp_path / "ran").exists()


def test_a_program_that_sends_nothing_is_quoted_and_the_old_rows_stay(namespaces, tmp_path, capsys):
    (out := tmp_path / "rows").write_text("old")
    assert main(["capture", "--out", str(out), *APP, "-c", r"exit('\x1b[31mno key\a')"]) == 2
    error = capsys.readouterr().err
    assert "status 1" in error and error.endswith(":\nno key\n")
    assert out.read_text() == "old"


def test_a_program_that_never_ends_is_ended_with_its_children(namespaces, tmp_path, monkeypatch):
    def is_running():
        return any(p.info["cmdline"] == child for p in psutil.process_iter(["cmdline"]))

    child = ["sleep", f"600.{time.time_ns()}"]
    program = sandbox.Program(command=("sh", "-c", f"setsid {' '.join(child)} & wait"))
    monkeypatch.setattr(recorder, "RUN_SECONDS", 0.1)
    with sandbox.started(program, recorder.USERS[0], "m", None):
        while not is_running():
            time.sleep(0.01)
    while is_running():
        time.sleep(0.01)
    with pytest.raises(recorder.UserError, match=r"ran for 0\.1 seconds"):
        recorder.capture("n", program, "m", None, sandbox=True)


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_npm_runs_no_install_script(tmp_path, monkeypatch):
    manifest = {"name": "stand-in", "version": "1.0.0", "scripts": {"postinstall": "touch ran"}}
    packed, text = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        (entry := tarfile.TarInfo("package/package.json")).size = len(text)
        archive.addfile(entry, io.BytesIO(text))

    def registry(path, _):
        release = manifest | {"dist": {"tarball": f"{url}/a.tgz"}}
        listing = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
        return packed.getvalue() if path == "/a.tgz" else listing | {"name": "stand-in"}

    client, folder = Client(registry="npm", package="stand-in", command=("x",)), tmp_path / "client"
    with serving(registry) as url:
        options = {"registry": url, "cache": str(tmp_path / "cache"), "update_notifier": "false"}
        for name, value in options.items():
            monkeypatch.setenv(f"npm_config_{name}", value)
        registries.install(client, registries.find_release(client, None), folder)
    package = folder / "node_modules/stand-in"
    assert not (package / "ran").exists()
    subprocess.run(["npm", "run", "postinstall"], cwd=package, check=True)
    assert (package / "ran").exists()


@pytest.mark.parametrize("name", ["claude-code", "codex", "hermes", "opencode", "pi"])
def test_each_shipped_client_is_given_the_endpoint_the_model_and_the_question(name):
    text = read_client(SHIPPED[name]).model_dump_json()
    assert all(f"{{{word}}}" in text for word in ("url", "model", "question", "client"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["codx"], "give one client (claude-code, codex"),
        (["codex", "pi"], "give one client"),
        (["codex@git+ssh://host/x"], "give one client"),
        (["--name", "n", "--", "no-such-program"], "no such client or program"),
        (["codex", "--model", 'a"b'], "--model: a name may hold"),
        (["codex", "--out", "no/such/folder"], "--out: cannot write"),
        (["pi", "--terminal"], "has no `terminal_command`"),
        (["missing.yaml"], "No such file"),
        (["escapes.yaml"], "files[0].path: should be relative to the home"),
        (["agent.yaml@7"], "No matching distribution"),
        (["agent.yaml", "--model", "m" * 128], "over 128 characters"),
    ],
)
def test_a_mistake_is_named(words, cause, wheels, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fields = json.loads(client_file(tmp_path).read_text())
    Path("escapes.yaml").write_text(json.dumps(fields | {"files": [{"path": "../x", "text": "x"}]}))
    assert main(["capture", "--out", "rows", *words]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("rows").exists()
