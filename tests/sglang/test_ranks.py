"""A `--tp 2` server with random weights, and the real detector. `run.sh server` runs it.

SGLang's own checker compares every match, insert and eviction between the ranks, and ends the
server if one differs. The voters use another replica.
"""

import asyncio
import itertools
import random
from contextlib import closing
from functools import partial

import httpx
import pytest

from safekv import demo
from safekv.admin_client import AdminClient
from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.detector_process import DetectorProcess
from safekv.settings import Settings
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.settings import HookSettings
from tests.sglang.server import running_sglang, save_random_model

pytestmark = pytest.mark.timeout(2400)

SECRET = b"a secret of sixteen bytes"
MLA = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "q_lora_rank": None,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "first_k_dense_replace": 3,
    "moe_layer_freq": 1,
    # SGLang runs MLA on a CPU only with YaRN.
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 10000.0,
        "factor": 2.0,
        "original_max_position_embeddings": 1024,
    },
}
TWO_RANKS = {
    "SGLANG_ENABLE_RANK_CONSENSUS_CHECKER": "1",
    "SGLANG_CPU_OMP_THREADS_BIND": "0|1",
    "TORCH_COMPILE_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # SGLang tries NCCL even on a CPU, unless it cannot load the library.
    "SGLANG_NCCL_SO_PATH": "absent",
}


@pytest.fixture(params=[("llama", {}), ("deepseek_v3", MLA)], ids=["mha", "mla"])
def sglang(request, tmp_path):
    (kind, options), model = request.param, tmp_path / "model"
    tokenizer = save_random_model(model, kind, **options)
    arguments = "--tp 2 --chunked-prefill-size 256 --max-total-tokens 49152"
    with running_sglang(tmp_path, model, arguments, options is MLA, **TWO_RANKS) as server:
        server.model, server.tokenizer = str(model), tokenizer
        yield server


@pytest.fixture
async def detector(tmp_path):
    """It starts while SGLang does."""
    section = {"listen": f"ipc://{tmp_path}/link", "lease_seconds": 5, "admin": {"port": 0}}
    process = await DetectorProcess.spawn(Settings.model_validate({"detector": section}))
    yield process
    await process.stop()


async def test_two_ranks_lend_alike(detector, sglang):
    addresses = await detector.ready()
    admin = AdminClient(addresses.admin, addresses.admin_token)
    numbers, dice = itertools.count(), random.Random(0)
    head = sglang.tokenizer.encode(demo.SYSTEM_PROMPT)
    prompt = head + sglang.tokenizer.encode(demo.QUESTION)

    async def ask(tenant=None, token_ids=prompt, policy=Policy.BORROWS):
        """By default a new tenant. Returns its cached tokens, and its reply's log-probabilities."""
        salt = policy and derive_salt(SECRET, tenant or f"new {next(numbers)}", policy=policy)
        sampling = {"max_new_tokens": 6, "temperature": 0, "ignore_eos": True}
        body = {"input_ids": token_ids, "sampling_params": sampling, "return_logprob": True}
        async with httpx.AsyncClient(timeout=120) as client:
            reply = await client.post(f"{sglang.url}/generate", json=body | {"cache_salt": salt})
        meta = reply.raise_for_status().json()["meta_info"]
        return meta["cached_tokens"], [n for one in meta["output_token_logprobs"] for n in one[:2]]

    async def until_lent(is_lent):
        async with asyncio.timeout(120):
            while bool((await ask())[0]) != is_lent:  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    async def keep_busy():
        while True:
            own = [dice.randrange(1000) for _ in range(dice.randrange(300))]
            policy = dice.choice([Policy.BORROWS, Policy.BORROWS, Policy.ISOLATED, None])
            cached, _ = await ask(
                dice.choice("vwxyz"), head[: dice.randrange(1, 999)] + own, policy
            )
            busy_hits.append(cached)

    num_cached, cold = await ask()
    assert [num_cached, (await ask())[0]] == [0, 0]
    busy_hits, traffic = [], [asyncio.create_task(keep_busy()) for _ in range(3)]

    settings = HookSettings(detector=sglang.link, engine_name="other")
    other = ModellessEngine(partial(Hook.start, sglang.model, sglang.tokenizer, 16, settings), 9999)
    with closing(other.hook):
        status = await admin.until(lambda s: sum(e["connected"] for e in s["engines"]) > 1, 120)
        assert len(status["engines"]) == 2, "only the first rank links"
        for voter in "abc":
            other.serve(derive_salt(SECRET, voter, policy=Policy.DETECTED), prompt)
        await until_lent(True)

    await admin.post("mode", mode="shadow")
    await until_lent(False)
    await admin.post("mode", mode="live")
    await until_lent(True)
    num_cached, warm = await ask("borrower")
    assert num_cached >= 0.9 * len(head) and warm == pytest.approx(cold, abs=1e-3)

    await detector.stop()
    await until_lent(False)
    num_kept, warm = await ask("borrower")
    assert num_kept >= num_cached and warm == pytest.approx(cold, abs=1e-3)

    for task in traffic:
        assert task.cancel(), task.exception()
    print(f"{len(busy_hits)} other requests; {num_cached} of {len(prompt)} tokens borrowed")
    assert any(busy_hits) and (await ask())[0] == 0
    log = sglang.log.read_text()
    assert "Rank consensus checker is enabled" in log
    assert not [text for text in ("rank divergence for", "SafeKV fault", "skv1-") if text in log]
