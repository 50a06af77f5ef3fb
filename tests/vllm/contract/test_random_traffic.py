"""Seeded traffic under memory pressure, checked against a record of who wrote each block."""

import random
from collections import Counter, deque

import pytest
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.v1.request import RequestStatus

from safekv.evaluation.vllm_rig import BLOCK_SIZE
from serving_hooks.blocks import unpack_tokens
from serving_hooks.scope import Policy
from tests.vllm.contract.engine import salt

NUM_BLOCKS = 40
SALTS = [*map(salt, "abcde"), salt("f", policy=Policy.ISOLATED), "foreign", None]
ADAPTERS = [None, None, None, LoRARequest("legal", 1, "/legal")]


class Traffic:
    def __init__(self, engine, seed):
        self.engine, self.scheduler = engine, engine.scheduler
        self.manager = engine.scheduler.kv_cache_manager
        self.random = random.Random(seed)
        self.seen = Counter()
        self.written = {}
        """For each block, the salt that computed it, and all that its KV depends on."""
        self.senders = {}
        self.candidates = []
        self.promoted = {}
        """For each prefix, its digest, and the salt and key of the copy that is lent."""
        self.is_leased = True
        self._look_up = self.scheduler._get_local_prefix_cache_hit
        self.scheduler._get_local_prefix_cache_hit = self.look_up_and_check_length

    def send(self):
        if len(self.scheduler.requests) > 16:
            return
        tokens = []
        for _ in range(self.random.randint(1, 4)):
            tokens += [self.random.choice([1, 1, 1, 2])] * 27
        params = SamplingParams(max_tokens=self.random.choice([1, 20, 70]), ignore_eos=True)
        adapter = self.random.choice(ADAPTERS)
        request = self.engine.request(
            tokens, self.random.choice(SALTS), params, lora_request=adapter
        )
        self.scheduler.add_request(request)
        self.senders |= dict.fromkeys(request.block_hashes, request.cache_salt)

    def promote(self):
        self.candidates += self.engine.published()
        if self.candidates:
            publish = self.random.choice(self.candidates[-8:])
            digests = self.engine.detector.promote(publish, self.random.randint(1, 5))
            tokens = unpack_tokens(publish.tokens)
            for position, (digest, key) in enumerate(zip(digests, publish.keys, strict=False)):
                prefix = (bool(publish.adapter), tokens[: (position + 1) * BLOCK_SIZE])
                self.promoted[prefix] = (digest, self.senders[key], key)
            self.is_leased = True

    def demote(self):
        if self.promoted:
            digest, *_ = self.promoted.pop(self.random.choice(sorted(self.promoted)))
            self.engine.detector.demote([digest])

    def lapse(self):
        self.engine.detector.renew(0)
        self.is_leased = False

    def abort(self):
        if self.scheduler.requests:
            request_id = self.random.choice(list(self.scheduler.requests))
            self.scheduler.finish_requests(request_id, RequestStatus.FINISHED_ABORTED)

    def reset(self):
        self.seen["resets"] += self.scheduler.reset_prefix_cache(reset_running_requests=True)

    def lent(self, request, position):
        """The copy that this request may borrow here, if this block and all before are promoted."""
        prefixes = [_prefix(request, place) for place in range(position + 1)]
        may_borrow = self.is_leased and request.cache_salt in SALTS[:5]
        if may_borrow and all(prefix in self.promoted for prefix in prefixes):
            return self.promoted[prefixes[-1]]
        return None, None, None

    def look_up_and_check_length(self, request, *args):
        def is_resident(key):
            return key and self.manager.block_pool.get_cached_block(key, [0])

        hit = self._look_up(request, *args)
        keys = request.block_hashes[: (request.num_tokens - 1) // BLOCK_SIZE]
        own = [is_resident(key) for key in keys]
        either = [mine or is_resident(self.lent(request, at)[2]) for at, mine in enumerate(own)]
        assert hit[1] >= _leading(own) * BLOCK_SIZE
        assert hit[1] == _leading(either) * BLOCK_SIZE
        return hit

    def step(self):
        was_running = set(self.scheduler.running)
        step, answer = self.engine.plan()
        for request_id, num_tokens in step.num_scheduled_tokens.items():
            request = self.scheduler.requests[request_id]
            (blocks,) = self.manager.get_block_ids(request_id)
            first = (request.num_computed_tokens - num_tokens) // BLOCK_SIZE
            for position in range(first):
                writer, prefix = self.written[blocks[position]]
                assert prefix == _prefix(request, position), "the KV is of other tokens"
                if request not in was_running:
                    is_own = writer == request.cache_salt
                    assert is_own or writer == self.lent(request, position)[1]
                    self.seen["own" if is_own else "borrowed"] += 1
                    self.seen["borrowed on resuming"] += not is_own and request.num_preemptions > 0
            for position in range(first, -(-request.num_computed_tokens // BLOCK_SIZE)):
                self.written[blocks[position]] = (request.cache_salt, _prefix(request, position))
        self.check_references()
        return step, answer

    def check_references(self):
        pool, (tables,) = self.manager.block_pool, self.manager.coordinator.single_type_managers
        holders = Counter(b.block_id for table in tables.req_to_blocks.values() for b in table)
        assert holders == {b.block_id: b.ref_cnt for b in pool.blocks[1:] if b.ref_cnt}
        free = [block.block_id for block in pool.free_block_queue.get_all_free_blocks()]
        assert sorted([*free, *holders]) == list(range(1, NUM_BLOCKS))
        assert pool.get_num_free_blocks() == len(free)


def _prefix(request, position):
    # The rig's model always answers 7, so tokens that are still in flight are known too.
    tokens = (*request.prompt_token_ids, *[7] * 100)
    return request.lora_request is not None, tokens[: (position + 1) * BLOCK_SIZE]


def _leading(flags):
    return next((place for place, flag in enumerate(flags) if not flag), len(flags))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("chunk_tokens", [50, 4096])
def test_random_traffic(start, is_async, chunk_tokens, seed):
    engine = start(is_async=is_async, chunk_tokens=chunk_tokens, num_blocks=NUM_BLOCKS)
    traffic, in_flight = Traffic(engine, seed), deque()
    chances = {
        traffic.send: 0.25,
        traffic.promote: 0.2,
        traffic.demote: 0.05,
        traffic.lapse: 0.01,
        traffic.abort: 0.02,
        traffic.reset: 0.003,
    }
    for _ in range(2000):
        for act, chance in chances.items():
            if traffic.random.random() < chance:
                act()
        in_flight.append(traffic.step())
        # Asynchronous scheduling plans a step while the one before it still runs.
        if len(in_flight) > is_async:
            engine.finish(*in_flight.popleft())
    while in_flight:
        engine.finish(*in_flight.popleft())
    while engine.scheduler.has_unfinished_requests():
        engine.finish(*traffic.step())

    traffic.check_references()
    assert traffic.manager.block_pool.get_num_free_blocks() == NUM_BLOCKS - 1
    assert engine.hook.counters["hook_faults"] == 0
    for event in ("own", "borrowed", "borrowed on resuming", "resets"):
        assert traffic.seen[event], f"the traffic never met: {event}"
