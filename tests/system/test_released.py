"""What users stored with a release still opens, and its commands still take their flags."""

import json
import re
import shutil
from pathlib import Path

import pytest

from detector.store import SqliteStore
from safekv.cli import main
from safekv.request_log import Renderer, read_requests
from safekv.settings import load_settings
from scheduler.core import Core
from serving_hooks.blocks import Model, pack_tokens

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEPT = Path(__file__).with_name("released")
ORIGINALS = Path(__file__).parents[3] / "shared/released"
RELEASES = sorted([*KEPT.iterdir(), *ORIGINALS.glob("*")])
FIRST = [folder for folder in RELEASES if (folder / "audit-head").exists()]
WITH_STATE = [folder for folder in RELEASES if (folder / "state").exists()]


def only(folders):
    return pytest.mark.parametrize("ask", folders, indirect=True, ids=lambda folder: folder.name)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def ask(request, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of a release's files, and gives what it prints."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (tmp_path, *filter(Path.is_dir, tmp_path.iterdir())):
        folder.chmod(0o700)
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        shown = capsys.readouterr()
        assert status == 0, shown.err
        return shown.out

    return run


@only(FIRST)
def test_the_settings_keep_their_values(ask):
    settings = load_settings(Path("safekv.yaml"))
    assert (settings.detector.min_tenants, settings.detector.hold_seconds) == (2, 900)
    assert settings.detector.max_held_bytes == 256 * 2**20
    assert [tenant.group for tenant in settings.gateway.tenants] == [None, "bank", "bank", None]
    assert settings.gateway.tenants[0].policy.name == "ISOLATED"


@only(FIRST)
def test_the_keys_are_listed(ask):
    listed = ask("keys", "list", "--config", "safekv.yaml", "--json")
    assert all(part in listed for part in ('"acme"', "d6a12703", "2026-12-27T06:37:17Z"))


def test_the_rules_match(ask):
    words = ("rules", "test", "--config", "safekv.yaml", "--text")
    assert "employee_number" in ask(*words, "Call employee E123456 today.")
    assert "project_names" in ask(*words, "It is for Blue Heron.")


def test_the_declared_prefix_is_as_long_as_it_was(ask):
    report = json.loads(ask("check-template", "declared.toml", "--model", MODEL, "--json"))
    assert [(p["name"], p["shared_tokens"]) for p in report["prefixes"]] == [("support", 32)]


@only(FIRST)
def test_the_audit_log_verifies_up_to_its_head(ask):
    head = Path("audit-head").read_text().strip()
    assert head in ask("audit", "verify", "--config", "safekv.yaml", "--head", head, "--json")


def test_each_flag_is_still_taken_or_has_its_upgrade_step(ask):
    changes = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    for command, flags in json.loads(Path("flags.json").read_text()).items():
        offered = re.findall(r"--[\w-]+", ask(*command.split(), "--help"))
        for flag in set(flags) - set(offered):
            assert any(f"`{flag}`" in step and command in step for step in changes.split("\n- "))


@only(WITH_STATE)
def test_the_keys_of_version_2_and_the_log_open(ask):
    assert ask("keys", "list", "--config", "safekv.yaml", "--json").count("2026-12-31T") == 7
    assert json.loads(ask("audit", "verify", "--config", "safekv.yaml", "--json"))["records"] == 7


@only(WITH_STATE)
def test_the_state_keeps_its_demotion_declaration_switch_usage_and_secrets(ask):
    settings, renderer = load_settings(Path("safekv.yaml")), Renderer(MODEL)
    for _ in ("migrated", "opened again"):
        core = Core(settings.detector, "", store := SqliteStore(settings.state_dir), lambda: 0)
        store.flush()
        found = {}
        for name in ("demoted", "declared"):
            tokens = pack_tokens(renderer.token_ids(*read_requests(Path(f"{name}.json"))))
            found[name] = core.demotions.find(Model(MODEL, b"", 16), tokens, b"")
        assert (found["demoted"].start, found["declared"]) == (0, None)
        assert (core.declarations.names, core.switches.replicas(1, 1)) == (["garden"], 2)
        assert sum(row["borrowed_tokens"] for row in store.usage()) == 304
        assert store.secret("admin token").startswith("7486143d")
        assert len(store.load("promotions")) == 19
