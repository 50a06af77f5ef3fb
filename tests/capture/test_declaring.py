"""`safekv capture` with no --out, against a stand-in for the admin API."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.capture import registries
from safekv.cli import main
from safekv.commands import capture as command
from tests.capture.conftest import STAND_IN, serving


@pytest.fixture
def detector(monkeypatch):
    """The declared prefixes by name, and a function that runs `safekv capture` on them."""
    declared = {}

    def admin(path, body):
        if path == "/v1/declare":
            declared[body["name"]] = body
        elif path == "/v1/undeclare":
            del declared[body["name"]]
        figures = dict.fromkeys(("tokens", "engines", "pinned", "borrowers", "saved_tokens"), 1)
        rows = [{"name": n, "source": "command", "made_by": [], **figures} for n in declared]
        engines = [{"model": m, "connected": False, "declared_errors": []} for m in ("m", "n")]
        return {"declared": rows, "engines": engines, "allowed": []}

    monkeypatch.setenv("SAFEKV_ADMIN_TOKEN", "a token of sixteen bytes")
    with serving(admin) as url:
        yield declared, lambda *words: main(["capture", "--admin", url, *map(str, words)])


@pytest.fixture
def installs(detector, monkeypatch):
    """The versions that get installed. The newest is 1.10.0, and no client is run."""

    def declare(arguments, rows, is_public):
        detector[0].update({row["name"]: row for row in rows})
        return 0

    versions = []
    monkeypatch.setattr(registries, "find_release", lambda client, version: version or "1.10.0")
    monkeypatch.setattr(registries, "install", lambda client, version, _: versions.append(version))
    monkeypatch.setattr(command, "capture", lambda name, *_, **options: [{"name": name}] * 2)
    monkeypatch.setattr(command, "_declare", declare)
    return versions


def test_both_runs_are_declared_under_one_name(namespaces, detector):
    declared, run = detector
    assert run("--yes", "--name", "app", "--", sys.executable, STAND_IN, "{question}") == 0
    systems = {body["messages"][0]["content"] for body in declared["app"]["requests"]}
    assert len(systems) == 2
    assert all(system.startswith("You fix code. You are ") for system in systems)


def test_the_daily_job_installs_once_for_all_models_and_then_does_nothing(detector, installs):
    declared, run = detector
    assert run("pi") == run("Pi") == 0
    assert list(declared) == ["pi@1.10.0 linux m", "pi@1.10.0 linux n"]
    assert installs == ["1.10.0"]


def test_it_removes_old_releases_of_that_client_system_and_model_alone(detector, installs):
    declared, run = detector
    others = ["pi@1.0 macos m", "pi@1.0 linux m2", "pi@1.0 linux n", "api@1.0 linux m", "pi"]
    declared |= dict.fromkeys([*others, *(f"pi@1.{n}.0 linux m" for n in (2, 9, 8))])
    assert run("pi@1.1.0", "--model", "m", "--keep", 2) == 0
    assert len(declared) == 9, "a release that is asked for removes none"
    assert run("pi", "--model", "m", "--keep", 2) == 0
    assert {*declared} == {*others, "pi@1.9.0 linux m", "pi@1.10.0 linux m"}


def test_the_interactive_mode_is_a_client_of_its_own(detector, installs):
    declared, run = detector
    assert run("codex", "--model", "m") == run("codex", "--model", "m", "--terminal") == 0
    assert list(declared) == ["codex@1.10.0 linux m", "codex-terminal@1.10.0 linux m"]


def test_a_failed_capture_removes_nothing(detector, installs, monkeypatch):
    declared, run = detector
    declared["pi@1.9.0 linux m"] = {}
    monkeypatch.setattr(command, "_declare", lambda *_, is_public: 1)
    assert run("pi", "--model", "m", "--keep", 1) == 1
    assert list(declared) == ["pi@1.9.0 linux m"]


@given(st.lists(st.tuples(*[st.integers(0, 120)] * 3, st.booleans()), unique=True))
def test_releases_sort_by_number_and_a_beta_before_its_release(releases):
    def text(release):
        return "{}.{}.{}".format(*release) + ("" if release[3] else "-beta.1")

    assert sorted(map(text, releases), key=registries.release_order) == [
        *map(text, sorted(releases))
    ]
