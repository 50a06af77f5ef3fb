"""`safekv up` on the real model, through the official client."""

import asyncio
import json
import stat
import subprocess
import sys

import openai
import pytest

from safekv.admin_client import AdminClient
from safekv.errors import UserError
from safekv.story import SYSTEM_PROMPT, settled

RULES = SYSTEM_PROMPT.split("\n\n")
LEASE_SECONDS = 5
READ_TOKEN = "a token that only reads"


class Up:
    def __init__(self, process, ready):
        self.process, self.ready_file = process, ready
        self.facts = json.loads(ready.read_text())
        self.admin = AdminClient(self.facts["admin"], self.facts["admin_token"])

    async def ask(self, tenant, system, stream=False):
        """Returns the cached tokens and the reply."""
        key, url = self.facts["keys"][f"tenant-{tenant}"], f"{self.facts['gateway']}/v1"
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": "Can I cancel?"},
        ]
        request = {
            "model": self.facts["model"],
            "messages": messages,
            "max_tokens": 8,
            "temperature": 0,
        }
        async with openai.AsyncOpenAI(api_key=key, base_url=url, max_retries=0) as client:
            if not stream:
                reply = await client.chat.completions.create(**request)
                return reply.usage.prompt_tokens_details.cached_tokens, reply.choices[
                    0
                ].message.content
            options = {"stream": True, "stream_options": {"include_usage": True}}
            chunks = [
                chunk async for chunk in await client.chat.completions.create(**request, **options)
            ]
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        return chunks[-1].usage.prompt_tokens_details.cached_tokens, text

    async def share(self, system):
        for tenant in "ab":
            await self.ask(tenant, system)
        await settled(self.admin)


@pytest.fixture(scope="module")
def up(service, tmp_path_factory):
    config = tmp_path_factory.mktemp("up") / "safekv.yaml"
    detector = {"lease_seconds": LEASE_SECONDS, "admin": {"read_token": READ_TOKEN}}
    config.write_text(json.dumps({"detector": detector, "engine": {"threads": 1}}))
    with service("up", "--port", 0, "--config", config) as (process, ready, _):
        yield Up(process, ready)


def test_the_ready_file_is_its_owners_alone(up):
    assert up.facts.keys() == {"gateway", "admin", "admin_token", "model", "keys"}
    assert len(up.facts["keys"]) == 6
    assert stat.S_IMODE(up.ready_file.stat().st_mode) == 0o600


def test_nothing_listens_beyond_loopback(up):
    family = [up.process, *up.process.children(recursive=True)]
    hosts = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


async def test_borrowed_blocks_give_the_same_greedy_reply(up):
    cached, reply = await up.ask("a", RULES[2])
    assert cached == 0 and reply
    await up.share(RULES[2])
    for tenant, stream in (("c", False), ("d", True)):
        cached, borrowed_reply = await up.ask(tenant, RULES[2], stream)
        assert cached >= 96
        assert borrowed_reply == reply


async def test_an_operator_demotes_one_prefix(up):
    await up.admin.post("demote", all=True, seconds=0)
    await up.share(RULES[3])
    newest = max((await up.admin.get("prefixes"))["prefixes"], key=lambda run: run["blocks"])
    assert (await up.admin.post("demote", prefix=newest["prefix"]))["blocks"] == newest["blocks"]
    assert (await up.admin.post("demote", tenant="tenant-f"))["blocks"] == 0
    assert (await up.admin.post("demote", tenant="tenant-a"))["blocks"] > 0
    await settled(up.admin)
    assert (await up.ask("e", RULES[3]))[0] == 0
    assert (await up.ask("a", RULES[3]))[0] > 0


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["status"], 0, "embedded@"),
        (["mode", "live"], 0, "live"),
        (["rules", "reload"], 0, "unchanged"),
        (["scale", "--tier1", "0"], 2, "replicas"),
        (["demote", "--prefix", "0123"], 2, "no promoted prefix"),
    ],
)
def test_the_operators_commands(up, words, status, says):
    command = [sys.executable, "-m", "safekv", *words, "--ready-file", up.ready_file]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status
    assert says in result.stdout + result.stderr


async def test_the_admin_api_needs_its_token(up):
    with pytest.raises(UserError, match="token"):
        await AdminClient(up.admin.url, up.facts["keys"]["tenant-a"]).get("status")
    reader = AdminClient(up.admin.url, READ_TOKEN)
    assert (await reader.get("status"))["ready"]
    with pytest.raises(UserError, match="token"):
        await reader.post("mode", mode="off")


async def test_serving_outlives_the_detector_and_sharing_comes_back(up):
    await up.share(RULES[4])
    assert (await up.ask("c", RULES[4]))[0] > 0

    [detector] = [p for p in up.process.children() if "safekv.detector_process" in p.cmdline()]
    detector.kill()
    lease = asyncio.create_task(asyncio.sleep(LEASE_SECONDS))
    while not lease.done():
        assert (await up.ask("a", RULES[4]))[0] > 0
    assert (await up.ask("d", RULES[4]))[0] == 0

    while True:
        try:
            await up.admin.until(lambda status: status["ready"] and status["engines"], 300)
            break
        except UserError:
            await asyncio.sleep(0.5)
    await asyncio.sleep(2)
    await up.share(RULES[4])
    assert (await up.ask("e", RULES[4]))[0] > 0
