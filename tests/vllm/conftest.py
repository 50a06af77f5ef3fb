"""One real vLLM server for all end-to-end tests, and the real detector and gateway around it."""

import asyncio
import os
import tempfile
import threading
from contextlib import AsyncExitStack

import pytest
import torch
from safetensors.torch import save_file

from safekv.bench.vllm.server import VllmServer, launch
from safekv.settings import Settings
from safekv.stack import running_stack
from tests.vllm.tenants import ADAPTERS, SALT_SECRET, TENANTS

collect_ignore = ["contract", "models"]


@pytest.fixture(scope="session")
def link():
    # pytest's own folders can be too long for the name of a socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield os.environ.get("SAFEKV_TEST_VLLM_LINK", f"ipc://{folder}/link")


@pytest.fixture(scope="session")
def vllm_server(link, tmp_path_factory):
    """To reuse a server that is up, set SAFEKV_TEST_VLLM_URL and SAFEKV_TEST_VLLM_LINK."""
    if url := os.environ.get("SAFEKV_TEST_VLLM_URL"):
        yield VllmServer(url)
        return
    adapters = [f"{name}={_adapter(tmp_path_factory.mktemp('adapter'))}" for name in ADAPTERS]
    options = ["--enable-lora", "--max-lora-rank=8", "--lora-modules", *adapters]
    options += ["--enable-scale-out", "--trust-request-chat-template"]  # For the /render routes.
    variables = {"VLLM_ENABLE_RESPONSES_API_STORE": "1", "VLLM_SERVER_DEV_MODE": "1"}
    # In bfloat16, rounding alone can turn a greedy choice between two close tokens.
    with launch(detector=link, dtype="float32", options=options, variables=variables) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def stack(vllm_server, link):
    """What `safekv up` runs, on a loop of its own that outlasts each test's."""
    gateway = {"port": 0, "upstream": vllm_server.url, "salt_secret": SALT_SECRET}
    # A check of the upstream or Tier 3's questions would move the counters.
    gateway |= {"tenants": TENANTS, "check_upstream": False}
    detector = {"listen": link, "tier3": {"enabled": False}}
    settings = Settings.model_validate({"gateway": gateway, "detector": detector})
    loop, parts = asyncio.new_event_loop(), AsyncExitStack()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    try:
        starting = parts.enter_async_context(running_stack(settings))
        yield asyncio.run_coroutine_threadsafe(starting, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(parts.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def _adapter(folder):
    """A LoRA of random weights on the first layer's values."""
    (folder / "adapter_config.json").write_text(
        '{"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}'
    )
    draw = torch.Generator().manual_seed(0)
    layer = "base_model.model.model.layers.0.self_attn.v_proj"
    weights = {
        f"{layer}.lora_A.weight": torch.randn(8, 576, generator=draw) / 50,
        f"{layer}.lora_B.weight": torch.randn(192, 8, generator=draw) / 50,
    }
    save_file(weights, folder / "adapter_model.safetensors")
    return folder
