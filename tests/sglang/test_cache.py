import itertools
import json
import logging
import random

import pytest
from sglang.srt.runtime_context import get_context

from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Policy, pseudonym
from serving_hooks.sglang.cache import IsolatedCache, SharingCache
from serving_hooks.wire import Demote
from tests.sglang.rig import BLOCK, SECRET, TEXT, Rig, salt


@pytest.fixture(autouse=True)
def configure():
    overrides = []

    def install(**fields):
        fields |= {"radix_cache_backend": "safekv", "device": "cpu"}
        overrides.append(get_context().override_server_args(**fields))
        overrides[-1].install()

    install()
    yield install
    for override in reversed(overrides):
        override.restore()


@pytest.mark.parametrize("core", ["python", "rust"])
@pytest.mark.parametrize("page_size", [1, 16])
@pytest.mark.parametrize(("seed", "size"), [(0, 256), (1, 512), (2, 2048)])
def test_churn(seed, size, page_size, core):
    rig, dice = Rig(page_size, core, size), random.Random(seed)
    barred_from, lease_ends_at, seen = {}, 0.0, {"borrowed": 0, "own": 0}

    def check_admission(req, is_own):
        """Another tenant's KV is read only from promoted blocks, under a lease."""
        digests = rig.hook.model.digests("", pack_tokens(req.origin_input_ids))
        account = req.cache_salt.split("-")[2] if "-detected-" in req.cache_salt else None
        may_borrow = lambda digest: account not in barred_from.get(digest, [account])  # noqa: E731
        num_promoted = len(list(itertools.takewhile(may_borrow, digests)))
        is_leased = account and rig.now < lease_ends_at
        assert all(is_own[num_promoted * BLOCK if is_leased else 0 :])
        seen["own"] += sum(is_own)
        seen["borrowed"] += len(is_own) - sum(is_own)

    rig.on_admission = check_admission
    salts = [*map(salt, "abcde"), salt("f", Policy.ISOLATED), "foreign", None]
    # Pieces of 12 tokens with a common start, so that texts fork inside blocks too.
    pieces = [[1] * 5 + [number] * 7 for number in (2, 2, 2, 2, 3)]
    for _ in range(400):
        if len(rig.waiting) < 6:
            text = [
                token for piece in dice.choices(pieces, k=dice.randint(1, 8)) for token in piece
            ]
            rig.submit(dice.choice(salts), text, dice.randint(1, 6))
        rig.prefill(dice.choice([None, 32, 48]) if not rig.chunked else 32)
        rig.decode()
        while publish := rig.hook.mailbox.take_publish():
            if dice.random() < 0.3:
                barred = frozenset(pseudonym(SECRET, t) for t in dice.sample("abcde", 1))
                digests = rig.promote(dice.randint(1, 6), publish, barred)
                barred_from |= dict.fromkeys(digests, barred)
                lease_ends_at = rig.now + 10
        event = dice.random()
        if event < 0.08 and barred_from:
            digest = dice.choice(sorted(barred_from))
            rig.order(Demote, [digest])
            del barred_from[digest]
        elif event < 0.12:
            rig.now += 10
        elif event < 0.2 and rig.running:
            rig.retract(dice.choice(rig.running))
        elif event < 0.23 and rig.running:
            rig.retract(rig.running[0])
            rig.waiting.pop()
        rig.check_slots()
    assert min(seen.values()) > 300
    assert not rig.hook.counters["hook_faults"]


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


def test_a_copy_serves_while_the_lease_lasts_though_its_source_has_gone():
    rig = Rig(size=160)
    rig.ask(salt("a"))
    rig.promote(3)
    assert rig.ask(salt("b")) == 48
    rig.ask("other", [9] * 80)
    assert [rig.ask(salt("b")), rig.hook.counters["borrowed_tokens"]] == [64, 96]
    rig.now += 10
    assert rig.ask(salt("b")) == 0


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
    assert len(rig.cache.ledger._copies) < 7


@pytest.mark.parametrize("method", ["step", "look_up", "record"])
def test_a_fault_in_the_hook_ends_in_caching_per_tenant(monkeypatch, method):
    rig = Rig()
    rig.ask(salt("a"))
    rig.promote(3)
    assert rig.ask(salt("b")) == 48
    monkeypatch.setattr(rig.hook, method, None)
    assert [rig.ask(salt(tenant)) for tenant in "ab"] == [69, 64 if method == "record" else 0]
    assert rig.hook.counters["hook_faults"]


@pytest.mark.parametrize(
    ("cause", "arguments", "context"),
    [
        ("tensor parallelism", {}, {"tp_size": 2}),
        ("hybrid model", {}, {"is_dsa": True}),
        ("speculative decoding", {"speculative_algorithm": "EAGLE3"}, {}),
    ],
)
def test_unproven_settings_serve_isolated(configure, caplog, cause, arguments, context):
    configure(**arguments)
    with caplog.at_level(logging.WARNING):
        rig = Rig(**context)
    assert type(rig.cache) is IsolatedCache and cause in caplog.text
    assert [rig.ask(name) for name in (salt("a"), salt("a"), None, None)] == [0, 69, 0, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"hicache_storage_backend": "file"},
        {"enable_lmcache": True},
        {"disaggregation_mode": "decode"},
    ],
)
def test_other_stores_of_kv_are_refused(configure, arguments):
    configure(**arguments)
    with pytest.raises(ValueError, match=f"--{next(iter(arguments)).replace('_', '-')}"):
        Rig()


@pytest.mark.parametrize("has_no_cache", [False, True])
def test_drafts_from_other_tenants_text_are_refused(configure, has_no_cache):
    configure(speculative_algorithm="ngram")
    with pytest.raises(ValueError, match="ngram may draft from other tenants' text"):
        Rig(disable_radix_cache=has_no_cache)


@pytest.mark.parametrize(
    ("events", "exposed"),
    [
        ({"publisher": "zmq"}, "tcp://*:5557"),
        ({"publisher": "zmq", "endpoint": "tcp://router:5557"}, "tcp://router:5557"),
        ({"publisher": "zmq", "endpoint": "ipc://x", "replay_endpoint": "tcp://*:1"}, "tcp://*:1"),
        ({"publisher": "zmq", "endpoint": "tcp://127.0.0.1:5557", "bind": True}, None),
        ({"publisher": "null"}, None),
    ],
)
def test_kv_events_must_stay_on_this_machine(configure, events, exposed):
    """Only the cache is built, so no socket is opened."""
    configure(kv_events_config=json.dumps(events))
    if exposed:
        with pytest.raises(ValueError, match="tokens and salt") as refusal:
            Rig()
        assert exposed in str(refusal.value)
    else:
        assert type(Rig().cache) is SharingCache
