"""Lending on each layout of KV cache, and behind each connector that shares."""

import pytest
from vllm.v1.outputs import KVConnectorOutput

from safekv.bench.vllm.stepped import BLOCK_SIZE
from tests.vllm.contract.engine import HEAD, LAYOUTS, PROMPT, connector, offloading, salt, transfer

MAMBA = {"layers": ["full", "mamba"]}


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_seed_is_lent_until_the_demotion(start, is_async, options):
    engine = start(is_async=is_async, **options)
    engine.ask("owner")
    head = engine.share()
    assert [engine.ask("a"), engine.ask("b")] == [4, 4]
    assert engine.hook.counters["borrowed_tokens"] == 2 * len(HEAD)
    own = engine.ask("owner")
    assert engine.ask("a") == own > 4
    engine.detector.demote(head)
    assert [engine.ask("c"), engine.ask("owner")] == [0, own]
    engine.drain()
    assert engine.hook.counters["hook_faults"] == engine.num_held_blocks == 0


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_right_guess_looks_like_a_wrong_one(start, options):
    def served(secret, guess, place):
        def prompt(token):
            return PROMPT[:place] + [token] + [200] * 50

        engine.scheduler.reset_prefix_cache(reset_connector=bool(engine.scheduler.connector))
        engine.ask("voter", prompt(secret))
        engine.drain()
        engine.ask("default", prompt(secret))
        return [engine.ask(f"prober {number}", prompt(guess)) for number in range(3)]

    engine = start(**options)
    engine.share()
    for place in range(len(HEAD) + engine.lookahead, len(HEAD) + 2 * BLOCK_SIZE, 5):
        assert served(47, 47, place) == served(48, 47, place) == [4, 4, 4]


@pytest.mark.parametrize("options", LAYOUTS)
@pytest.mark.parametrize("num_blocks", [8, 100])
def test_a_tenant_that_leaves_a_prefix_midway_gains(start, options, num_blocks):
    engine = start(num_blocks=1024, **options)
    prefix = engine.share([place % 199 for place in range(num_blocks * BLOCK_SIZE + 3)])
    engine.turn_cache_over()
    for common in (num_blocks * 3 // 8, num_blocks // 2, num_blocks - 1):
        found = engine.ask(f"leaves at {common}", prefix[: common * BLOCK_SIZE + 3] + [200] * 40)
        assert common - num_blocks / 4 < found <= common


@pytest.mark.parametrize("options", LAYOUTS)
@pytest.mark.parametrize("is_pinned", [True, False], ids=["pinned", "control"])
def test_eviction_does_not_show_which_prefix_is_in_use(start, monkeypatch, options, is_pinned):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.5")
    engine = start(num_blocks=48 * len(options.get("layers", ["full"])), **options)
    prefixes = [engine.share([token] * (len(HEAD) + engine.lookahead)) for token in (1, 2, 3)]
    if not is_pinned:
        _lend_without_pinning(engine, monkeypatch)
    for turn in range(70):
        assert engine.ask(f"victim's user {turn}", [*prefixes[1], *[200] * 9]) == 4
        engine.ask(f"other {turn}", [100 + turn] * 40)
    found = [engine.ask("prober", [*prefix, *[201] * 9]) for prefix in prefixes]
    if is_pinned:
        assert found == [4, 4, 4]
    else:
        assert found[0] == found[2] < found[1]


def _lend_without_pinning(engine, monkeypatch):
    """The seeds' blocks join the queue for eviction, and are lent for as long as they last."""
    pool = engine.pool
    pool.free_blocks([block for block in pool.blocks[1:] if block.ref_cnt])

    def reader(pinned, request, loan):
        get = pool.get_cached_block
        lent = dict(zip(request.block_hashes, loan.seed.pin.hashes, strict=False))
        return lambda name, groups: get(name, groups) or get(lent.get(name, name), groups)

    monkeypatch.setattr("serving_hooks.vllm.pinned.PinnedBlocks.reader", reader)


@pytest.mark.parametrize("kind", ["sliding", "mamba"])
def test_state_that_a_seed_left_in_the_cache_is_not_lent(start, kind):
    engine = start(layers=["full", kind], num_blocks=1024)
    prefix = [place % 199 for place in range(64 * BLOCK_SIZE)]
    short = prefix[: 8 * BLOCK_SIZE]
    prompt = [*short, 200]
    engine.share(prefix)
    engine.share(short)
    assert engine.ask("a", prompt) == 8
    engine.detector.demote(short)
    assert engine.ask("b", prompt) == 0


def test_a_borrower_loads_its_own_offloaded_blocks_after_the_lent_ones(start):
    engine = start(**offloading())
    engine.share()
    assert engine.ask("a") == 4
    engine.drain()
    assert engine.scheduler.reset_prefix_cache()
    engine.drain()
    assert engine.ask("stranger") == 4
    before = engine.hook.counters.copy()
    assert engine.ask("a") == 6
    assert engine.hook.counters["requests"] == before["requests"] + 1
    assert engine.hook.counters["borrowed_tokens"] == before["borrowed_tokens"] + len(HEAD)


def test_both_halves_of_a_split_over_nixl_borrow_and_the_first_alone_counts(start):
    prefill, decode = (start(**connector("NixlConnector")) for _ in range(2))
    prefill.share()
    decode.share()
    lent = [block.block_id for block in decode.pool.blocks[1:] if block.ref_cnt]

    prefill.scheduler.add_request(
        prefill.request(PROMPT, salt("voter"), transfer(do_remote_decode=True))
    )
    step, answer = prefill.plan()
    assert step.scheduled_new_reqs[0].num_computed_tokens == len(HEAD)
    (output,) = prefill.scheduler.update_from_output(step, answer)[0].outputs
    assert output.kv_transfer_params["remote_block_ids"][0][:4] == lent

    request = decode.request(PROMPT, salt("voter"), transfer(**output.kv_transfer_params))
    decode.scheduler.add_request(request)
    step, answer = decode.plan()
    (pull,) = step.kv_connector_metadata.reqs_to_recv.values()
    assert len(pull.local_block_ids[0]) == 3
    assert not set(pull.local_block_ids[0]) & set(lent), "a pull would overwrite a lent block"
    answer.kv_connector_output = KVConnectorOutput(finished_recving={request.request_id})
    decode.finish(step, answer)
    decode.drain()
    (usage,) = prefill.hook.mailbox.take_reuse().usage.values()
    assert usage == (len(PROMPT), 0, len(HEAD))
    assert prefill.hook.mailbox.take_publish()
    assert decode.hook.mailbox.take_reuse() is decode.hook.mailbox.take_publish() is None
    assert [decode.ask("voter"), decode.ask("b")] == [6, 4]


def test_with_no_connector_a_request_that_claims_to_be_a_second_half_counts(start):
    engine = start()
    engine.ask("a", params=transfer(do_remote_prefill=True))
    assert engine.hook.counters["requests"] == 1


def test_a_hybrid_borrows_through_the_lookup_that_nixl_asks_for(start):
    engine = start(**MAMBA, **connector("NixlConnector"))
    assert engine.scheduler.connector.supports_divergent_local_hybrid_hits
    engine.share()
    assert engine.ask("b") == 4
    assert engine.hook.counters["borrowed_tokens"] == len(HEAD)
    engine.detector.demote(HEAD)
    assert engine.ask("c") == 0
