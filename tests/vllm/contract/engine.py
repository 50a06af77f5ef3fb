from functools import cached_property

import pytest
from vllm import SamplingParams
from vllm.config import KVTransferConfig, VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.outputs import KVConnectorOutput

from safekv.bench.vllm.stepped import BLOCK_SIZE, Rig
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.scripted import ScriptedDetector

HEAD = list(range(4 * BLOCK_SIZE))
PROMPT = HEAD + [200] * (2 * BLOCK_SIZE + 1)
"""Four blocks that get promoted, two that stay private, and one token more."""

hashes_lookahead = pytest.mark.skipif(
    "num_hash_lookahead_tokens" not in VllmConfig.__dataclass_fields__,
    reason="this version's hashes do not cover the tokens after a block",
)


def salt(tenant, policy=None):
    """The owner and the voters are `detected`. All others have the default policy."""
    usual = Policy.DETECTED if tenant.startswith(("owner", "voter")) else Policy.BORROWS
    return derive_salt(b"a secret for tests", tenant, policy=policy or usual)


def setting(path, value):
    def adjust(config):
        section, _, name = path.rpartition(".")
        setattr(getattr(config, section) if section else config, name, value)

    return {"adjust": adjust}


def connector(name, **fields):
    transfer = KVTransferConfig(kv_connector=name, kv_role="kv_both", **fields)
    return setting("kv_transfer_config", transfer)


def offloading():
    return connector("OffloadingConnector", kv_connector_extra_config={"cpu_bytes_to_use": 2**19})


def transfer(**fields):
    return SamplingParams(max_tokens=1, extra_args={"kv_transfer_params": fields})


def layout(*values, name, **options):
    return pytest.param(dict(*values, **options), id=name)


LAYOUTS = [
    layout(name="full"),
    layout(name="sliding", layers=["full", "sliding"]),
    layout(name="windows", layers=["sliding"]),
    layout(name="chunked", layers=["full", "chunked"]),
    layout(name="mamba", layers=["full", "mamba"]),
    layout(name="mamba alone", layers=["mamba"]),
    layout(name="three kinds", layers=["full", "sliding", "mamba"]),
    layout(name="match unit", layers=["full", "mamba"], block_size=3 * BLOCK_SIZE),
    layout(offloading(), name="offloading"),
    *(
        pytest.param(
            {"layers": layers, **setting("num_hash_lookahead_tokens", tokens)},
            id=f"{layers[-1]} with lookahead",
            marks=hashes_lookahead,
        )
        for layers, tokens in ((["full"], 1), (["full", "sliding"], 3), (["full", "mamba"], 1))
    ),
]


class Engine(Rig):
    @property
    def hook(self):
        return self.scheduler.hook

    @cached_property
    def detector(self):
        return ScriptedDetector(self.hook)

    def watch_records(self):
        """Each prompt that the scheduler hands to the hook from now on."""
        prompts, record = [], self.hook.record

        def note_and_record(prompt, *args):
            prompts.append(prompt)
            record(prompt, *args)

        self.hook.record = note_and_record
        return prompts

    def plan(self):
        """Whatever the offloading connector starts ends within the step."""
        step, answer = super().plan()
        if hasattr(jobs := step.kv_connector_metadata, "store_jobs"):
            done = dict.fromkeys([*jobs.store_jobs, *jobs.load_jobs], 1)
            answer.kv_connector_output = KVConnectorOutput(
                finished_recving={job.req_id for job in jobs.load_jobs.values()},
                kv_connector_worker_meta=OffloadingWorkerMetadata(completed_jobs=done),
            )
        return step, answer

    def ask(self, tenant, token_ids=PROMPT, **fields):
        """How many blocks were cached."""
        self.last_request = self.request(token_ids, salt(tenant), **fields)
        return self.serve(self.last_request) / BLOCK_SIZE

    def share(self, token_ids=None, **fields):
        """Promote and seed a prefix: by default the head, and the tokens that a drafter reads."""
        token_ids = token_ids or PROMPT[: len(HEAD) + self.lookahead]
        self.detector.promote(token_ids, **fields)
        self.drain()
        return token_ids

    def lapse(self):
        self.detector.renew(seconds=1e-9)

    def turn_cache_over(self):
        """Others' requests take every block that is not held."""
        self.pool.free_blocks(self.pool.get_new_blocks(self.pool.get_num_free_blocks()))

    @property
    def pool(self):
        return self.scheduler.kv_cache_manager.block_pool

    @property
    def num_held_blocks(self):
        return len(self.pool.blocks) - 1 - self.pool.get_num_free_blocks()

    @property
    def is_all_pinned(self):
        """What `safekv status` would say."""
        pins = self.hook.hello().pins.values()
        return bool(pins) and all(pin.tokens == pin.planned_tokens for pin in pins)

    def drain(self):
        while self.scheduler.has_requests():
            self.finish(*self.plan())
