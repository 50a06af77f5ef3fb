"""What `safekv declare` sends to the admin API, which here is a stand-in."""

import json

import pytest

from safekv.cli import main
from tests.capture.conftest import serving
from tests.request_log.samples import CARD, write

TOML = 'version = 1\n[[prefixes]]\nname = "a"\nsystem = "Be brief. {{x}}"\n'
TOML += '[[prefixes]]\nname = "b"\ntext = "Translate: "\n'
JSON = {"version": 1, "prefixes": [{"name": "a", "system": "Be brief. {{x}}"}]}
JSON["prefixes"].append({"name": "b", "text": "Translate: "})


def row(system, question="Hello", **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"messages": messages, **fields}


@pytest.fixture
def declare(monkeypatch):
    """Runs the command with no terminal, and returns its exit status and what it declared."""
    declared = {}

    def admin(path, body):
        if path == "/v1/declare":
            declared[body["name"]] = body
        return {"declared": [], "engines": []}

    monkeypatch.setenv("SAFEKV_ADMIN_TOKEN", "a token of sixteen bytes")
    with serving(admin) as url:
        yield lambda *words: (main(["declare", "--admin", url, *map(str, words)]), declared)


def test_a_log_declares_each_name_and_only_common_text_is_judged(declare, tmp_path):
    rows = [row("Be brief.", f"My card is {CARD}", name="a"), row("Be kind.")]
    rows += [row(f"Be short. {end}", name="b") for end in (CARD, "Be clear.")]
    status, declared = declare(write(tmp_path, "log.jsonl", rows))
    assert (status, list(declared)) == (0, ["a", "log", "b"])
    assert CARD not in json.dumps(declared["a"])


def test_flagged_text_needs_yes_wherever_it_stands(declare, tmp_path, capsys):
    late = row("Be brief.")
    late["messages"].append({"role": "system", "content": f"Charge {CARD}"})
    tool = {"type": "function", "function": {"name": "pay", "description": f"Charges {CARD}"}}
    rows = [row("Be kind.", name="a"), late | {"name": "b"}, row("Pay.", tools=[tool], name="c")]
    path = write(tmp_path, "log.jsonl", rows)
    assert declare(path) == (1, {})
    shown = capsys.readouterr().err
    assert all(words in shown for words in ("b: Tier 1", "c: Tier 1", "--yes"))
    status, declared = declare(path, "--yes")
    assert (status, list(declared)) == (0, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.TOML", b"\xef\xbb\xbf" + TOML.replace("\n", "\r\n").encode()),
        ("p.txt", TOML.encode("utf-16")),
        ("p.json", json.dumps(JSON, indent=1).encode()),
    ],
)
def test_a_file_of_declared_prefixes_is_imported(declare, tmp_path, monkeypatch, name, content):
    monkeypatch.setattr("safekv.commands.declare._is_accepted", lambda *_: True)
    (path := tmp_path / name).write_bytes(content)
    status, declared = declare(path)
    assert status == 0
    assert (declared["a"]["system"], declared["b"]["text"]) == ("Be brief. {{x}}", "Translate: ")


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        (TOML + "oops", (), "p.toml"),
        (TOML.replace('"b"', '"a"'), (), "two prefixes are named 'a'"),
        (TOML, ("--name", "one"), "leave out --name"),
        ("version = 1", (), "holds no prefix"),
    ],
)
def test_a_bad_file_declares_nothing(declare, tmp_path, capsys, content, words, cause):
    (path := tmp_path / "p.toml").write_text(content)
    assert declare(path, *words) == (2, {})
    assert cause in capsys.readouterr().err
