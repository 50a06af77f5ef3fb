"""SGLang's real pools, tree, ranking and admission, around a model that only signs its KV.

The tests play the detector, and the part of the scheduler that runs a batch.
"""

import itertools
import pickle
import sys
import zlib
from array import array
from types import SimpleNamespace

import msgspec
import pytest
import torch
from sglang.srt.managers.io_struct import FlushCacheReqInput, TokenizedGenerateReqInput
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_LENGTH
from sglang.srt.managers.schedule_policies.planner import SchedulePlanner
from sglang.srt.managers.scheduler_components.prefill_admission import AddReqResult, PrefillAdder
from sglang.srt.managers.scheduler_components.request_receiver import SchedulerRequestReceiver
from sglang.srt.mem_cache import registry
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.common import checkpoint_kv_cache, evict_from_tree_cache, release_kv_cache
from sglang.srt.mem_cache.memory_pool import (
    DSATokenToKVPool,
    MHATokenToKVPool,
    MLATokenToKVPool,
    ReqToTokenPool,
)
from sglang.srt.sampling.sampling_params import SamplingParams

from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.scripted import ScriptedDetector
from serving_hooks.sglang import plugin, ranks
from serving_hooks.sglang.cache import SharingCache

SECRET = b"a secret of sixteen bytes"
BLOCK = 16
TEXT = list(range(100, 170))
plugin.register()


def signatures(token_ids):
    """What the model writes for each token: a hash of the text up to it."""
    step = lambda crc, token: zlib.crc32(token.to_bytes(4), crc)  # noqa: E731
    return [crc % 2**24 for crc in itertools.accumulate(token_ids, step, initial=1)][1:]


def drafted(req):
    """What EAGLE's drafter writes for each token: a hash that covers the next token too."""
    return signatures([*req.origin_input_ids, *req.output_ids, 7])[1:]


def salt(tenant, policy=Policy.BORROWS):
    return derive_salt(SECRET, tenant, policy=policy)


def make_pool(kind, size, page_size):
    """The pool, and every buffer in it with a row for each slot."""
    if kind == "mha":
        pool = MHATokenToKVPool(size, page_size, torch.float32, 1, 2, 2, "cpu", False)
        return pool, [*pool.k_buffer, *pool.v_buffer]
    if kind == "mla":
        pool = MLATokenToKVPool(size, page_size, torch.float32, 1, 1, 2, "cpu", False)
    else:
        pool = DSATokenToKVPool(size, page_size, 1, torch.float32, 1, 2, "cpu", 128, False, 2)
    return pool, pool.kv_buffer


class Rig:
    """One rank. A slot's KV is two numbers: its signature, and the salt that computed it."""

    def __init__(
        self, page_size=1, core="python", size=512, pool="mha", stream=None, declared=(), **context
    ):
        """Given the first rank's `stream` of broadcasts, this is the second rank."""
        self.size, self.page_size = size, page_size
        self.pool, self.buffers = make_pool(pool, size, page_size)
        self.draft_worker, self.draft_buffers = None, []
        if is_eagle := context.pop("is_eagle", False):
            draft_pool, self.draft_buffers = make_pool(pool, size, page_size)
            runners = [SimpleNamespace(token_to_kv_pool=draft_pool)]
            self.draft_worker = SimpleNamespace(_draft_model_runners=lambda: runners)
        options = (torch.float32, "cpu", self.pool, False)
        self.allocator = (
            TokenToKVPoolAllocator(size, *options)
            if page_size == 1
            else PagedTokenToKVPoolAllocator(size, page_size, *options)
        )
        self.rows = ReqToTokenPool(32, 256, "cpu", False)
        params = CacheInitParams(
            False, self.rows, self.allocator, page_size, is_eagle, tree_core_backend=core
        )
        model = SimpleNamespace(
            model_path="model",
            is_generation=True,
            is_encoder_decoder=False,
            context_len=context.pop("context_len", 112),
            is_multimodal=context.pop("is_multimodal", False),
            hf_config=None,
        )
        worker = SimpleNamespace(tokenizer="any", model_runner=SimpleNamespace(forward_stream=None))
        fields = dict.fromkeys(
            ["is_hybrid_swa", "is_hybrid_ssm", "enable_hierarchical_cache"], False
        )
        fields |= {"disable_radix_cache": False, "tp_size": 1, "tp_rank": 0, "tp_group": None}
        context = registry.TreeCacheBuildContext(
            server_args=None,
            params=params,
            tp_worker=worker,
            model_config=model,
            **fields | context,
        )
        self.now, self.rank, self.stream = 0.0, int(stream is not None), stream or []
        self.declared, self.flushes = declared, []
        self.pause_state, self.last_batch = SimpleNamespace(paused=False), None
        self.weight_updater = SimpleNamespace(offload_tags=set(), _session=None)
        # The real scheduler needs a GPU build of torch. This rig stands in for its instance.
        self.Scheduler = SimpleNamespace(process_input_requests=Rig.process_input_requests)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "sglang.srt.managers.scheduler", self)
            patch.setattr(Hook, "start", self.start_hook)
            patch.setattr(ranks, "is_follower", lambda: bool(self.rank))
            self.cache = registry.create_tree_cache(context)
        assert self.cache._tree_core_backend == core
        self.planner = SchedulePlanner("lpm", self.cache, False, False, False, 0.0, False)
        self.waiting, self.running, self.chunked = [], [], None
        self.authors, self.numbers = {}, itertools.count()
        self.detector = ScriptedDetector(self.hook, lambda: self.now)
        self.on_admission = lambda req, authors: None

    def start_hook(self, name, tokenizer, block_size, settings, reserve, lookahead, **options):
        """With an address it publishes, and with no link the mailbox is the test's."""
        settings = msgspec.structs.replace(settings, detector=None if self.declared else "ipc://x")
        model = Model(name, b"", block_size, lookahead)
        self.hook = Hook(model, settings, reserve, self.declared, lambda: self.now, **options)
        return self.hook

    def receive(self, *messages):
        """The start of a pass of the scheduler. The broadcast pickles, as SGLang's does."""

        def broadcast(receiver, received, local):
            if self.rank:
                return pickle.loads(self.stream.pop(0))
            self.stream.append(pickle.dumps(messages := [*received, *(local or ())]))
            return messages

        if type(self.cache) is not SharingCache:
            return
        receiver = SimpleNamespace(request_retirer=SimpleNamespace(tree_cache=self.cache))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ranks, "_stock_broadcast", broadcast)
            inputs = SchedulerRequestReceiver._broadcast_reqs_across_ranks(
                receiver, None if self.rank else list(messages)
            )
        self.Scheduler.process_input_requests(self, inputs)

    def process_input_requests(self, inputs):
        for one in inputs:
            if isinstance(one, TokenizedGenerateReqInput):
                self.waiting.append(
                    Req(one.rid, "", one.input_ids, one.sampling_params, cache_salt=one.cache_salt)
                )
            elif isinstance(one, FlushCacheReqInput):
                self.flushes.append(not any(self.request_lists().values()))
                if self.flushes[-1]:
                    self.cache.reset()
                    self.allocator.clear()

    def request_lists(self):
        chunked = [self.chunked] if self.chunked else []
        return {"waiting": self.waiting, "running": self.running, "chunked": chunked}

    def promote(self, token_ids):
        self.detector.promote(token_ids)
        self.run()

    def submit(self, cache_salt, token_ids, max_new_tokens=1, **options):
        sampling = SamplingParams(max_new_tokens=max_new_tokens)
        number = str(next(self.numbers))
        req = Req(number, "", array("q", token_ids), sampling, cache_salt=cache_salt, **options)
        self.waiting.append(req)
        return req

    def ask(self, cache_salt, token_ids=TEXT, chunk_tokens=None, **options):
        req = self.submit(cache_salt, token_ids, **options)
        self.run(chunk_tokens)
        assert req.finished()
        return req.cached_tokens

    def run(self, chunk_tokens=None):
        for _ in range(20):
            self.receive()
            self.prefill(chunk_tokens)
            self.decode()
        self.check_slots()

    def prefill(self, chunk_tokens=None):
        if not (self.waiting or self.chunked):
            return
        batch = SimpleNamespace(reqs=self.running)
        adder = PrefillAdder(
            self.page_size, self.cache, self.allocator, batch, 1, 999, chunk_tokens
        )
        if self.chunked:
            self.chunked.init_next_round_input()
            self.chunked = adder.add_chunked_req(self.chunked)
        for req in self.planner.calc_priority(self.waiting)[: 8 - min(len(self.running), 8)]:
            req.init_next_round_input(self.cache)
            if adder.add_one_req(req, self.chunked is not None, None) != AddReqResult.CONTINUE:
                break
        self.chunked = adder.new_chunked_req or self.chunked
        for req in adder.can_run_list:
            if req in self.waiting:
                self.waiting.remove(req)
                self.rows.alloc([req])
                self.row(req)[: req.prefix_len] = self.cache.prefix_device_indices(req)
                req.cached_tokens, req.authors = req.prefix_len, self.read(req, req.prefix_len)
                self.on_admission(req, req.authors)
            assert self.compute(req, req.prefix_len, req.extend_end)
            self.cache.maybe_hand_to_session(req)
        for req in adder.can_run_list:
            checkpoint_kv_cache(req, self.cache)
            if req is not self.chunked:
                req.output_ids.append(7)
                self.running.append(req)

    def decode(self):
        for req in list(self.running):
            length = req.kv.kv_committed_len
            self.read(req, length)
            if len(req.output_ids) >= req.sampling_params.max_new_tokens:
                req.finished_reason = FINISH_LENGTH(len(req.output_ids))
                self.running.remove(req)
                release_kv_cache(req, self.cache, checkpoint=True)
            elif self.compute(req, length, length + 1):
                req.output_ids.append(7)
            else:
                self.retract(req)

    def retract(self, req):
        self.running.remove(req)
        release_kv_cache(req, self.cache, checkpoint=False)
        req.reset_for_retract()
        self.waiting.append(req)

    def row(self, req):
        return self.rows.req_to_token[req.kv.req_pool_idx]

    def compute(self, req, start, end):
        row, page = self.row(req), self.page_size
        first, last = (-(-position // page) * page for position in (start, end))
        if first < last:
            evict_from_tree_cache(self.cache, last - first)
            if (slots := self.allocator.alloc(last - first)) is None:
                return False
            row[first:last] = slots
        author = self.authors.setdefault(req._user_cache_salt, len(self.authors))
        signed = signatures(req.origin_input_ids + req.output_ids)[start:end]
        slots, kv = row[start:end].long(), torch.tensor([[[one, author]] for one in signed])
        for buffer in self.buffers:
            buffer[slots] = kv.float()
        for buffer in self.draft_buffers:
            buffer[slots] = torch.tensor(drafted(req)[start:end]).float().view(-1, 1, 1)
        for pages in self.index_pages():
            pages[slots // page, slots % page * 128] = (kv[:, 0, 0] % 256).byte()
        req.kv.set_row_len(end)
        return True

    def read(self, req, length):
        """Checks that the KV is that of the text, and says for each token if it is the tenant's."""
        slots = self.row(req)[:length].long()
        expected = signatures(req.origin_input_ids + req.output_ids)[:length]
        assert all(buffer[slots, 0, 0].tolist() == expected for buffer in self.buffers)
        assert all(one[slots, 0, 0].tolist() == drafted(req)[:length] for one in self.draft_buffers)
        for pages in self.index_pages():
            found = pages[slots // self.page_size, slots % self.page_size * 128]
            assert found.tolist() == [signature % 256 for signature in expected]
        own = self.authors.get(req._user_cache_salt)
        return [author == own for author in self.buffers[-1][slots, 0, 1].tolist()]

    def index_pages(self):
        """Sparse attention also keeps a key of 128 bytes for each token, by page."""
        return self.pool.index_key_cache.buffer if type(self.pool) is DSATokenToKVPool else []

    def check_slots(self):
        """Each page is in one place: free, in the tree, or with one request."""
        held = [self.cache.all_values_flatten()]
        for req in filter(None, [*self.running, self.chunked]):
            held.append(self.row(req)[req.kv.cache_protected_len : req.kv.kv_allocated_len])
        pages = [
            slot // self.page_size for slots in held for slot in slots[:: self.page_size].tolist()
        ]
        pages += self.allocator.get_all_free_pages().tolist()
        assert sorted(pages) == list(range(1, self.size // self.page_size + 1))
        if not (self.running or self.chunked):
            assert getattr(self.cache, "load", self.cache.protected_size()) == 0
