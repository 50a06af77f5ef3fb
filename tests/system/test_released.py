"""What users stored with a release still opens, and its commands still take their flags."""

import json
import re
import shutil
from pathlib import Path

import pytest

from safekv.cli import main
from safekv.settings import load_settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEPT = Path(__file__).with_name("released")
ORIGINALS = Path(__file__).parents[3] / "shared/released"
RELEASES = sorted([*KEPT.iterdir(), *ORIGINALS.glob("*")])


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def ask(request, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of a release's files, and gives what it prints."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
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


def test_the_settings_keep_their_values(ask):
    settings = load_settings(Path("safekv.yaml"))
    assert (settings.detector.min_tenants, settings.detector.hold_seconds) == (2, 900)
    assert settings.detector.max_held_bytes == 256 * 2**20
    assert [tenant.group for tenant in settings.gateway.tenants] == [None, "bank", "bank", None]
    assert settings.gateway.tenants[0].policy.name == "ISOLATED"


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


def test_the_audit_log_verifies_up_to_its_head(ask):
    head = Path("audit-head").read_text().strip()
    assert head in ask("audit", "verify", "--config", "safekv.yaml", "--head", head, "--json")


@pytest.mark.parametrize("ask", [*KEPT.iterdir()], indirect=True, ids=lambda folder: folder.name)
def test_each_flag_is_still_taken_or_has_its_upgrade_step(ask):
    changes = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    for command, flags in json.loads(Path("flags.json").read_text()).items():
        offered = re.findall(r"--[\w-]+", ask(*command.split(), "--help"))
        for flag in set(flags) - set(offered):
            assert any(f"`{flag}`" in step and command in step for step in changes.split("\n- "))
