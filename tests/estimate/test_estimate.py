"""`safekv estimate`, with the real hook, scheduler and tiers."""

import json
import tomllib
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.cli import main
from safekv.estimate import declare
from safekv.estimate.traffic import turns
from safekv.request_log import Renderer, read_requests
from tests.request_log.samples import CARD, MODEL, TEMPLATE, conversation, write
from tiers import cascade

RULES = """Answer questions about orders, returns and deliveries. Be brief, and use plain words.
If you do not know an answer, say so, and offer to pass the question on. Never promise a date.
Ask for one thing at a time. Prices include tax. A return is free within thirty days.
"""
MORE = """Parcels go out on working days. A gift may be wrapped at no cost. Large items need a
signature. Apologise once for a delay, and then say what will happen next. Do not guess at stock.
Offer a refund only after a repair or a replacement has been declined. End with a short summary.
"""
HEAD = "<|im_start|>system\n"
load_once = cache(cascade.load_classifier)


@pytest.fixture(autouse=True)
def _one_classifier(monkeypatch):
    monkeypatch.setattr(cascade, "load_classifier", load_once)


@pytest.fixture
def estimate(tmp_path, capsys):
    def run(rows, *options, status=0, as_json=True):
        words = ["estimate", write(tmp_path, "log.jsonl", rows), "--model", MODEL, *options]
        assert main([*map(str, words), *["--json"] * as_json]) == status
        shown = capsys.readouterr()
        return json.loads(shown.out) if as_json and shown.out else shown.out + shown.err

    return run


def row(tenant, time, system=RULES):
    question = f"{tenant} wants to know what to do about a parcel that came late, at step {time}."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"tenant": tenant, "timestamp": time, "messages": messages}


def rows(tenants="abcdef", system=RULES, gap=1):
    return [row(tenant, gap * number, system) for number, tenant in enumerate(tenants)]


@cache
def head_tokens(system=RULES):
    """The whole blocks that all tenants have in common."""
    text = f"{HEAD}{system}<|im_end|>\n<|im_start|>user\n"
    return len(Renderer(MODEL).encode(text, add_special_tokens=False)) // 16 * 16


def safekv_by_tenant(result):
    return [figures["cached_tokens"]["safekv"] for _, figures in sorted(result["tenants"].items())]


def test_tenants_borrow_from_the_fourth_on_in_the_order_of_time(estimate):
    log, head = rows(), head_tokens()
    Random(0).shuffle(log)
    result = estimate(log)
    assert result["cached_tokens"] == {"isolated": 0, "safekv": 3 * head, "global": 5 * head}
    assert result["share_of_gain"] == 3 / 5
    assert safekv_by_tenant(result) == [0, 0, 0, head, head, head]
    (promoted,) = result["promoted"]
    assert (promoted["tokens"], promoted["tenants"]) == (head, 6)
    assert promoted["text"].startswith(HEAD + RULES[:200])
    assert result["cuts"] == []


def test_only_voters_count(estimate):
    head = head_tokens()
    assert safekv_by_tenant(estimate(rows(), "--voters", "a, c,e")) == [0] * 5 + [head]
    result = estimate(rows(), "--voters", "a,c")
    assert (result["cached_tokens"]["safekv"], result["promoted"]) == (0, [])
    assert [(c["cause"], c["lost_tokens"]) for c in result["cuts"]] == [
        ("too_few_voters", 5 * head)
    ]
    assert "the log lacks: z" in estimate(rows(), "--voters", "a,z", status=2)


@pytest.mark.parametrize(("gap", "borrowers"), [(200, 3), (86_400, 0)])
def test_votes_outlast_a_pause_but_not_a_day(estimate, gap, borrowers):
    assert estimate(rows(gap=gap))["cached_tokens"]["safekv"] == borrowers * head_tokens()


def test_a_small_cache_evicts(estimate):
    log = [row("a", 0), row("b", 1, MORE), row("a", 2)]
    assert estimate(log, "--cache-tokens", 4096)["cached_tokens"]["isolated"] >= head_tokens()
    result = estimate(log, "--cache-tokens", head_tokens())
    assert (set(result["cached_tokens"].values()), result["share_of_gain"]) == ({0}, None)


def test_a_cut_names_its_rule_its_value_and_its_cost(estimate, tmp_path):
    system = f"{RULES}{CARD}\n{MORE}"
    result = estimate(rows(system=system), "--declare", tmp_path / "draft.toml")
    (promoted,), (cut,) = result["promoted"], result["cuts"]
    assert (cut["reason"], cut["value"]) == ("payment_card", "4111 1111 1111 1111")
    assert 0 < cut["at_token"] == promoted["tokens"] == safekv_by_tenant(result)[-1]
    assert cut["lost_tokens"] == 5 * (head_tokens(system) - cut["at_token"])
    draft = (tmp_path / "draft.toml").read_text()
    assert RULES[:100] in draft
    assert "4111" not in draft + promoted["text"]


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_explain_stops_where_the_detector_does(estimate, tmp_path, capsys, api):
    body, template = conversation(tool=f"{RULES}{CARD} {MORE}")[api], f"--chat-template={TEMPLATE}"
    assert main(["explain", str(write(tmp_path, "a.json", [body])), template, "--json"]) == 0
    explained = json.loads(capsys.readouterr().out)
    result = estimate([body | {"tenant": tenant} for tenant in "abcd"], template)
    assert 0 < safekv_by_tenant(result)[-1] == explained["shared_tokens"] < explained["tokens"] / 2


def test_branches_are_listed_after_their_common_head(estimate):
    other = "Write each reply as a short poem of four lines that rhyme, and sign none of them. " * 2
    runs = estimate(rows("abc", RULES + MORE) + rows("def", RULES + other))["promoted"]
    assert [(run["continues"], run["tenants"]) for run in runs] == [(None, 6), (0, 3), (0, 3)]
    assert (HEAD + RULES + MORE).startswith((runs[0]["text"] + runs[1]["text"])[:500])


@pytest.mark.parametrize(
    ("kind", "spell"),
    [
        ("timestamp", lambda n: f"2026-03-01T10:{7 * n:02}:{n:02}Z"),
        ("id", lambda n: f"{Random(n).getrandbits(128):032x}"),
    ],
)
def test_a_changing_value_at_the_head_is_named(estimate, kind, spell):
    systems = [
        f"Request: {spell(n)}\n{RULES + MORE if n % 2 else (RULES + MORE).title()}"
        for n in range(8)
    ]
    result = estimate([row(f"t{n}", n, system) for n, system in enumerate(systems)])
    cuts = [cut for cut in result["cuts"] if cut["cause"] == "changing_value"]
    assert [(cut["reason"], cut["tenants"]) for cut in cuts] == [(kind, 4)] * 2
    for cut, system in zip(cuts, [(RULES + MORE).title(), RULES + MORE], strict=True):
        assert cut["value"] in map(spell, range(8))
        assert cut["lost_tokens"] == pytest.approx(3 * head_tokens(system), abs=48)


@pytest.mark.parametrize("name", ["draft.toml", "draft.json"])
def test_the_drafted_prefixes_are_shared_with_no_voter(estimate, tmp_path, name):
    options = ["--voters", "none", "--declare", tmp_path / name]
    assert estimate(rows(), *options)["share_of_gain"] == 0
    assert "exists" in estimate(rows(), *options, status=2)
    settings = write(tmp_path, "safekv.yaml", f"declared: {name}")
    assert estimate(rows(), "--voters", "none", "--config", settings)["share_of_gain"] == 1


def test_what_two_tenants_sent_is_not_drafted(estimate, tmp_path):
    estimate(rows("ab"), "--declare", tmp_path / "draft.toml")
    assert tomllib.loads((tmp_path / "draft.toml").read_text()) == {"version": 1}


@given(st.text('"\\\n\r\x7f\x00 a\té', min_size=1))
def test_any_text_survives_the_draft(text):
    toml = declare.as_toml([declare.Draft("name", text, "note")])
    assert tomllib.loads(toml)["prefixes"] == [{"name": "name", "text": text}]


def test_the_report_shows_good_rows_as_text_and_names_the_bad(estimate, tmp_path):
    log = [*rows(["[red]$\\x$\x1b[2J", *"bcd"]), row("e", 0) | {"timestamp": "01/02/2026"}]
    shown = estimate(log, "--plot", tmp_path / "a.svg", status=2, as_json=False)
    assert "Replayed 4 requests from 4 tenants" in shown
    assert "log.jsonl:5: cannot read the time" in shown
    assert ("[red]" in shown, "\x1b" in shown, RULES[:80] in shown) == (True, False, True)
    assert "SafeKV" in (tmp_path / "a.svg").read_text()


def test_a_conversation_is_replayed_turn_by_turn(tmp_path):
    body = conversation()["chat"]
    body["messages"].append({"role": "assistant", "content": "Done."})
    (request,) = read_requests(write(tmp_path, "a.jsonl", [body]))
    assert [len(turn.messages) for turn in turns(request)] == [2, 4]
