"""`safekv estimate`, with the real tiers."""

import json
import tomllib
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.cli import main
from safekv.estimate import drafts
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
SYSTEM_FIRST = """{% set last = namespace(user=0) %}
{%- for m in messages %}{% if m.role == "user" %}{% set last.user = loop.index %}{% endif %}
{%- endfor %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if loop.index > last.user %}{{ m.reasoning }}{% endif %}{{ m.content }}
{%- if loop.first and tools %}{{ tools | tojson }}{% endif %}<|im_end|>
{% endfor %}"""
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
    assert (result["share_of_gain"], result["share_of_gain_net"]) == (3 / 5, 2 / 5)
    assert (result["seed_tokens"], result["tokens_from"]) == (head, "tokenizer")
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


@pytest.mark.parametrize(("gap", "borrowers"), [(28_000, 3), (30_000, 0)])
def test_a_vote_lasts_a_day(estimate, gap, borrowers):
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
    (cut,) = result["cuts"]
    assert (cut["cause"], cut["reason"], cut["tenants"]) == ("changing_value", kind, 8)
    assert cut["value"] in map(spell, range(8))
    both = head_tokens(RULES + MORE) + head_tokens((RULES + MORE).title())
    assert cut["lost_tokens"] == pytest.approx(3 * both, abs=96)


def tools(seed=None, shuffled="tools"):
    draw, found = Random(seed), []
    for number, line in enumerate((RULES + MORE).splitlines()):
        keys = [(name, {"type": "string"}) for name in ("path", "query", "limit", "depth")]
        if seed is not None and shuffled == "keys":
            draw.shuffle(keys)
        function = {"name": f"step_{number}", "description": line, "parameters": dict(keys)}
        found.append({"type": "function", "function": function})
    if seed is not None and shuffled == "tools":
        draw.shuffle(found)
    return found


@pytest.mark.parametrize(("shuffled", "cause"), [("tools", "tool_order"), ("keys", "key_order")])
def test_a_changing_order_costs_what_the_log_in_one_order_gains(estimate, shuffled, cause):
    options = ["--chat-template", TEMPLATE]
    control = estimate([one | {"tools": tools(0, shuffled)} for one in rows()], *options)
    result = estimate([r | {"tools": tools(n, shuffled)} for n, r in enumerate(rows())], *options)
    gains = {key: n - result["cached_tokens"][key] for key, n in control["cached_tokens"].items()}
    found = [(cut["cause"], cut["gained_tokens"], cut["lost_tokens"]) for cut in result["cuts"]]
    assert (found, control["cuts"]) == ([(cause, gains["safekv"], gains["global"])], [])


def test_a_long_changing_block_and_the_templates_order_are_named(estimate, tmp_path):
    def files(draw):
        return "".join(f"{draw.choice(RULES.split())}/{draw.choice(MORE.split())}\n" for _ in RULES)

    log = [row(n, n, f"{RULES}<files>\n{files(Random(n))}</files>") for n in range(1, 7)]
    log = [one | {"tools": tools()} for one in log]
    result = estimate(log, "--chat-template", write(tmp_path, "t.jinja", SYSTEM_FIRST))
    cuts = {cut["cause"]: cut for cut in result["cuts"]}
    assert set(cuts) == {"changing_value", "system_before_tools"}
    block = cuts["changing_value"]
    assert (block["reason"], block["after"].endswith("<files>\n")) == ("block", True)
    tools_first = estimate(log, "--chat-template", TEMPLATE)
    gain = tools_first["cached_tokens"]["global"] - result["cached_tokens"]["global"]
    assert [cut["lost_tokens"] for cut in cuts.values()] == [pytest.approx(gain, rel=0.1)] * 2
    assert tools_first["cuts"] == []


def test_a_template_that_drops_thinking_is_named(estimate, tmp_path):
    step = conversation(thought=RULES, result=MORE * 3)["chat"]["messages"]
    later = [*step, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "More"}]
    log = [{"tenant": "a", "messages": messages} for messages in (step, later)]
    result = estimate(log, "--chat-template", write(tmp_path, "t.jinja", SYSTEM_FIRST))
    (cut,) = result["cuts"]
    assert cut["cause"] == "dropped_thinking"
    assert cut["gained_tokens"] == pytest.approx(head_tokens(MORE * 3), abs=48)
    assert estimate(log, "--chat-template", TEMPLATE)["cuts"] == []


def test_a_name_is_declared_from_its_time_on(estimate, tmp_path):
    system, head = (
        "Keep {{title}} as it is. " + RULES,
        head_tokens("Keep {{title}} as it is. " + RULES),
    )
    declared = [row(tenant, 1.5, system) | {"name": "shop"} for tenant in "xy"]
    options = ["--voters", "none", "--declared", write(tmp_path, "declared.jsonl", declared)]
    result = estimate(rows(system=system), *options)
    assert safekv_by_tenant(result) == [0, 0, head, head, head, head]
    assert (result["seed_tokens"], result["share_of_gain_net"]) == (head, 3 / 5)
    assert result["requests_before_declarations"] == 2


def test_the_reserve_goes_to_names_by_hand_and_then_to_each_newest_capture(estimate, tmp_path):
    names = ["by hand", "pi@1 linux", "codex@1", "codex@2"]
    systems = [f"{number} {RULES}" for number in range(len(names))]
    declared = [row("x", 0, systems[n]) | {"name": name} for n, name in enumerate(names)]
    head, log = head_tokens(systems[0]), [row(f"t{n}", n, text) for n, text in enumerate(systems)]
    options = ["--voters", "none", "--declared", write(tmp_path, "declared.jsonl", declared)]
    result = estimate(log, *options, "--cache-tokens", 5 * (2 * head + 32))
    assert safekv_by_tenant(result) == [head, 32, 0, head]
    assert result["unpinned_tokens"] == 2 * head - 32
    assert result["unpinned_declarations"] == ["pi@1 linux", "codex@1"]


def test_promotions_share_a_full_reserve_by_their_voters_use(estimate):
    log = [row(t, 100 * n) for n, t in enumerate("abc")]
    log += [row(t, 300 + 100 * n, MORE) for n, t in enumerate("defg")]
    log += [row("y", 900), row("z", 901, MORE)]
    options = ["--voters", "a,b,c,d,e,f,g", "--cache-tokens", 5 * head_tokens(MORE)]
    assert safekv_by_tenant(estimate(log, *options))[-2:] == [0, head_tokens(MORE)]


def test_a_spreadsheets_days_are_not_seconds(estimate):
    log = [one | {"timestamp": 46094.5 + 2 * number} for number, one in enumerate(rows())]
    assert estimate(log)["share_of_gain"] == 0
    dates = [one | {"timestamp": f"3/{number + 1}/2026"} for number, one in enumerate(rows())]
    assert "log.jsonl:1: '3/1/2026': the log's dates do not show" in estimate(dates, status=2)


def test_a_draft_is_scored_and_ends_before_the_date_under_a_stable_name(estimate, tmp_path):
    system = f"{RULES}Released on 2020-01-05. {MORE}Today is March 1, 2026. {RULES}"
    log = [one | {"timestamp": "2026-03-01 10:00"} for one in rows(system=system)]
    first = estimate(log, "--voters", "none", "--declare", tmp_path / "a.toml")["draft"]
    (prefix,) = tomllib.loads((tmp_path / "a.toml").read_text())["prefixes"]
    assert prefix["text"].endswith(f"{MORE}Today is ")
    settings = write(tmp_path, "safekv.yaml", "declared: a.toml")
    again = estimate(
        log, "--voters", "none", "--config", settings, "--declare", tmp_path / "b.toml"
    )
    assert (again["share_of_gain"], again["draft"]["prefixes"]) == (first["share_of_gain"], [])
    others = [one | {"timestamp": "2026-03-02"} for one in rows("uvwxyz", MORE * 4)]
    more = estimate(log + others, "--declare", tmp_path / "c.toml")
    assert (len(more["draft"]["prefixes"]), prefix["name"] in more["draft"]["prefixes"]) == (
        2,
        True,
    )


@pytest.mark.parametrize("name", ["draft.toml", "draft.json"])
def test_the_drafted_prefixes_are_shared_with_no_voter(estimate, tmp_path, name):
    options = ["--voters", "none", "--declare", tmp_path / name]
    assert estimate(rows(), *options)["share_of_gain"] == 0
    assert "exists" in estimate(rows(), *options, status=2)
    settings = write(tmp_path, "safekv.yaml", f"declared: {name}")
    assert estimate(rows(), "--voters", "none", "--config", settings)["share_of_gain_net"] == 1


def test_what_two_tenants_sent_is_not_drafted(estimate, tmp_path):
    estimate(rows("ab"), "--declare", tmp_path / "draft.toml")
    assert tomllib.loads((tmp_path / "draft.toml").read_text()) == {"version": 1}


@given(st.text('"\\\n\r\x7f\x00 a\té', min_size=1))
def test_any_text_survives_the_draft(text):
    toml = drafts.as_toml([drafts.Draft("name", text, "note", None)])
    assert tomllib.loads(toml)["prefixes"] == [{"name": "name", "text": text}]


def test_the_report_shows_good_rows_as_text_and_names_the_bad(estimate, tmp_path):
    log = [*rows(["[red]$\\x$\x1b[2J", *"bcd"]), row("e", 0) | {"timestamp": "yesterday"}]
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
