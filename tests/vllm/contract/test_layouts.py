"""Lending and seeding on each layout of KV cache, and behind each connector that shares."""

import threading
from queue import Queue

import pytest
from vllm import SamplingParams
from vllm.v1.core.sched.interface import PauseState
from vllm.v1.outputs import KVConnectorOutput

from safekv.evaluation.vllm_rig import BLOCK_SIZE
from tests.vllm.contract.engine import HEAD, LAYOUTS, PROMPT, connector, offloading, salt

MAMBA = {"layers": ["full", "mamba"]}


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_seed_is_lent_until_the_demotion(start, is_async, options):
    engine = start(is_async=is_async, **options)
    digests = engine.share_head()
    engine.seed_head()
    assert [engine.ask("a"), engine.ask("b")] == [4, 4]
    assert engine.hook.counters["borrowed_tokens"] == 2 * len(HEAD)
    own = engine.ask("owner")
    assert engine.ask("a") == own > 4
    engine.detector.demote(digests)
    assert [engine.ask("c"), engine.ask("owner")] == [0, own]
    assert engine.hook.counters["hook_faults"] == 0


@pytest.mark.parametrize("options", LAYOUTS)
@pytest.mark.parametrize("victim", ["owner", "default"])
def test_a_right_guess_looks_like_a_wrong_one(start, options, victim):
    def served(secret, guess, place):
        def prompt(token):
            return PROMPT[:place] + [token] + [200] * 50

        engine.scheduler.reset_prefix_cache(reset_connector=bool(engine.scheduler.connector))
        engine.ask("owner", PROMPT)
        engine.ask(victim, prompt(secret))
        engine.seed_head()
        return [engine.ask(f"prober {number}", prompt(guess)) for number in range(3)]

    engine = start(**options)
    engine.share_head()
    for place in range(len(HEAD) + engine.lookahead, len(HEAD) + 2 * BLOCK_SIZE, 5):
        assert served(47, 47, place) == served(48, 47, place) == [4, 4, 4]


@pytest.mark.parametrize("layers", [["full", "sliding"], ["full", "mamba"]])
def test_with_no_seed_a_voter_that_recomputes_leaves_the_state_to_lend(start, layers):
    engine = start(layers=layers)
    engine.share_head()
    assert [engine.ask("a"), engine.ask("b"), engine.ask("voter")] == [0, 0, 0]
    engine.promote(engine.last_request, 4)
    # The owner's own blocks, which lack that state, must not hide the voter's.
    assert [engine.ask("c"), engine.ask("owner", HEAD + [201] * 40)] == [4, 4]


def test_a_part_filled_block_is_lent_by_a_seed_alone(start):
    engine = start(**MAMBA, block_size=3 * BLOCK_SIZE)
    engine.share_head(token_ids=HEAD + [200] * 9)
    assert engine.ask("owner") == 4
    assert engine.ask("a") < 4
    engine.seed_head()
    assert engine.ask("b") == 4


def test_borrowers_later_turns_do_not_get_a_seeds_state_evicted(start):
    engine = start(**MAMBA, num_blocks=40)
    engine.share_head()
    engine.seed_head()
    assert [engine.ask("a", PROMPT + [7] * 40 * turn) for turn in range(3)] == [4, 6, 8]
    pool = engine.scheduler.kv_cache_manager.block_pool
    num_unused = sum(block.block_hash is None for block in pool.blocks[1:])
    pool.free_blocks(pool.get_new_blocks(num_unused + 2))
    assert engine.ask("b") == 4


def test_a_seed_wakes_an_idle_engine_unless_it_is_paused(start):
    class EngineCore:
        def __init__(self):
            self.input_queue = Queue()
            self.rig = start()

    core = EngineCore()
    engine, scheduler = core.rig, core.rig.scheduler
    engine.share_head()
    engine.drain()
    scheduler.reset_prefix_cache()
    scheduler.set_pause_state(PauseState.PAUSED_NEW)
    engine.order_seed(HEAD)
    threading.Thread(target=engine.hook.on_seed).start()
    assert core.input_queue.get(timeout=30)[0].name == "WAKEUP"
    assert not scheduler.has_requests()
    scheduler.set_pause_state(PauseState.UNPAUSED)
    engine.drain()
    assert engine.ask("a") == 4


@pytest.mark.parametrize(
    ("token_ids", "adapter"), [(HEAD, "gone"), ([10**6] * 64, ""), ([1] * 2**16, "")]
)
def test_a_seed_that_could_stop_a_worker_is_not_run(start, token_ids, adapter):
    engine = start()
    engine.share_head()
    engine.order_seed(token_ids, adapter)
    engine.finish(*engine.plan())
    assert not engine.scheduler.requests
    assert engine.hook.counters["requests"] == 1


def test_a_borrower_loads_its_own_offloaded_blocks_after_the_lent_ones(start):
    engine = start(**offloading())
    engine.share_head()
    assert engine.ask("a") == 4
    engine.drain()
    assert engine.scheduler.reset_prefix_cache()
    assert engine.ask("stranger") == 0, "a lender that is only on the CPU lends nothing"
    assert engine.ask("owner", [*HEAD, 1]) == 4
    before = engine.hook.counters.copy()
    assert engine.ask("a") == 6
    assert engine.hook.counters["requests"] == before["requests"] + 1
    assert engine.hook.counters["borrowed_tokens"] == before["borrowed_tokens"] + len(HEAD)


def _transfer(**fields):
    return SamplingParams(max_tokens=1, extra_args={"kv_transfer_params": fields})


def test_both_halves_of_a_split_over_nixl_borrow(start):
    prefill, decode = (start(**connector("NixlConnector")) for _ in range(2))
    prefill.share_head()
    decode.share_head()
    (lent,) = _block_ids(decode, decode.last_request)

    prefill.scheduler.add_request(
        prefill.request(PROMPT, salt("a"), _transfer(do_remote_decode=True))
    )
    step, answer = prefill.plan()
    assert step.scheduled_new_reqs[0].num_computed_tokens == len(HEAD)
    (output,) = prefill.scheduler.update_from_output(step, answer)[0].outputs
    assert output.kv_transfer_params["remote_block_ids"][0][:4] == lent[:4]

    request = decode.request(PROMPT, salt("a"), _transfer(**output.kv_transfer_params))
    decode.scheduler.add_request(request)
    step, answer = decode.plan()
    (pull,) = step.kv_connector_metadata.reqs_to_recv.values()
    assert len(pull.local_block_ids[0]) == 3
    assert not set(pull.local_block_ids[0]) & set(lent), "a pull would overwrite a lent block"
    assert decode.hook.counters["borrowed_tokens"] == len(HEAD)
    answer.kv_connector_output = KVConnectorOutput(finished_recving={request.request_id})
    decode.finish(step, answer)
    decode.drain()
    assert [decode.ask("a"), decode.ask("b")] == [6, 4]


def test_a_hybrid_borrows_through_the_lookup_that_nixl_asks_for(start):
    engine = start(**MAMBA, **connector("NixlConnector"))
    assert engine.scheduler.connector.supports_divergent_local_hybrid_hits
    digests = engine.share_head()
    assert engine.ask("a") == 0, "the owner left no state where the head ends"
    engine.seed_head()
    assert engine.ask("b") == 4
    assert engine.hook.counters["borrowed_tokens"] == len(HEAD)
    engine.detector.demote(digests)
    assert engine.ask("c") == 0


def _block_ids(engine, request):
    return engine.scheduler.kv_cache_manager.get_computed_blocks(request)[0].get_block_ids()
