"""Seeded traffic under memory pressure, checked against a record of who wrote each block."""

import os
import random
from collections import Counter, defaultdict, deque

import pytest
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.v1.request import RequestStatus

from safekv.bench.vllm.stepped import BLOCK_SIZE
from serving_hooks.scope import SEED_SALT, Policy
from serving_hooks.wire import Mode
from tests.vllm.contract.engine import LAYOUTS, salt

NUM_STEPS = int(os.environ.get("SAFEKV_TEST_STEPS", 600))
RESERVE = 0.3
BORROWERS = [salt(tenant) for tenant in ("voter", "a", "b", "d")]
SALTS = [*BORROWERS, salt("c", Policy.ISOLATED), "foreign", SEED_SALT, None]
ADAPTERS = [None] * 5 + [LoRARequest("legal", 1, "/legal")]
ADMITTED = (RequestStatus.RUNNING, RequestStatus.WAITING_FOR_REMOTE_KVS)


class Traffic:
    def __init__(self, engine, seed):
        self.engine, self.scheduler = engine, engine.scheduler
        self.manager = engine.scheduler.kv_cache_manager
        self.pool, self.groups = (
            self.manager.block_pool,
            self.manager.coordinator.single_type_managers,
        )
        self.random = random.Random(seed)
        self.seen = Counter()
        self.written, self.offloaded = {}, {}
        """For each block, the salt that computed it, the adapter, and the tokens up to its end."""
        self.senders, self.hits = {}, {}
        self.promoted = []
        self.reserve = engine.scheduler.seeder.pinned.reserve(RESERVE).size
        self.borrowers = defaultdict(set)
        """For each prefix, the salts that sent it while it was promoted and leased."""
        self.is_leased = True
        self._look_up = self.scheduler._get_local_prefix_cache_hit
        self.scheduler._get_local_prefix_cache_hit = self.look_up_and_check_length

    def text(self):
        tokens = []
        # Prompts branch inside a block and, for the lookahead's sake, just where one ends.
        for length in (27, 21, 27, 33)[: self.random.randint(1, 4)]:
            tokens += [self.random.choice([1, 1, 1, 2])] * length
        return tokens

    def send(self):
        if len(self.scheduler.requests) > 16:
            return
        params = SamplingParams(max_tokens=self.random.choice([1, 20, 70]), ignore_eos=True)
        own_salt, adapter = self.random.choice(SALTS), self.random.choice(ADAPTERS)
        request = self.engine.request(self.text(), own_salt, params, lora_request=adapter)
        self.scheduler.add_request(request)
        self.senders[request.request_id] = request.cache_salt

    def promote(self):
        if len(self.promoted) < 4 and (tokens := tuple(self.text())) not in self.promoted:
            self.engine.detector.promote(tokens)
            self.promoted.append(tokens)
            self.is_leased = True

    def demote(self):
        if self.promoted:
            tokens = self.promoted.pop(self.random.randrange(len(self.promoted)))
            self.engine.detector.demote(tokens)
            self.is_leased = True

    def lapse(self):
        self.engine.lapse()
        self.is_leased = False

    def abort(self):
        if self.scheduler.requests:
            request_id = self.random.choice(list(self.scheduler.requests))
            self.scheduler.finish_requests(request_id, RequestStatus.FINISHED_ABORTED)

    def reset(self):
        if not self.scheduler.connector:
            self.seen["resets"] += self.scheduler.reset_prefix_cache(reset_running_requests=True)

    def prefix(self, request, num_tokens):
        """All that the KV of this many tokens depends on."""
        # The rig's model always answers 7, so tokens that are still in flight are known too.
        tokens = (*request.prompt_token_ids, *[7] * 100)
        return request.lora_request is not None, tokens[: num_tokens + self.engine.lookahead]

    def is_promoted(self, tokens):
        return any(prefix[: len(tokens)] == tokens for prefix in self.promoted)

    def look_up_and_check_length(self, request, *args):
        """No lookup finds less than the request's own blocks would give."""
        find = self.manager.coordinator.find_longest_cache_hit
        own = find(request.block_hashes, request.num_tokens - 1)[1]
        hit = self._look_up(request, *args)
        assert hit[1] >= own
        self.hits[request] = ([list(blocks) for blocks in hit[0].blocks], hit[1])
        return hit

    def step(self):
        step, answer = self.engine.plan()
        for copy in step.kv_cache_block_copies or ():
            self.written[copy.dst_block_id] = self.written.get(copy.src_block_id)
        jobs = step.kv_connector_metadata
        # The workers finish a flushed store before they run the model, and start any other after.
        self.store(jobs and {n: j for n, j in jobs.store_jobs.items() if n in jobs.jobs_to_flush})
        for request_id, num_tokens in step.num_scheduled_tokens.items():
            self.write(self.scheduler.requests[request_id], num_tokens)
        self.store(
            jobs and {n: j for n, j in jobs.store_jobs.items() if n not in jobs.jobs_to_flush}
        )
        for job in jobs.load_jobs.values() if jobs else ():
            self.load(job)
        for request, (blocks, length) in self.hits.items():
            if request.status in ADMITTED:
                self.check_hit(request, blocks, length)
        self.hits.clear()
        self.check_references()
        return step, answer

    def write(self, request, num_tokens):
        self.senders[request.request_id] = request.cache_salt
        end = request.num_computed_tokens
        for group in self.groups:
            size, blocks = group.block_size, group.req_to_blocks[request.request_id]
            first, last = (end - num_tokens) // size, (end - 1) // size
            for position in range(last if _is_mamba(group) else first, last + 1):
                assert blocks[position].ref_cnt and not blocks[position].is_null
                prefix = self.prefix(request, min(end, (position + 1) * size))
                self.written[blocks[position].block_id] = (request.cache_salt, *prefix)
            if type(group).__name__ == "FullAttentionManager":
                for position, block in enumerate(blocks[:first], 1):
                    expected = self.prefix(request, position * size)
                    assert self.written[block.block_id][1:] == expected, "the KV is of other tokens"

    def store(self, jobs):
        for job in (jobs or {}).values():
            for block, slot in zip(job.src_spec.block_ids, job.dst_spec.block_ids, strict=True):
                self.offloaded[slot] = (self.senders[job.req_id], *self.written[block][1:])

    def load(self, job):
        for slot, block in zip(job.src_spec.block_ids, job.dst_spec.block_ids, strict=True):
            assert self.offloaded[slot][0] == self.scheduler.requests[job.req_id].cache_salt
            self.written[block] = self.offloaded[slot]
            self.seen["loaded"] += 1

    def check_hit(self, request, blocks_by_group, length):
        self.seen["resumed"] += request.num_preemptions > 0
        for group, blocks in zip(self.groups, blocks_by_group, strict=True):
            for position, block in enumerate(blocks, 1):
                if block.is_null:
                    continue
                writer, adapter, tokens = self.written[block.block_id]
                end = min(position * group.block_size, length)
                expected = self.prefix(request, end)
                read = tokens if _is_mamba(group) else tokens[: len(expected[1])]
                assert (adapter, read) == expected, "the KV is of other tokens"
                if writer == request.cache_salt:
                    self.seen["own"] += 1
                    continue
                assert writer == SEED_SALT, "a tenant's block was lent"
                assert block in self.pinned_blocks(), "a block was lent that is not pinned"
                assert request.cache_salt in BORROWERS and not adapter
                assert self.is_promoted(expected[1]), "a block was lent that is not promoted"
                assert self.is_leased or request.cache_salt in self.borrowers[expected]
                self.seen["borrowed"] += 1
                self.seen["borrowed on resuming"] += request.num_preemptions > 0
        # A loan is remembered whole, also where this request had no use for it.
        for end in range(BLOCK_SIZE, request.num_prompt_tokens + 1, BLOCK_SIZE):
            if self.is_leased and self.is_promoted(self.prefix(request, end)[1]):
                self.borrowers[self.prefix(request, end)].add(request.cache_salt)

    def pinned_blocks(self):
        return [block for group in self.scheduler.seeder.pinned.blocks for block in group.values()]

    def check_references(self):
        tables = (table for group in self.groups for table in group.req_to_blocks.values())
        holders = Counter(
            block.block_id for table in tables for block in table if not block.is_null
        )
        holders.update(block.block_id for block in self.pinned_blocks())
        assert len(self.pinned_blocks()) <= self.reserve
        self.seen["over half of the reserve"] += len(self.pinned_blocks()) > self.reserve / 2
        counted = Counter({b.block_id: b.ref_cnt for b in self.pool.blocks[1:] if b.ref_cnt})
        assert holders <= counted
        free = [block.block_id for block in self.pool.free_block_queue.get_all_free_blocks()]
        assert sorted([*free, *counted]) == list(range(1, len(self.pool.blocks)))


def _is_mamba(group):
    return type(group).__name__ == "MambaManager"


def run_traffic(engine, is_async, seed):
    traffic, in_flight = Traffic(engine, seed), deque()
    chances = {
        traffic.send: 0.25,
        traffic.promote: 0.1,
        traffic.demote: 0.03,
        traffic.lapse: 0.01,
        traffic.abort: 0.02,
        traffic.reset: 0.006,
    }
    for _ in range(NUM_STEPS):
        for act, chance in chances.items():
            if traffic.random.random() < chance:
                act()
        in_flight.append(traffic.step())
        # Asynchronous scheduling plans a step while the one before it still runs.
        if len(in_flight) > is_async:
            engine.finish(*in_flight.popleft())
    while in_flight:
        engine.finish(*in_flight.popleft())
    while engine.scheduler.has_requests():
        engine.finish(*traffic.step())

    assert engine.num_held_blocks == len(traffic.pinned_blocks())
    engine.detector.renew(mode=Mode.OFF)
    engine.drain()
    assert engine.num_held_blocks == 0
    assert engine.hook.counters["hook_faults"] == 0
    return traffic.seen


@pytest.mark.parametrize("options", LAYOUTS)
def test_random_traffic(start, monkeypatch, options):
    monkeypatch.setenv("SAFEKV_RESERVE", str(RESERVE))
    layers = options.get("layers", ["full"])
    num_blocks = sum(40 if kind == "full" else 15 for kind in layers) + 10 * ("full" not in layers)
    num_blocks //= 2 if "block_size" in options else 1
    options = {"num_blocks": num_blocks, "max_model_len": 192, **options}
    seen = Counter()
    for seed, (is_async, chunk) in enumerate([(False, 4096), (True, 50)]):
        engine = start(is_async=is_async, chunk_tokens=chunk, **options)
        seen += run_traffic(engine, is_async, seed)
    events = ["own", "borrowed", "over half of the reserve", "resumed"]
    if layers == ["full"]:
        events.append("borrowed on resuming")
    for event in [*events, "loaded" if engine.scheduler.connector else "resets"]:
        assert seen[event], f"the traffic never met: {event}"
