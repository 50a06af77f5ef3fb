"""`safekv scan`, `safekv explain` and `safekv check-template` on logs."""

import json
from functools import cache

import pytest

from safekv.cli import main
from tests.request_log.samples import CARD, MODEL, PLACES, TEMPLATE, conversation, write
from tiers import cascade

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": CARD}]
IMAGE = [{"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url"}]}]
load_once = cache(cascade.load_classifier)


@pytest.fixture(autouse=True)
def _one_classifier(monkeypatch):
    monkeypatch.setattr(cascade, "load_classifier", load_once)


def answers(capsys, *words, status=0):
    assert main([*map(str, words), "--json"]) == status
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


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


@pytest.mark.parametrize("template", [[], ["--chat-template", TEMPLATE]], ids=["own", "tools"])
def test_a_card_is_found_wherever_it_stands(tmp_path, capsys, template):
    rows = [body for place in PLACES for body in conversation(**{place: CARD}).values()]
    rows += [{"messages": CHAT[:1], key: [{"text": CARD}]} for key in ("documents", "context")]
    rows += [{"prompt": "Hello", "suffix": CARD}, {"messages": [CHAT[0] | {"extra": CARD}]}]
    for billed in (f"x-anthropic-billing-header: cch=1;{gap}{CARD}" for gap in " \n"):
        rows += [*conversation(system=billed).values(), {"system": billed, "messages": CHAT[:1]}]
    cited = {"type": "text", "text": "Hello", "citations": [{"cited_text": CARD}]}
    rows.append({"messages": [{"role": "User", "content": [cited]}]})
    path = write(tmp_path, "rows.jsonl", [*rows, *conversation().values()])
    reasons = [answer["reason"] for answer in answers(capsys, "scan", path, *template)]
    assert reasons == ["payment_card"] * len(rows) + [None] * 3


def test_scan_counts_within_the_message_as_it_was_sent(tmp_path, capsys):
    path = write(tmp_path, "rows.jsonl", conversation(result=f"  {CARD}").values())
    found = answers(capsys, "scan", path, "--chat-template", TEMPLATE)
    assert [(a["message"], a["private_from"]) for a in found] == [(3, 12), (2, 12), (3, 12)]


@pytest.mark.parametrize("template", [[], ["--chat-template", TEMPLATE]], ids=["own", "tools"])
def test_scan_and_explain_agree_on_tools(tmp_path, capsys, template):
    body = conversation(tool="Answer in plain words. " * 20 + CARD)["chat"]
    words = [write(tmp_path, "a.json", [body]), "--model", MODEL, *template]
    [scanned], [explained] = answers(capsys, "scan", *words), answers(capsys, "explain", *words)
    keys = ("private_from", "reason", "tokens", "shared_tokens", "field")
    assert list(map(scanned.get, keys)) == list(map(explained.get, keys))
    # The model's own template prints no tools.
    assert explained.get("field") == (None if template else "tools")
    assert (explained["reason"], explained["lost_tokens"] > 0) == ("payment_card", bool(template))


def test_scan_reports_the_good_rows_and_fails_for_the_bad(tmp_path, capsys):
    path = write(tmp_path, "a.jsonl", '{"text": "Hi"}\n{"text":\n{"text": "Hello \\ud83d"}\n')
    assert main(["scan", str(path)]) == 2
    shown = capsys.readouterr()
    assert shown.out == "1: shareable\n3: shareable\n"
    assert "a.jsonl:2: not valid JSON" in shown.err


def test_check_template_counts_the_requests_that_match(tmp_path, capsys):
    system = "Answer in plain words. " * 9
    prefixes = [{"name": "used", "system": system}, {"name": "stale", "system": "Hi. " + system}]
    declared = write(tmp_path, "a.json", json.dumps({"version": 1, "prefixes": prefixes}))
    log = write(tmp_path, "log.jsonl", conversation(system=system).values())
    words = ["check-template", declared, "--model", MODEL, "--requests", log, "--json"]
    assert main(list(map(str, words))) == 1
    assert [p["requests"] for p in json.loads(capsys.readouterr().out)["prefixes"]] == [3, 0]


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


def test_explain_lists_all_the_findings(capsys):
    text = f"Write to desk@acme-boots.com.\n{CARD}\nAsk Margaret Ellison if in doubt."
    assert main(["explain", "--text", text]) == 0
    assert "Line 3: Tier 2 flags 'Margaret Ellison'" in capsys.readouterr().out
    [report] = answers(capsys, "explain", "--text", text)
    values = [text[one["start"] : one["end"]] for one in report["findings"]]
    assert values == ["desk@acme-boots.com", "4111 1111 1111 1111", "Margaret Ellison"]
