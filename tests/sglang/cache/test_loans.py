import pytest

from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import SEED_SALT, Policy, pseudonym
from serving_hooks.wire import Demote, Grant, Mode, Promote, Renew, Seed
from tests.sglang.cache.rig import SECRET, TEXT, Rig, salt


def test_a_loan_and_its_end():
    rig = Rig()
    assert [rig.ask(salt(tenant)) for tenant in "aab"] == [0, 69, 0]
    digests = rig.promote(3)
    assert [rig.ask(salt("c")), rig.ask(salt("c"))] == [48, 64]
    assert rig.hook.counters["borrowed_tokens"] == 96
    assert rig.ask(salt("c", Policy.ISOLATED)) == 0

    rig.order(Demote, digests)
    assert [rig.ask(salt(tenant)) for tenant in "dca"] == [0, 0, 69]
    again = rig.submit(salt("c"), TEXT)
    rig.prefill()
    assert again.authors == [True] * 69


def test_the_start_of_a_demoted_copy_is_not_read_either():
    rig = Rig()
    rig.ask(salt("a"))
    digests = rig.promote(3)
    assert rig.ask(salt("b")) == 48
    rig.order(Demote, digests)
    assert rig.ask(salt("b"), [*TEXT[:10], 1, 2]) == 0


def test_a_copy_serves_though_its_source_has_gone():
    rig = Rig(size=160)
    rig.ask(salt("a"))
    rig.promote(3)
    assert rig.ask(salt("b")) == 48
    rig.ask("other", [9] * 80)
    assert [rig.ask(salt("b")), rig.hook.counters["borrowed_tokens"]] == [64, 96]


def test_a_loan_that_does_not_fit_is_recomputed():
    rig = Rig(size=96)
    rig.ask(salt("a"))
    rig.promote(4)
    assert [rig.ask(salt("b")), rig.ask(salt("b"))] == [0, 69]
    assert rig.hook.counters["borrowed_tokens"] == 0


def test_ranking_sees_what_the_tenant_may_see_and_copies_nothing():
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(3, barred=frozenset({pseudonym(SECRET, "barred")}))
    wrong_guess = [*TEXT[:50], *[1] * 20]
    for tenant, text in [("barred", TEXT), ("b", wrong_guess), ("c", TEXT), ("a", TEXT)]:
        rig.submit(salt(tenant), text)
    rig.receive()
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
    rig.ask(salt("a"), chunk_tokens=32, max_new_tokens=12)
    publish = rig.hook.mailbox.take_publish()
    assert (publish.tokens, len(publish.keys)) == (pack_tokens(TEXT), 4)
    assert not any(salt("a")[-32:].encode() in key for key in publish.keys)
    assert rig.hook.mailbox.take_publish() is None


def test_no_salt_is_private_to_itself():
    rig = Rig()
    assert [rig.ask(cache_salt) for cache_salt in (None, None, "x", "x")] == [0, 0, 0, 69]


def test_blocks_are_lent_within_one_adapter():
    rig = Rig()
    rig.ask(salt("a"), lora_id="one")
    rig.promote(3)
    assert [rig.ask(salt("b"), lora_id=name) for name in (None, "two", "one")] == [0, 0, 48]
    assert rig.ask(salt("c"), extra_key="one") == 0


@pytest.mark.parametrize("options", [{"input_embeds": [[0.0]] * 70}, {"extra_key": "mine"}])
def test_what_is_not_plain_text_neither_lends_nor_borrows(options):
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(3)
    assert [rig.ask(salt("b"), **options) for _ in range(2)] == [0, 69]
    assert rig.hook.mailbox.take_publish() is None
    assert rig.ask(salt("b")) == 48


def test_evicted_copies_are_forgotten():
    rig = Rig(size=160)
    rig.ask(salt("a"))
    rig.promote(3)
    for number in range(20):
        assert rig.ask(salt("a")) >= 48
        assert rig.ask(salt(f"tenant {number}")) == 48
    assert len(rig.cache.loans._copies) < 7


@pytest.mark.parametrize("method", ["poll", "look_up", "record"])
def test_a_fault_in_the_hook_ends_in_caching_per_tenant(monkeypatch, method):
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(3)
    assert rig.ask(salt("b")) == 48
    monkeypatch.setattr(rig.hook, method, None)
    expected = {"poll": [69, 64, 0], "look_up": [69, 0, 0], "record": [69, 64, 48]}[method]
    assert [rig.ask(salt(tenant)) for tenant in "abc"] == expected
    assert rig.hook.counters["hook_faults"]


@pytest.mark.parametrize("num_own_tokens", [0, 20])
@pytest.mark.parametrize("outage", ["lapse", "restart"])
@pytest.mark.parametrize("end", ["demotion", "off"])
def test_a_borrower_keeps_its_tokens_through_an_outage(outage, end, num_own_tokens):
    rig, (borrower, stranger) = Rig(), (salt(name, Policy.BORROWS) for name in "bc")
    rig.ask(borrower, [*TEXT[:num_own_tokens], 1])
    rig.ask(salt("a"))
    digests = rig.promote(3)
    assert rig.ask(borrower) == 48
    if outage == "lapse":
        rig.now += 10
    else:
        rig.restart_detector()
    assert [rig.ask(borrower), rig.ask(stranger)] == [64, 0]
    if end == "demotion":
        rig.order(Demote, digests)
    else:
        rig.order(Renew, rig.now, 10, Mode.OFF)
    assert rig.ask(borrower) == num_own_tokens // 16 * 16


@pytest.mark.parametrize("adapter", ["", "one"])
def test_a_seed_leaves_a_copy_where_no_voter_has_been(adapter):
    rig, tokens, admitted = Rig(), pack_tokens(TEXT[:48]), []
    digests = list(rig.hook.model.digests(adapter, tokens))
    rig.order(Promote, [Grant(digests, [], frozenset())])
    rig.order(Renew, rig.now, 10)
    ask = lambda name: rig.ask(salt(name, Policy.BORROWS), lora_id=adapter or None)  # noqa: E731
    assert [ask("a"), ask("b")] == [0, 0]
    rig.order(Seed, adapter, tokens)
    rig.on_admission = lambda req, _: admitted.append((req.cache_salt, req.finished_output))
    rig.run(chunk_tokens=32)
    assert admitted == ([] if adapter else [(SEED_SALT, True)])
    assert ask("c") == (0 if adapter else 48)
    rig.order(Demote, digests)
    assert ask("d") == 0


def test_sparse_attention_lends_its_index_too():
    rig, text = Rig(page_size=64, pool="dsa", is_dsa=True), list(range(200))
    assert [rig.ask(salt(name), text) for name in "ab"] == [0, 0]
    digests = rig.promote(2)
    assert [rig.ask(salt("c"), text) for _ in range(2)] == [128, 192]
    rig.order(Demote, digests)
    assert [rig.ask(salt("c"), text) for _ in range(2)] == [0, 192]
