"""When seeds run, and how they live with a busy, idle, paused or reset engine."""

import time
from queue import Queue
from unittest.mock import MagicMock

import pytest
from vllm import SamplingParams
from vllm.v1.core.sched.interface import PauseState
from vllm.v1.engine.core import DPEngineCoreProc
from vllm.v1.request import RequestStatus

from safekv.bench.vllm.stepped import BLOCK_SIZE
from serving_hooks import wire
from serving_hooks.scope import SEED_SALT
from tests.vllm.contract.engine import HEAD, LAYOUTS, PROMPT, salt, setting

LONG_REPLY = SamplingParams(max_tokens=20, ignore_eos=True)


class Core:
    """What the hook needs of vLLM's engine, which builds the scheduler."""

    def __init__(self, start, **options):
        self.input_queue, self.is_stopping = Queue(), False
        self.engine = start(**options)

    def is_running(self):
        return not self.is_stopping


def step(engine):
    engine.finish(*engine.plan())


def seed_request(engine):
    (seed,) = (one for one in engine.scheduler.requests.values() if one.cache_salt == SEED_SALT)
    return seed


def test_an_order_wakes_an_idle_engine_unless_it_is_paused_or_stopping(start):
    core = Core(start)
    engine, scheduler = core.engine, core.engine.scheduler
    assert not scheduler.has_requests()
    engine.detector.promote(HEAD)
    engine.hook.answer(wire.Renew("", 0, "", 0, time.monotonic(), 0))
    assert core.input_queue.get_nowait()[0].name == "WAKEUP"
    scheduler.set_pause_state(PauseState.PAUSED_NEW)
    assert not scheduler.has_requests()
    scheduler.set_pause_state(PauseState.UNPAUSED)
    core.is_stopping = True
    assert not scheduler.has_requests()
    core.is_stopping = False
    engine.drain()
    assert engine.ask("a") == 4
    assert engine.hook.counters["seed_tokens"] == len(HEAD) + 1


def test_nothing_is_lent_before_it_is_computed(start, is_async):
    engine = start(is_async=is_async)
    engine.detector.promote(HEAD)
    in_flight = engine.plan()
    engine.scheduler.add_request(engine.request(PROMPT, salt("early")))
    second = engine.plan()
    assert [new.num_computed_tokens for new in second[0].scheduled_new_reqs] == [0]
    engine.finish(*in_flight)
    engine.finish(*second)
    assert engine.ask("a") == 4


@pytest.mark.parametrize("policy", ["fcfs", "priority"])
def test_each_stop_goes_to_the_front_of_the_queue(start, policy):
    engine = start(layers=["full", "sliding"], **setting("scheduler_config.policy", policy))
    for number in range(200):
        request = engine.request([200] * 9, salt(str(number)), priority=-number)
        engine.scheduler.add_request(request)
    engine.detector.promote(HEAD)
    for _ in range(4):
        step(engine)
    assert engine.is_all_pinned
    assert 100 < len(engine.scheduler.waiting) < 200


@pytest.mark.parametrize("layers", [["full"], ["sliding"], ["full", "mamba"]])
def test_a_seed_that_is_preempted_is_pinned_in_the_end(start, is_async, layers):
    engine = start(is_async=is_async, layers=layers, chunk_tokens=BLOCK_SIZE)
    engine.detector.promote(HEAD)
    step(engine)
    seed, taken = seed_request(engine), []
    for _ in range(2):
        taken += engine.pool.get_new_blocks(engine.pool.get_num_free_blocks())
        step(engine)
    engine.pool.free_blocks(taken)
    engine.drain()
    assert seed.num_preemptions
    assert engine.ask("c") == 4


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_request_of_the_longest_length_runs_beside_a_full_reserve(start, monkeypatch, options):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.9")
    engine = start(num_blocks=64, max_model_len=300, chunk_tokens=100, **options)
    for token in range(20):
        engine.share([token] * 200)
    assert engine.num_held_blocks > 10
    assert len(engine.hook.hello().pins) < 20 or not engine.hook.hello().pins.popitem()[1].tokens
    engine.scheduler.add_request(request := engine.request([200] * 290, salt("a"), LONG_REPLY))
    for _ in range(40):
        step(engine)
    assert (request.num_tokens, request.num_preemptions) == (300, 0)


@pytest.mark.parametrize("num_steps", [0, 1, 30], ids=["waiting", "running", "pinned"])
def test_a_reset_succeeds_and_the_seeds_come_back(start, is_async, num_steps):
    engine = start(is_async=is_async, layers=["full", "mamba"], chunk_tokens=BLOCK_SIZE)
    engine.detector.promote(HEAD)
    for _ in range(num_steps):
        step(engine)
    assert engine.scheduler.reset_prefix_cache()
    assert engine.num_held_blocks == 0
    engine.drain()
    assert engine.ask("a") == 4


@pytest.mark.parametrize("mode", ["abort", "keep"])
@pytest.mark.parametrize("clears_cache", [True, False])
def test_seeds_sit_out_a_sleep_or_a_weight_update(start, is_async, mode, clears_cache):
    """Both are a pause, in the order of `EngineCore.pause_scheduler`."""
    engine = start(is_async=is_async, chunk_tokens=23)
    scheduler = engine.scheduler
    engine.share([9] * len(HEAD))
    engine.detector.promote(HEAD)
    step(engine)
    if mode == "abort":
        scheduler.finish_requests(None, RequestStatus.FINISHED_ABORTED)
    scheduler.set_pause_state(PauseState.PAUSED_ALL if mode == "keep" else PauseState.PAUSED_NEW)
    engine.drain()
    if clears_cache:
        assert scheduler.reset_prefix_cache(True)
        assert engine.num_held_blocks == 0
    engine.detector.renew()
    assert not scheduler.has_requests(), "a step would reach a sleeping worker"
    scheduler.set_pause_state(PauseState.UNPAUSED)
    engine.drain()
    assert [engine.ask("a"), engine.ask("b", [9] * 70)] == [4, 4]
    assert engine.hook.counters["seed_faults"] == 0


def test_pinned_blocks_are_no_load(start):
    engine = start()
    engine.share([1] * 40 * BLOCK_SIZE)
    engine.detector.renew()
    engine.drain()
    assert engine.hook.hello().load == 0
    engine.scheduler.add_request(engine.request([2] * 100 * BLOCK_SIZE, salt("a"), LONG_REPLY))
    step(engine)
    engine.detector.renew()
    step(engine)
    assert engine.hook.hello().load == pytest.approx(100 / (255 - 40))


def test_a_seed_that_could_stop_a_worker_is_not_run(start):
    engine = start()
    engine.detector.promote([10**6] * 64)
    assert not engine.plan()[0].num_scheduled_tokens
    assert engine.hook.counters["seed_faults"] == 1


def test_a_prefix_longer_than_the_model_takes_is_cut_short(start, monkeypatch):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.5")
    engine = start(max_model_len=4 * BLOCK_SIZE + 1)
    engine.share(PROMPT)
    assert engine.ask("a", HEAD) == 3


@pytest.mark.parametrize("is_guarded", [True, False], ids=["guarded", "control"])
def test_a_seed_does_not_start_one_lockstep_rank_alone(start, is_guarded):
    """On vLLM's own loop. A finished request makes the rank take a step outside any wave."""
    engine = Core(start, **setting("parallel_config.data_parallel_size", 2)).engine
    scheduler = engine.scheduler
    scheduler.seeder.is_lockstep &= is_guarded
    engine.ask("a")
    engine.detector.promote(HEAD)
    rank, alone = MagicMock(), []

    def process_engine_step():
        if not scheduler.has_requests():
            return False
        planned, answer = engine.plan()
        alone.append(planned.total_num_scheduled_tokens and not rank.engines_running)
        engine.finish(planned, answer)
        return bool(planned.total_num_scheduled_tokens)

    def run(num_rounds):
        rank._handle_shutdown.side_effect = [True] * num_rounds + [False]
        with pytest.raises(SystemExit):
            DPEngineCoreProc.run_busy_loop(rank)

    rank.configure_mock(scheduler=scheduler, engines_running=False, enable_fault_tolerance=False)
    rank.configure_mock(eep_scaling_state=None, deferred_step=None, current_wave=0)
    rank._process_engine_step, rank._has_global_unfinished_reqs = process_engine_step, bool
    run(3)
    assert any(alone) != is_guarded
    rank.engines_running = True
    scheduler.add_request(engine.request([200] * 9, salt("b")))
    run(3)
    assert any(alone) != is_guarded
    assert engine.ask("c") == 4
