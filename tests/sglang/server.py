"""Starts a whole SGLang server on CPU."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHON = Path(__file__).parents[2] / ".venv-sglang-server/bin/python"
FOR_SAFEKV = "--radix-cache-backend safekv --enable-cache-report"
FOR_THESE_TESTS = """
    --device cpu --dtype float32 --attention-backend torch_native --disable-overlap-schedule
    --grammar-backend none --max-total-tokens 16384 --context-length 2048
    --schedule-policy lpm --skip-server-warmup --sleep-on-idle --host 127.0.0.1
"""
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    # Large weights, so that wrong KV would change the output.
    "initializer_range": 0.2,
}


def save_random_model(folder, kind, seed=0, **options):
    """Returns its tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SMALL | options)
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


@contextmanager
def running_sglang(folder, model, arguments, is_mla=False, **variables):
    """Gives its URL, the address at which it seeks the detector, and its log."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("SGLang listens on all interfaces: use `make test-sglang`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, link, log = f"http://127.0.0.1:{port}", f"ipc://{folder}/link", folder / "log"
    arguments = f"{FOR_SAFEKV} {FOR_THESE_TESTS} {arguments} --port {port}".split()
    variables = {"SAFEKV_DETECTOR": link, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"} | variables
    program = (
        [Path(__file__).with_name("launch_mla.py")] if is_mla else ["-m", "sglang.launch_server"]
    )
    with log.open("w") as output:
        server = subprocess.Popen(
            [PYTHON, *program, "--model-path", model, *arguments],
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not is_up(url):
            assert server.poll() is None, log.read_text()[-4000:]
            time.sleep(1)
        yield SimpleNamespace(url=url, link=link, log=log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_up(url):
    with suppress(httpx.HTTPError):
        return httpx.get(f"{url}/v1/models").is_success
    return False
