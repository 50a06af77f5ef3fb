import pytest

from serving_hooks.blocks import pack_tokens
from serving_hooks.pins import RETIRED_SECONDS, Pins
from serving_hooks.scope import SEED_SALT, Policy
from serving_hooks.wire import Barrier, Mode
from tests.sglang.cache.rig import TEXT, Rig, salt

HEAD = TEXT[:48]


def test_a_loan_and_its_end():
    rig = Rig()
    assert [rig.ask(salt(tenant)) for tenant in "aab"] == [0, 69, 0]
    rig.promote(HEAD)
    assert [rig.ask(salt(tenant)) for tenant in "cca"] == [48, 69, 69]
    assert rig.hook.counters["borrowed_tokens"] == 96
    assert rig.ask(salt("c", Policy.ISOLATED)) == 0

    rig.detector.demote(HEAD)
    assert rig.ask(salt("c"), [*TEXT[:10], 1, 2]) == 0
    assert [rig.ask(salt(tenant)) for tenant in "dca"] == [0, 10, 69]
    again = rig.submit(salt("c"), TEXT)
    rig.prefill()
    assert again.authors == [True] * 69


def test_a_demotion_leaves_a_borrower_its_other_conversations():
    rig, other, private = Rig(), [5] * 70, [6] * 70
    rig.promote(HEAD)
    rig.promote(other[:48])
    assert [rig.ask(salt("a"), text) for text in (TEXT, other, private)] == [48, 48, 0]
    rig.detector.demote(HEAD)
    assert [rig.ask(salt("a"), text) for text in (TEXT, other, private)] == [0, 69, 69]


def test_a_conversation_keeps_its_history_when_its_loan_grows():
    rig = Rig()
    rig.promote(TEXT[:16])
    assert rig.ask(salt("a")) == 16
    rig.promote(HEAD)
    assert [rig.ask(salt("a")), rig.ask(salt("b"))] == [69, 48]


def test_ranking_sees_what_the_tenant_may_see_and_copies_nothing():
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(HEAD)
    rig.submit(salt("isolated", Policy.ISOLATED), TEXT)
    for tenant, text in [("b", [*TEXT[:50], *[1] * 20]), ("c", TEXT), ("a", TEXT)]:
        rig.submit(salt(tenant), text)
    num_free = rig.allocator.available_size()
    ranked = rig.planner.calc_priority(rig.waiting)
    assert [(req.rid, req.num_matched_prefix_tokens) for req in ranked] == [
        ("4", 69),
        ("2", 48),
        ("3", 48),
        ("1", 0),
    ]
    assert (rig.allocator.available_size(), rig.hook.counters["requests"]) == (num_free, 1)


def test_a_chunked_request_is_published_once_without_its_output():
    rig = Rig()
    rig.ask(salt("a", Policy.DETECTED), chunk_tokens=32, max_new_tokens=12)
    assert rig.hook.mailbox.take_publish().tokens == pack_tokens(TEXT)
    assert rig.hook.mailbox.take_publish() is None


@pytest.mark.parametrize("unsalted", [None, SEED_SALT, f"{SEED_SALT}/1"])
def test_no_salt_and_the_seeds_salt_are_private_to_the_request(unsalted):
    rig = Rig(declared=[HEAD])
    rig.run()
    assert [rig.ask(one) for one in (unsalted, unsalted, "x", "x", salt("a"))] == [0, 0, 0, 69, 48]


@pytest.mark.parametrize(
    ("options", "barrier"),
    [
        ({"input_embeds": [[0.0]] * 70}, Barrier.EXTRA_KEY),
        ({"extra_key": "elastic_ep_size=2"}, Barrier.EXTRA_KEY),
        ({"lora_id": "one"}, Barrier.ADAPTER),
    ],
)
def test_what_is_not_plain_text_shares_nothing_and_says_why(options, barrier):
    rig = Rig()
    rig.promote(HEAD)
    assert [rig.ask(salt("a", Policy.DETECTED), **options) for _ in range(2)] == [0, 69]
    assert rig.hook.mailbox.take_publish() is None
    assert rig.hook.hello().counters[barrier.counter] == 2
    assert rig.ask(salt("b")) == 48


def test_a_fault_in_the_hook_ends_in_caching_per_tenant(monkeypatch):
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(HEAD)
    assert rig.ask(salt("b")) == 48
    monkeypatch.setattr(Pins, "find_loan", None)
    assert [rig.ask(salt(tenant)) for tenant in "abc"] == [69, 0, 0]
    assert rig.hook.counters["hook_faults"]


@pytest.mark.parametrize("end", ["demotion", "off", "time"])
def test_a_borrower_keeps_its_tokens_after_a_lapse_but_no_longer(end):
    rig = Rig()
    rig.ask(salt("a"), [*TEXT[:20], 1])
    rig.promote(HEAD)
    assert rig.ask(salt("a")) == 48
    rig.now += 3600
    assert [rig.ask(salt("a")), rig.ask(salt("stranger"))] == [69, 0]
    if end == "demotion":
        rig.detector.demote(HEAD)
    elif end == "off":
        rig.detector.renew(mode=Mode.OFF)
    else:
        rig.now += RETIRED_SECONDS
    assert rig.ask(salt("a")) == 20
    assert rig.cache.protected_size() == 0


def test_sparse_attention_lends_its_index_too():
    rig, text = Rig(page_size=64, size=1024, pool="dsa", context_len=256), list(range(200))
    rig.promote(text[:128])
    assert [rig.ask(salt("c"), text) for _ in range(2)] == [128, 192]
    rig.detector.demote(text[:128])
    assert [rig.ask(salt("c"), text) for _ in range(2)] == [0, 192]


@pytest.mark.parametrize("can_copy", [True, False])
def test_a_drafters_kv_is_lent_too_or_nothing_is(configure, can_copy):
    configure(speculative_algorithm="EAGLE3", speculative_num_draft_tokens=4)
    rig = Rig(is_eagle=True, declared=[TEXT[:49]])
    if not can_copy:
        rig.draft_worker._draft_model_runners()[0].token_to_kv_pool = object()
    rig.run()
    assert rig.ask(salt("a")) == 48 * can_copy
    # A block's last slot depends on the token after it.
    assert rig.ask(salt("b"), [*HEAD, *[1] * 20]) == 32 * can_copy
    assert ("drafter" in rig.hook.hello().isolated_because) != can_copy
