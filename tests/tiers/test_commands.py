"""`safekv scan` and `safekv explain`, and the files that they read."""

import json

import pytest

from configs.yaml_file import FileError
from safekv.cli import main
from safekv.commands.prompt_file import read_prompts

CARD = "Put it on 4111 1111 1111 1111."
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": CARD}]
IMAGE = [{"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url"}]}]


def write(folder, name, content, encoding="utf-8"):
    (folder / name).write_text(content, encoding)
    return folder / name


def test_scan_answers_for_texts_and_chats(tmp_path, capsys):
    rows = [{"id": "a", "text": CARD}, {"text": "Hello"}, {"messages": CHAT}, {"messages": IMAGE}]
    path = write(tmp_path, "rows.jsonl", "\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    assert main(["scan", str(path), "--json"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"id": "a", "private_from": 10, "tier": 1, "reason": "payment_card"},
        {"id": 2, "private_from": None, "tier": None, "reason": None},
        {"id": 3, "private_from": 10, "tier": 1, "reason": "payment_card", "message": 1},
        {"id": 4, "private_from": 3, "tier": None, "reason": "media", "message": 0},
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", CARD),
        ("a.json", json.dumps(CHAT, indent=2)),
        ("a.JSON", json.dumps({"Messages": CHAT})),
        ("a.json", json.dumps([{"prompt": CARD}])),
        ("a", json.dumps({"custom_id": "x", "body": {"messages": CHAT}})),
        ("a.json", json.dumps([{"role": "assistant", "tool_calls": [{"arguments": CARD}]}])),
        ("a.json", json.dumps({"tools": [{"description": CARD}], "messages": []})),
    ],
)
def test_every_format_gives_up_its_text(tmp_path, name, content):
    (prompt,) = read_prompts(write(tmp_path, name, content))
    assert CARD in prompt.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n\n{"text": ', ":3: not valid JSON"),
        ("[" * 100_000, ":1: not valid JSON"),
        ('{"text": 5}', ":1: expected a string"),
        ('{"messages": [5]}', ":1: each message needs a `role`"),
    ],
    ids=["cut", "deep", "number", "no role"],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(FileError, match=f"a.jsonl{message}"):
        read_prompts(write(tmp_path, "a.jsonl", content))


def test_explain_marks_the_value_and_counts_the_tokens_lost(capsys):
    filler = "Answer in plain words. " * 20
    text = f"{filler}\x1b[2J[red]{CARD} {filler}"
    assert main(["explain", "--text", text]) == 0
    shown = capsys.readouterr().out
    assert "[red]Put it on ⟦4111 1111 1111 1111⟧" in shown
    assert "Tier 1 (payment_card)" in shown
    assert "\x1b" not in shown
    assert main(["explain", "--text", text, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["shared_tokens"] == 80
    assert report["shared_tokens"] + report["lost_tokens"] == report["tokens"] // 16 * 16
