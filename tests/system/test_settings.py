from pathlib import Path

import pytest

from safekv.cli import COMMANDS, main
from safekv.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]


def test_the_example_holds_the_defaults():
    assert load_settings(ROOT / "configs/safekv.yaml").model_dump() == Settings().model_dump()


def test_secrets_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "a token of some length\n")
    (path := tmp_path / "safekv.yaml").write_bytes(
        b"\xef\xbb\xbfDetector:\r\n\r\n  Mode: Shadow\r\n  admin:\r\n    token: ${TOKEN}\r\n"
    )
    detector = load_settings(path).detector
    assert (detector.mode, detector.admin.token.get_secret_value()) == (
        "shadow",
        "a token of some length",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("detector:\n  min_tenant: 2", ":2: detector.min_tenant: unknown key; did you mean"),
        ("detector:\n\n  min_tenants: 0", ":3: detector.min_tenants: should be greater"),
        ("detector:\n  listen: tcp://0.0.0.0:5570", "in the clear"),
        ("detector:\n  admin:\n    host: 0.0.0.0", ":2: detector.admin: `token` is required"),
        ("detector:\n  link_secret: hunter2", ":2: detector.link_secret"),
        ("detector:\n  link_secret: ${NOT_SET}", ":2: detector.link_secret: the environment"),
        ("gateway:\ndetector:\n  mode:", ":3: detector.mode: has no value"),
        ("version: 2", ":1: version"),
    ],
)
def test_a_mistake_is_named_and_nothing_starts(tmp_path, capsys, text, message):
    (path := tmp_path / "safekv.yaml").write_text(text)
    assert main(["up", "--config", str(path)]) == 2
    error = capsys.readouterr().err
    assert message in error and "hunter2" not in error


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: safekv {command}" in capsys.readouterr().out


def test_the_settings_for_seeds_of_an_earlier_release_still_open(tmp_path):
    (path := tmp_path / "safekv.yaml").write_text("detector: {seeds: {tokens_per_minute: 5}}")
    assert load_settings(path).detector == load_settings(None).detector
