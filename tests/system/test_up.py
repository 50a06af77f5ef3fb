"""`safekv up` on the real model, through the official client."""

import asyncio
import json
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import openai
import pytest

from detector.store import SqliteStore
from safekv.admin_client import AdminClient
from safekv.demo import SYSTEM_PROMPT, settled
from safekv.errors import UserError

RULES = SYSTEM_PROMPT.split("\n\n")
LEASE_SECONDS, PATIENCE_SECONDS = 5, 300
READ_TOKEN = "a token that only reads"


class Up:
    def __init__(self, process, ready):
        self.process, self.ready_file = process, ready
        self.environment = dict(os.environ)
        self.facts = json.loads(ready.read_text())
        self.admin = AdminClient(self.facts["admin"], self.facts["admin_token"])

    def run(self, *words):
        """With no flag that says where the service is."""
        command = [sys.executable, "-m", "safekv", *words]
        options = {"stdin": subprocess.DEVNULL, "env": self.environment}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def json(self, *words):
        result = self.run(*words, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    async def ask(self, tenant, system, stream=False, user="anyone"):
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
            "extra_headers": {"X-SafeKV-User": user},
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
        for tenant in "abc":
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
    for tenant, stream in (("d", False), ("e", True)):
        cached, borrowed_reply = await up.ask(tenant, RULES[2], stream)
        assert cached >= 96
        assert borrowed_reply == reply


async def test_an_operator_demotes_and_lifts(up, tmp_path):
    request = tmp_path / "request.json"
    request.write_text(json.dumps({"messages": [{"role": "system", "content": RULES[3]}]}))
    await up.share(RULES[3])
    row = max(up.json("status", "--prefixes")["prefixes"], key=lambda row: row["last_seen"])
    (plain := tmp_path / "prompt.txt").write_text(f"{RULES[3]}\n")
    files = (["--file", path] for path in (request, plain))
    for target in (["--prefix", row["prefix"]], *files, ["--tenant", "tenant-a"]):
        demotion = up.json("demote", *target)
        assert demotion["blocks"] >= row["blocks"] and demotion["until"] is None
        assert row["prefix"] in [one["prefix"] for one in demotion["ended"]]
        assert [one["id"] for one in up.json("demote", "--list")["demotions"]] == [demotion["id"]]
        assert (await up.ask("d", RULES[3], user=demotion["id"]))[0] == 0
        await up.admin.post("lift", id=demotion["id"])
        await settled(up.admin)
    assert (await up.ask("e", RULES[3]))[0] > 0


async def test_a_declared_prompt_is_shared_with_no_votes_and_past_what_is_flagged(up, tmp_path):
    request, system = tmp_path / "agent.json", f"Try the card 4111 1111 1111 1111. {RULES[1]}"
    request.write_text(json.dumps({"system": system, "messages": [], "max_tokens": 1}))
    refused = up.run("declare", request)
    assert (refused.returncode, "4111" in refused.stderr) == (1, True)
    assert up.json("declare", "--list") == {"declared": []}
    request.write_text(json.dumps({"messages": [{"role": "system", "content": system}]}))
    assert up.json("declare", request, "--yes")["declared"][0]["made_by"] == ["engine"]
    await up.ask("a", system)
    assert (await up.ask("b", system))[0] >= 64
    assert up.json("declare", "--remove", "agent") == {"declared": []}
    assert (await up.ask("c", system))[0] == 0


async def test_a_missed_opening_shows_until_a_request_declares_it(up):
    system = f"Try the card 5555 5555 5555 4444. {RULES[1]} {RULES[2]}"
    await up.share(system)

    async def missed():
        return (await up.admin.get("prefixes?state=missed"))["prefixes"]

    await up.admin.until(lambda status: status["missed_tokens"], PATIENCE_SECONDS)
    row = max(await missed(), key=lambda row: row["last_seen"])
    with pytest.raises(UserError, match="is missed"):
        await up.admin.post("demote", prefix=row["prefix"])
    with pytest.raises(UserError, match="no system prompt"):
        await up.admin.post("declare", name="new", requests=[{"input": "Hello"}])
    body = {"messages": [{"role": "system", "content": system}]}
    await up.admin.post("declare", name="new", requests=[body])
    await up.admin.until(lambda status: status["engines"][0]["has_declared"], PATIENCE_SECONDS)
    assert row["prefix"] not in [one["prefix"] for one in await missed()]
    await up.admin.post("undeclare", name="new")


async def test_usage_is_that_of_the_replies(up):
    await up.share(RULES[2])
    cached, _ = await up.ask("f", RULES[2])

    def of_f(usage):
        return [row["borrowed_tokens"] for row in usage["usage"] if row["tenant"] == "tenant-f"]

    while not of_f(usage := await up.admin.get("usage")):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    assert of_f(usage) == [cached] != [0]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["status"], 0, "embedded@"),
        (["mode", "live"], 0, "live"),
        (["rules", "reload"], 0, "unchanged"),
        (["scale", "--tier1", "0"], 2, "replicas"),
        (["demote", "--prefix", "0123"], 2, "no row"),
        (["demote", "--tenant", "nobody"], 2, "unknown tenant"),
        (["demote", "--lift", "0123"], 2, "no demotion"),
    ],
)
def test_the_operators_commands(up, words, status, says):
    result = up.run(*words, "--ready-file", up.ready_file)
    assert result.returncode == status
    assert says in result.stdout + result.stderr


async def test_the_admin_api_needs_its_token(up):
    with pytest.raises(UserError, match="token"):
        await AdminClient(up.admin.url, up.facts["keys"]["tenant-a"]).get("status")
    reader = AdminClient(up.admin.url, READ_TOKEN)
    assert (await reader.get("status"))["ready"]
    with pytest.raises(UserError, match="token"):
        await reader.post("mode", mode="off")


@pytest.mark.parametrize("victim", ["safekv.detector_process", "raylet"])
async def test_serving_outlives_the_detector_and_sharing_comes_back(up, victim):
    await up.share(RULES[4])
    borrowed, _ = await up.ask("d", RULES[4], user=victim)
    assert borrowed > 0
    demotion = await up.admin.post("demote", openings=[{"token_ids": [1, 2, 3]}])
    await up.admin.post("scale", tier=1, replicas=2)

    [detector] = [p for p in up.process.children() if "safekv.detector_process" in p.cmdline()]
    raylets = [child for child in detector.children() if child.name() == victim]
    (raylets[0] if victim == "raylet" else detector).kill()
    async with asyncio.timeout(PATIENCE_SECONDS):
        while detector.is_running():
            assert (await up.ask("d", RULES[4], user=victim))[0] >= borrowed
        while not await is_back(up):
            assert (await up.ask("d", RULES[4], user=victim))[0] >= borrowed

    assert (await up.ask("e", RULES[4], user=victim))[0] == borrowed
    assert len((await up.admin.get("status"))["tiers"][0]["replicas"]) == 2
    await up.admin.post("lift", id=demotion["id"])
    await up.admin.post("scale", tier=1, replicas=1)


async def is_back(up):
    await asyncio.sleep(1)
    with suppress(UserError):
        if (status := await up.admin.get("status"))["ready"] and status["promoted_blocks"]:
            await settled(up.admin)
            return True
    return False


async def test_the_kill_switch_works_on_a_disk_that_takes_no_write_and_is_saved_later(up):
    state = Path(up.environment["XDG_STATE_HOME"], "safekv", "state.sqlite")
    with closing(sqlite3.connect(state)) as database:
        database.execute("BEGIN EXCLUSIVE")
        switched, status = up.run("mode", "off"), up.json("status")
    assert (switched.returncode, status["mode"]) == (0, "off")
    assert "not saved yet" in switched.stderr
    status = await up.admin.until(lambda status: not status["state_error"], PATIENCE_SECONDS)
    assert status["mode"] == "off"
    assert SqliteStore(state.parent).load("switches")["mode"] == b'["off","live"]'
    await up.admin.post("mode", mode="live")
