"""A whole SGLang server on CPU, behind the real gateway and detector. `run.sh server` runs it."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from safekv import demo
from safekv.settings import Settings
from safekv.stack import running_stack
from tests.sglang.server import MODEL, running_sglang

pytestmark = pytest.mark.timeout(2400)


@pytest.fixture
def sglang(tmp_path):
    with running_sglang(tmp_path, MODEL, "--chunked-prefill-size 512") as server:
        yield server


async def test_the_story_and_verify(sglang):
    gateway = {"port": 0, "upstream": sglang.url, "tenants": demo.TENANTS, "check_upstream": False}
    sections = {
        "gateway": gateway,
        "detector": {"listen": sglang.link, "tier3": {"enabled": False}},
    }
    async with running_stack(Settings.model_validate(sections)) as stack:
        told = await demo.play_demo(stack)
        print(*(f"{name}: {reply}" for name, reply in told.items()), sep="\n")
        assert not demo.faults(told)
        assert told["shared_prefix"].cached_tokens >= 0.9 * told["shared_prefix"].prompt_tokens

        # D's namespace holds the copy that it made before the demotion.
        after, again = [await demo.ask(stack, stack.keys["D"], demo.QUESTION) for _ in range(2)]
        assert after.cached_tokens == 0
        assert again.cached_tokens == again.prompt_tokens - 1
        assert after.text == again.text == told["shared_prefix"].text

        verify = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "safekv", "verify", stack.gateway, "--json", "--words", "200"),
            env=os.environ | {"SAFEKV_VERIFY_KEYS": f"{stack.keys['D']},{stack.keys['G']}"},
            stdout=subprocess.PIPE,
        )
        report = json.loads((await verify.communicate())[0])
        print(json.dumps(report, indent=2))
        assert report["passed"] and verify.returncode == 0
    assert "skv1-" not in sglang.log.read_text()
