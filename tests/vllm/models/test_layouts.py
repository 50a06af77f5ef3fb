"""A real server for each layout of KV cache, with a small model of random weights."""

import asyncio

import httpx
import pytest

from safekv.bench.harness.detector import running_rig, salt, tokenizer
from safekv.bench.vllm.models import LAYOUTS, save_model
from safekv.bench.vllm.server import launch
from safekv.demo import SYSTEM_PROMPT, settled
from serving_hooks.scope import Policy
from tests.vllm.tenants import is_seeded

NUM_SHARED = 320
"""More than two windows."""


def encode(text):
    return tokenizer().encode(text, add_special_tokens=False)


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_borrowers_output_equals_a_cold_runs(layout, link, tmp_path):
    head, question = encode(SYSTEM_PROMPT)[:NUM_SHARED], encode(" Which is it? " * 4)

    async def ask(prompt, cache_salt):
        body = {"prompt": prompt, "cache_salt": cache_salt, "temperature": 0, "logprobs": 0}
        async with httpx.AsyncClient(timeout=300, trust_env=False) as client:
            reply = (await client.post(f"{server.url}/v1/completions", json=body)).json()
        (choice,), details = reply["choices"], reply["usage"]["prompt_tokens_details"]
        return details["cached_tokens"], choice["text"], choice["logprobs"]["token_logprobs"]

    save_model(tmp_path, layout)
    with launch(detector=link, weights=tmp_path, dtype="float32") as server:
        async with running_rig(listen=link, tier3={"enabled": False}) as rig:
            await asyncio.to_thread(server.wait_until_ready)
            await rig.admin.until(lambda s: any(one["connected"] for one in s["engines"]), 120)
            for voter in ("One", "Two", "Three"):
                await ask(head + encode(f" {voter} more thing to say. " * 10), salt(voter))
            await settled(rig.admin)
            # No request comes meanwhile, so the idle engine must wake for the seeds.
            await rig.admin.until(is_seeded, 60)

            cached, text, logprobs = await ask(head + question, salt("a", Policy.BORROWS))
            cold = await ask(head + question, "cold")
            other_head = await ask([*head[:-8], *head[:8], *question], "another")
        assert "SafeKV fault" not in server.log.read_text()

    assert (cached, cold[0]) == (NUM_SHARED, 0)
    if layout == "convolution" and text != cold[1]:
        pytest.xfail("on the CPU build, a hit with no hook differs from a cold run too")
    assert (text, logprobs) == (cold[1], pytest.approx(cold[2], abs=1e-3))
    assert other_head[2] != pytest.approx(cold[2], abs=1e-2), "the head does not move the output"
