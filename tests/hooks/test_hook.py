"""The hook alone, with a scripted detector."""

from array import array
from functools import partial
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.bench.harness.detector import salt
from safekv.bench.harness.modelless_engine import ModellessEngine
from serving_hooks import pins
from serving_hooks.blocks import Model, pack_tokens, unpack_tokens
from serving_hooks.hook import Hook, Prompt, Reserve
from serving_hooks.prefix_set import PrefixSet
from serving_hooks.scripted import ScriptedDetector
from serving_hooks.seeds import plan_seeds
from serving_hooks.settings import HookSettings

MODEL = Model("model", b"", block_size=2)
TOKENS = list(range(12))
DIGESTS = list(MODEL.digests(pack_tokens(TOKENS)))
SETTINGS = HookSettings(detector="ipc://unused")
prefixes = st.lists(st.lists(st.integers(0, 1), max_size=14).map(pack_tokens), max_size=6)


@pytest.fixture
def engine():
    engine = ModellessEngine(partial(Hook, MODEL, SETTINGS), 1000)
    engine.detector = ScriptedDetector(engine.hook)
    engine.detector.promote(TOKENS)
    assert engine.on_offer(salt("a"), TOKENS) == 6
    return engine


@pytest.mark.parametrize("place", range(12))
def test_a_prompt_that_leaves_a_prefix_borrows_up_to_there(engine, place):
    assert engine.on_offer(salt("a"), [*TOKENS[:place], 99, *TOKENS[place + 1 :]]) == place // 2


def test_after_a_lapse_a_scope_keeps_as_much_as_it_borrowed(engine):
    engine.serve(salt("a"), [*TOKENS[:8], 99])
    engine.detector.demote(TOKENS, is_lapse=True)
    assert [engine.on_offer(salt(tenant), TOKENS) for tenant in "ab"] == [4, 0]


@pytest.mark.parametrize("victim_sends", [[*TOKENS, 99], [99] * 13])
def test_which_borrower_is_forgotten_does_not_show_who_else_has_borrowed(
    engine, monkeypatch, victim_sends
):
    monkeypatch.setattr(pins, "_MAX_SCOPES", 2)
    for tenant, tokens in (("a", [*TOKENS, 99]), ("victim", victim_sends), ("b", [*TOKENS, 99])):
        engine.serve(salt(tenant), tokens)
    engine.detector.demote(TOKENS, is_lapse=True)
    assert [engine.on_offer(salt(tenant), TOKENS) for tenant in "ab"] == [0, 6]


def test_a_fault_while_an_order_is_applied_ends_all_lending(engine, monkeypatch):
    engine.detector.demote(TOKENS)
    with monkeypatch.context() as patch:
        patch.setattr(pins.Pins, "advance", lambda *_: 1 / 0)
        engine.step()
    engine.detector.renew()
    assert (engine.on_offer(salt("a"), TOKENS), engine.hook.counters["hook_faults"]) == (0, 1)
    engine.detector.promote(TOKENS)
    assert engine.on_offer(salt("a"), TOKENS) == 6


@pytest.mark.parametrize("is_demoted", [True, False])
def test_a_seed_is_lent_only_once_it_is_pinned_and_if_it_is_still_wanted(is_demoted):
    released, now = [], 0
    hook = Hook(MODEL, SETTINGS, Reserve(100, released.append), clock=lambda: now)
    detector = ScriptedDetector(hook, lambda: now)
    detector.promote(TOKENS)
    hook.step()
    hook.finish_seed(hook.take_seed(), None)
    assert hook.take_seed() is None, "one that has failed waits"
    now = 10
    hook.step()
    seed = hook.take_seed()
    assert hook.look_up(Prompt(salt("a"), TOKENS)) is None
    if is_demoted:
        detector.demote(TOKENS)
        hook.step()
    hook.finish_seed(seed, "blocks")
    assert (released, hook.look_up(Prompt(salt("a"), TOKENS))) == (
        (["blocks"], None) if is_demoted else ([], (seed, 6))
    )


@pytest.mark.parametrize("may_vote", [True, False])
def test_a_request_that_may_not_vote_is_not_published_and_each_counts_once(engine, may_vote):
    hook, prompt = engine.hook, Prompt(salt("a"), TOKENS, may_vote=may_vote)
    for _ in range(2):
        hook.record(prompt, hook.look_up(prompt), 10, 10)
    assert hook.counters["borrowed_tokens"] == 10
    assert len(list(iter(hook.mailbox.take_publish, None))) == may_vote


@given(prefixes, prefixes, st.integers(0, 3))
def test_a_set_of_prefixes_finds_the_longest_match(known, asked, lookahead):
    model = Model("model", b"", 2, lookahead)
    for tokens in asked:
        common = (len({*model.digests(tokens)} & {*model.digests(one)}) for one in known)
        assert PrefixSet(model, known).match(tokens) == max(common, default=0)


@given(prefixes, st.integers(0, 30), st.integers(1, 2), st.sampled_from([0, 2]))
def test_planned_seeds_fit_and_stop_at_each_end_and_branch(listed, size, alignment, state_cost):
    reserve = Reserve(size, cost=lambda start, stop: stop - start + state_cost, alignment=alignment)
    plans, room = plan_seeds(MODEL, reserve, listed)
    seeds = {seed for plan in plans for seed in plan}
    num_blocks = len({digest for seed in seeds for digest in MODEL.digests(seed)})
    assert num_blocks + state_cost * len(seeds) <= size - room <= size
    if room >= 7 + state_cost:
        for one, other in product(listed, listed):
            common = MODEL.num_common_blocks(one, other)
            assert MODEL.head(one, common - common % alignment) in {b"", *seeds}


@given(st.lists(st.integers(0, 2**31 - 1)))
def test_an_array_packs_as_a_list_does(token_ids):
    assert pack_tokens(array("i", token_ids)) == pack_tokens(token_ids)
    assert list(unpack_tokens(pack_tokens(token_ids))) == token_ids


@given(st.integers(0, 11))
def test_a_digest_names_its_block_and_all_before_it(place):
    changed = MODEL.digests(pack_tokens([*TOKENS[:place], 99, *TOKENS[place + 1 :]]))
    same = [ours == theirs for ours, theirs in zip(DIGESTS, changed, strict=True)]
    assert same == [position < place // 2 for position in range(6)]
