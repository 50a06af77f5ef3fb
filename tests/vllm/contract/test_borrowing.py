import gc
import weakref

import pytest
import torch
from vllm import SamplingParams
from vllm.config import KVEventsConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core.kv_cache_utils import maybe_convert_block_hash
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from safekv.bench.vllm.stepped import BLOCK_SIZE
from serving_hooks.scope import SEED_SALT, Policy, Scope
from tests.vllm.contract.engine import HEAD, PROMPT, salt


def test_one_flag_serves_both_kinds_of_scheduling(engine, is_async):
    assert isinstance(engine.scheduler, AsyncScheduler) == is_async


@pytest.mark.parametrize("chunk_tokens", [23, 4096])
def test_only_promoted_blocks_are_lent_and_only_until_the_demotion(start, is_async, chunk_tokens):
    engine = start(is_async=is_async, chunk_tokens=chunk_tokens)
    assert [engine.ask("early"), engine.ask("owner"), engine.ask("owner")] == [0, 0, 6]
    engine.share()
    assert [engine.ask("borrower"), engine.ask("borrower")] == [4, 6]
    engine.detector.demote(HEAD)
    assert [engine.ask("late"), engine.ask("borrower"), engine.ask("owner")] == [0, 0, 6]
    assert engine.hook.counters["borrowed_tokens"] == 2 * len(HEAD)


def test_shadow_mode_lends_nothing_and_counts_what_it_would(start, monkeypatch):
    monkeypatch.setenv("SAFEKV_MODE", "shadow")
    engine = start()
    engine.share()
    assert [engine.ask("a"), engine.ask("a")] == [0, 6]
    counters = engine.hook.counters
    assert (counters["shadow_tokens"], counters["borrowed_tokens"]) == (len(HEAD), 0)


def test_after_a_lapse_only_earlier_borrowers_borrow(engine):
    engine.share()
    assert engine.ask("first") == 4
    engine.lapse()
    assert [engine.ask("second"), engine.ask("first")] == [0, 6]


@pytest.mark.parametrize("no_salt", [None, "", SEED_SALT, f"dynamo-cache-salt:{SEED_SALT}"])
def test_a_request_with_no_salt_or_the_seeds_is_private_to_itself(engine, no_salt):
    engine.share()
    assert [engine.serve(engine.request(PROMPT, no_salt)) for _ in range(2)] == [0, 0]
    assert engine.ask("a") == 4


@pytest.mark.parametrize("own_salt", ["from-elsewhere", salt("a", policy=Policy.ISOLATED)])
def test_a_foreign_or_isolated_salt_keeps_its_cache_and_shares_nothing(engine, own_salt):
    engine.share()
    cached = [engine.serve(engine.request(PROMPT, own_salt)) for _ in range(2)]
    assert cached == [0, 6 * BLOCK_SIZE]
    assert engine.ask("a") == 4


def test_a_request_on_an_adapter_neither_borrows_nor_votes(engine):
    engine.share()
    legal = {"lora_request": LoRARequest("legal", 1, "/one")}
    assert [engine.ask(tenant, **legal) for tenant in ("voter", "voter", "a")] == [0, 6, 0]
    assert engine.hook.counters["adapter_requests"] == 3
    assert engine.hook.mailbox.take_publish() is None
    assert engine.ask("voter") == 4
    assert engine.hook.mailbox.take_publish()


@pytest.mark.parametrize("name", [salt("owner"), SEED_SALT])
def test_an_adapter_named_like_a_salt_reaches_nothing(engine, name):
    engine.ask("owner")
    engine.share()
    adapter = LoRARequest(name, 1, "/one")
    for own_salt in (None, salt("prober")):
        assert engine.serve(engine.request(PROMPT, own_salt, lora_request=adapter)) == 0
    assert engine.ask("owner") == 6


def test_generated_tokens_are_never_handed_to_the_hook(engine):
    recorded = engine.watch_records()
    params = SamplingParams(max_tokens=3 * BLOCK_SIZE, ignore_eos=True)
    engine.ask("a", params=params)
    assert engine.ask("a", PROMPT + [7] * 3 * BLOCK_SIZE) == 9
    assert list(recorded[0].token_ids) == PROMPT


def test_a_beam_search_step_borrows_and_does_not_vote(engine):
    engine.share()
    recorded = engine.watch_records()
    step = SamplingParams(logprobs=4, max_tokens=1, detokenize=False)
    assert [engine.ask("a", params=step), engine.ask("a", [*PROMPT, 7], params=step)] == [4, 6]
    engine.ask("a")
    assert [prompt.may_vote for prompt in recorded] == [False, False, True]


def test_dynamos_prefill_request_borrows_and_votes_under_its_tagged_salt(engine):
    engine.share()
    prefill = SamplingParams(max_tokens=1, min_tokens=1, detokenize=False)
    tagged = [f"dynamo-cache-salt:{salt(tenant)}" for tenant in ("voter", "voter", "a")]
    cached = [engine.serve(engine.request(PROMPT, one, prefill)) / BLOCK_SIZE for one in tagged]
    assert cached == [4, 6, 4]
    assert engine.hook.mailbox.take_publish().account == Scope.from_salt(salt("voter")).account


def test_parallel_samples_all_borrow(engine):
    engine.share()
    for _ in range(3):
        engine.scheduler.add_request(engine.request(PROMPT, salt("a")))
    step, _ = engine.plan()
    cached = [request.num_computed_tokens / BLOCK_SIZE for request in step.scheduled_new_reqs]
    assert cached == [4, 6, 6]


def _image_at(offset):
    place = PlaceholderRange(offset=offset, length=4)
    return {"mm_features": [MultiModalFeatureSpec(None, "image", "an-id", place)]}


def _embeddings_from(offset):
    is_text = [place < offset for place in range(len(PROMPT))]
    return {"prompt_embeds": torch.ones(len(PROMPT), 2), "prompt_is_token_ids": is_text}


@pytest.mark.parametrize("media", [_image_at, _embeddings_from])
def test_nothing_is_shared_from_the_first_media_on(engine, media):
    engine.share()
    engine.scheduler.max_num_encoder_input_tokens = 100
    cache = engine.scheduler.encoder_cache_manager
    engine.scheduler.encoder_cache_manager = type(cache)(cache_size=100)
    offset, recorded = 2 * BLOCK_SIZE + 3, engine.watch_records()
    assert [engine.ask("a", **media(offset)) for _ in range(2)] == [2, 6]
    assert (list(recorded[0].token_ids), recorded[0].is_whole) == (PROMPT[:offset], False)


def test_a_prompt_of_embeddings_alone_shares_nothing(engine):
    engine.share([0] * len(HEAD))
    embeddings, recorded = torch.ones(len(PROMPT), 2), engine.watch_records()
    assert [engine.ask("a", None, prompt_embeds=embeddings) for _ in range(2)] == [0, 6]
    assert [len(prompt.token_ids) for prompt in recorded] == [0, 0]


def test_a_streamed_input_shares_its_first_part_alone(engine):
    engine.share()
    recorded = engine.watch_records()
    first = engine.request(PROMPT, salt("a"), resumable=True)
    assert engine.serve(first) == len(HEAD)
    second = engine.request([9] * 40, salt("a"), resumable=True)
    second.request_id = first.request_id
    engine.scheduler.add_request(second)
    step, _ = engine.plan()
    assert step.total_num_scheduled_tokens >= 40
    (prompt,) = recorded
    assert (list(prompt.token_ids), prompt.is_whole) == (PROMPT, False)


def test_a_request_that_skips_the_cache_borrows_nothing(engine):
    engine.share()
    assert engine.ask("a", params=SamplingParams(max_tokens=1, prompt_logprobs=1)) == 0
    assert engine.hook.counters["borrowed_tokens"] == 0


def test_what_a_tenant_has_its_own_copy_of_does_not_count_as_borrowed(engine):
    engine.ask("a", PROMPT[: BLOCK_SIZE + 1])
    engine.share()
    assert [engine.ask("a"), engine.ask("a")] == [4, 6]
    (usage,) = engine.hook.mailbox.take_reuse().usage.values()
    assert usage[1:] == ((1 + 3) * BLOCK_SIZE, (3 + 3) * BLOCK_SIZE)


def test_a_request_that_waits_and_is_preempted_counts_once(start, is_async, monkeypatch):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.3")
    engine = start(is_async=is_async, num_blocks=18, max_model_len=12 * BLOCK_SIZE)
    engine.share()
    params = SamplingParams(max_tokens=5 * BLOCK_SIZE, ignore_eos=True)
    requests = [engine.request(PROMPT, salt(tenant), params) for tenant in "abcd"]
    for request in requests:
        engine.scheduler.add_request(request)
    engine.drain()
    assert any(request.num_preemptions for request in requests)
    assert engine.hook.counters["requests"] == 4
    assert engine.hook.counters["borrowed_tokens"] == 4 * len(HEAD)


def test_the_hook_forgets_a_finished_request(engine):
    engine.share()
    request = engine.request(PROMPT, salt("a"))
    engine.serve(request)
    engine.ask("b")
    reference = weakref.ref(request)
    del request
    gc.collect()
    assert reference() is None


def test_each_data_parallel_rank_lends_its_own_blocks(start):
    first = start()
    second = start(adjust=lambda config: setattr(config.parallel_config, "data_parallel_index", 1))
    first.share()
    assert [first.ask("a"), second.ask("a")] == [4, 0]
    hellos = [rank.hook.hello() for rank in (first, second)]
    assert hellos[0].model == hellos[1].model
    assert hellos[0].boot != hellos[1].boot
    assert hellos[1].name == f"{hellos[0].name}/1"


def test_kv_events_never_name_a_seeds_block_for_a_borrower(start, tmp_path):
    events = KVEventsConfig(enable_kv_cache_events=True, endpoint=f"ipc://{tmp_path}/events")
    engine = start(adjust=lambda config: setattr(config, "kv_events_config", events))
    engine.share()
    params = SamplingParams(max_tokens=1, extra_args={"kv_cache_report_mode": "full"})
    engine.scheduler.add_request(request := engine.request(PROMPT, salt("a"), params))
    engine.plan()
    stored = engine.scheduler.kv_cache_manager.take_events()
    assert engine.hook.counters["borrowed_tokens"] == len(HEAD)
    named = {name for event in stored for name in event.block_hashes}
    assert named == set(map(maybe_convert_block_hash, request.block_hashes))
