"""A whole SGLang server on CPU, behind the real gateway and detector. `run.sh server` runs it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from safekv import story
from safekv.settings import Settings
from safekv.stack import running_stack

pytestmark = pytest.mark.timeout(2400)

PYTHON = Path(__file__).parents[2] / ".venv-sglang-server/bin/python"
FOR_SAFEKV = "--radix-cache-backend safekv --enable-cache-report"
FOR_THIS_TEST = """
    --model-path HuggingFaceTB/SmolLM2-135M-Instruct --device cpu --dtype float32
    --attention-backend torch_native --disable-overlap-schedule --grammar-backend none
    --max-total-tokens 16384 --context-length 2048 --chunked-prefill-size 512
    --schedule-policy lpm --skip-server-warmup --sleep-on-idle --host 127.0.0.1
"""


@pytest.fixture
def sglang(tmp_path):
    """Its URL, the address at which it seeks the detector, and its log."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("SGLang listens on all interfaces: use `make test-sglang`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, link, log = f"http://127.0.0.1:{port}", f"ipc://{tmp_path}/link", tmp_path / "log"
    arguments = f"{FOR_SAFEKV} {FOR_THIS_TEST} --port {port}".split()
    variables = {"SAFEKV_DETECTOR": link, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        server = subprocess.Popen(
            [PYTHON, "-m", "sglang.launch_server", *arguments],
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not is_up(url):
            assert server.poll() is None, log.read_text()[-4000:]
            time.sleep(1)
        yield url, link, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_up(url):
    with suppress(httpx.HTTPError):
        return httpx.get(f"{url}/v1/models").is_success
    return False


async def test_the_story_and_verify(sglang):
    url, link, log = sglang
    sections = {"gateway": {"port": 0, "upstream": url}, "detector": {"listen": link}}
    async with running_stack(Settings.model_validate(sections)) as stack:
        told = await story.tell_story(stack)
        print(*(f"{name}: {reply}" for name, reply in told.items()), sep="\n")
        assert not story.faults(told)
        assert told["shared_prefix"].cached_tokens >= 0.9 * told["shared_prefix"].prompt_tokens

        keys = list(stack.keys.values())
        # C's namespace holds the copy that it made before the demotion.
        after, again = [await story.ask(stack, keys[2], story.QUESTION) for _ in range(2)]
        assert after.cached_tokens == 0
        assert again.cached_tokens == again.prompt_tokens - 1
        assert after.text == again.text == told["shared_prefix"].text

        verify = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "safekv", "verify", stack.gateway, "--json", "--words", "200"),
            env=os.environ | {"SAFEKV_VERIFY_KEYS": ",".join(keys[:2])},
            stdout=subprocess.PIPE,
        )
        report = json.loads((await verify.communicate())[0])
        print(json.dumps(report, indent=2))
        assert report["passed"] and verify.returncode == 0
    assert "skv1-" not in log.read_text()
